"""The base of priors on single numbers whose scale is learned."""

from dataclasses import dataclass
from typing import Any

import pyro
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.priors.base import Prior, mode_of, repeat, require_prior
from pyrotensor.priors.gamma import Gamma


@dataclass(frozen=True)
class Scaled(Prior, abstract=True):
    """The numbers' mean square is 1 / `precision`: one for each column of a factor, or for a whole core."""

    precision: Prior = Gamma(0.05, 0.05)

    def __post_init__(self) -> None:
        require_prior("precision", self.precision)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        columns = () if mode_of(name, data) is None else shape[1:]
        size = self.precision.sample(f"{name}.precision", columns, data).rsqrt()
        return pyro.sample(name, self.distribution(repeat(size, columns, shape)).to_event(len(shape)))

    def distribution(self, size: Tensor) -> Any:
        """That of numbers whose root mean square is `size`."""
        raise NotImplementedError
