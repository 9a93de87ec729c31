"""The prior of a precision."""

from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, require_positive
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
        return self.sample_like(name, shape, data.values)

    def sample_like(self, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
        concentration, rate = torch.tensor([self.shape, self.rate], dtype=like.dtype, device=like.device)
        return pyro.sample(name, dist.Gamma(concentration, rate).expand(shape).to_event(len(shape)))


def require_gamma_or_number(name: str, value: object) -> None:
    if not isinstance(value, Gamma | int | float):
        raise DataError(f"{name} must be a pt.priors.Gamma or a number, not {value!r}")
    if not isinstance(value, Gamma):
        require_positive(name, value)


def given_or_sampled(name: str, value: Gamma | float, like: Tensor) -> Tensor:
    if isinstance(value, Gamma):
        return value.sample_like(name, (), like)
    return torch.tensor(value, dtype=like.dtype, device=like.device)
