"""Rows that follow earlier ones."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.ops.autoregression import lagged
from pyrotensor.ops.operands import broadcast_shapes


class Autoregression(dist.TorchDistribution):
    """`rows` vectors, with row[j] ~ N(matrix [row[j - lag] for each of `lags`] + offset, I / precision).

    Unless the rows are steps `in_time`, they are labels, and that product is `squashed` by tanh.
    A row with no such past is N(0, I).
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(
        self,
        rows: int,
        matrix: Tensor,
        offset: Tensor,
        precision: Tensor,
        lags: tuple[int, ...],
        in_time: bool = True,
    ) -> None:
        self.matrix, self.offset, self.precision = matrix, offset, precision
        self.lags, self.squashed, self.in_time = lags, not in_time, in_time
        batch = broadcast_shapes(matrix.shape[:-2], offset.shape[:-1], precision.shape)
        super().__init__(batch, torch.Size([rows, offset.shape[-1]]))

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        noise = torch.randn(self.shape(sample_shape), dtype=self.offset.dtype, device=self.offset.device)
        rows = list(noise.split(1, -2))
        for j in range(max(self.lags), len(rows)):
            past = torch.cat([rows[j - lag] for lag in self.lags], -1)
            rows[j] = self._following(past) + self._std * rows[j]
        return torch.cat(rows, -2)

    def log_prob(self, value: Tensor) -> Tensor:
        first, later = value[..., : max(self.lags), :], value[..., max(self.lags) :, :]
        steps = dist.Normal(self._following(lagged(value, self.lags)), self._std).log_prob(later)
        return dist.Normal(0.0, 1.0).log_prob(first).sum((-1, -2)) + steps.sum((-1, -2))

    @property
    def _std(self) -> Tensor:
        return self.precision.rsqrt()[..., None, None]

    def _following(self, past: Tensor) -> Tensor:
        product = past @ self.matrix.mT
        return (product.tanh() if self.squashed else product) + self.offset[..., None, :]
