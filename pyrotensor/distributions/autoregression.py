"""Rows that follow one another."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor


class Autoregression(dist.TorchDistribution):
    """`rows` vectors, with row[0] ~ N(0, I) and row[j + 1] ~ N(tanh(matrix row[j]) + offset, std^2 I)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(self, rows: int, matrix: Tensor, offset: Tensor, std: Tensor) -> None:
        self.matrix, self.offset, self.std = matrix, offset[..., None, :], std[..., None, None]
        batch = torch.broadcast_shapes(matrix.shape[:-2], offset.shape[:-1], std.shape)
        super().__init__(batch, torch.Size([rows, offset.shape[-1]]))

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        noise = torch.randn(self.shape(sample_shape), dtype=self.std.dtype, device=self.std.device).split(
            1, -2
        )
        rows = [noise[0]]
        for step in noise[1:]:
            rows.append(self._following(rows[-1]) + self.std * step)
        return torch.cat(rows, -2)

    def log_prob(self, value: Tensor) -> Tensor:
        later = dist.Normal(self._following(value[..., :-1, :]), self.std).log_prob(value[..., 1:, :])
        return dist.Normal(0.0, 1.0).log_prob(value[..., 0, :]).sum(-1) + later.sum((-1, -2))

    def _following(self, rows: Tensor) -> Tensor:
        return (rows @ self.matrix.mT).tanh() + self.offset
