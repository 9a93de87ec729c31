"""A distribution of standardised values, in the user's units."""

from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.pieces import Piece, Pieced
from pyrotensor.distributions.stacked import mean_of, variance_of

MAX_LOG = 300.0  # keeps a vague predictor's moments finite


class Rescaled(Pieced):
    """`offset` + `unit` x a real number from `base`."""

    support = constraints.real

    def __init__(self, base: Any, offset: Tensor, unit: Tensor) -> None:
        self.base, self.offset, self.unit = base, offset, unit
        super().__init__(base.batch_shape, offset.shape)

    @property
    def mean(self) -> Tensor:
        return self.offset + self.unit * mean_of(self.base)

    @property
    def variance(self) -> Tensor:
        return self.unit**2 * variance_of(self.base)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.offset + self.unit * self.base.expand(self.batch_shape).sample(sample_shape)

    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf((value - self.offset) / self.unit)

    def pieces(self, value: Tensor) -> list[Piece]:
        return [Piece(self.base, (value - self.offset) / self.unit, constant=-self.unit.log())]


class Exponentiated(Pieced):
    """The exponential of a Gaussian number from `base`."""

    support = constraints.positive

    def __init__(self, base: Any) -> None:
        self.base = base
        super().__init__(base.batch_shape)

    @property
    def mean(self) -> Tensor:
        return (self.base.mean + self.base.variance / 2).clamp(max=MAX_LOG / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean**2 * torch.expm1(self.base.variance.clamp(max=MAX_LOG))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.base.expand(self.batch_shape).sample(sample_shape).exp()

    def cdf(self, value: Tensor) -> Tensor:
        return self.base.cdf(value.log())

    def pieces(self, value: Tensor) -> list[Piece]:
        return [Piece(self.base, value.log(), constant=-value.log())]
