"""The prior of a precision."""

from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import require_positive
from pyrotensor.priors.base import Prior


@dataclass(frozen=True)
class Gamma(Prior):
    """Each number is Gamma(shape, rate), with mean shape / rate.

    That is as much as 2 `shape` earlier observations whose squares sum to 2 `rate`.
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("shape", self.shape)
        require_positive("rate", self.rate)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        return self._sample_like(name, shape, data.values)

    def _sample_like(self, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
        concentration, rate = torch.tensor([self.shape, self.rate], dtype=like.dtype, device=like.device)
        return pyro.sample(name, dist.Gamma(concentration, rate).expand(shape).to_event(len(shape)))
