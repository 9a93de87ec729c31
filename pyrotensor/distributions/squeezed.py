"""A table of independent rows, in the place that Pyro's particles leave for a plate."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor


class Squeezed(dist.TorchDistribution):
    """`base` has the batch shape (..., 1, rows), and this has (..., rows)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base: Any) -> None:
        self.base, self.has_rsample, self.axis = base, base.has_rsample, -2 - base.event_dim
        super().__init__(base.batch_shape[:-2] + base.batch_shape[-1:], base.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.base.support

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "Squeezed":
        return Squeezed(self.base.expand(torch.Size([*batch_shape[:-1], 1, batch_shape[-1]])))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.base.sample(sample_shape).squeeze(self.axis)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.base.rsample(sample_shape).squeeze(self.axis)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value.unsqueeze(self.axis)).squeeze(-2)
