"""Automatic relevance determination."""

from dataclasses import dataclass

import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.priors.base import Prior, mode_of, repeat, require_prior
from pyrotensor.priors.gamma import Gamma


@dataclass(frozen=True)
class ARD(Prior):
    """N(0, 1 / precision), with a learned precision for each column of a factor, or each element of a core.

    A column that the data do not need gets a high precision, and shrinks to zero.
    """

    precision: Prior = Gamma(0.05, 0.05)

    def __post_init__(self) -> None:
        require_prior("precision", self.precision)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        parent_shape = shape if mode_of(name, data) is None else shape[1:]
        std = self.precision.sample(f"{name}.precision", parent_shape, data).rsqrt()
        return pyro.sample(name, dist.Normal(0.0, repeat(std, parent_shape, shape)).to_event(len(shape)))
