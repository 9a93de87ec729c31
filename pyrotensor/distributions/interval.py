"""A Gaussian number of which, at some entries, only an interval is known."""

import math
from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.pieces import Scalar
from pyrotensor.ops.intervals import draw_between, log_between, tilt_between
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


class IntervalNormal(Scalar):
    """z follows `base`, a Normal. At the entries `hidden`, it is only known to lie from `low` to `high`.

    The value of such an entry is any typical z, and the others' is z itself.
    """

    support = constraints.real

    def __init__(self, base: Any, hidden: Tensor, low: Tensor, high: Tensor) -> None:
        self.base, self.hidden, self.low, self.high = base, hidden, low, high
        super().__init__(base.batch_shape)

    @property
    def predictor(self) -> Tensor:
        return self.base.loc

    @property
    def scale(self) -> Tensor:
        return self.base.scale

    def log_prob(self, value: Tensor) -> Tensor:
        mass = log_between(
            (self.low - self.predictor) / self.scale, (self.high - self.predictor) / self.scale
        )
        return torch.where(self.hidden, mass, _log_density(value, self.predictor, self.scale**2))

    def tilt(self, value: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
        variance = variance + self.scale**2
        exact = Tilt(_log_density(value, mean, variance), (value - mean) / variance, 1 / variance)
        parts = zip(tilt_between(self.low, self.high, mean, variance), exact, strict=True)
        return Tilt(*(torch.where(self.hidden, *pair) for pair in parts))

    def augment(self, value: Tensor, predictor: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """A draw of z, as a precision and a shift in the predictor."""
        noise = draw_between(
            (self.low - predictor) / self.scale, (self.high - predictor) / self.scale, random
        )
        return self.scale**-2, torch.where(self.hidden, predictor + self.scale * noise, value) / self.scale**2


def _log_density(value: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return -((value - mean) ** 2 / variance + (math.tau * variance).log()) / 2
