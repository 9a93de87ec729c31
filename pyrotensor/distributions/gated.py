"""Values with more zeros than their distribution gives."""

from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import biject_to

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.pieces import Piece, Pieced, Scalar
from pyrotensor.distributions.probit import Probit
from pyrotensor.distributions.stacked import mean_of, moments_of
from pyrotensor.ops.intervals import FAR, log_between
from pyrotensor.ops.random import TINY


class _OrZero(constraints.Constraint):
    def __init__(self, others: Any) -> None:
        self.others, self.is_discrete = others, others.is_discrete
        lower, self.upper_bound = ends_of(others)
        self.lower_bound = lower.clamp(max=0)

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | self.others.check(value)


class ZeroInflated(Scalar):
    """0 with the probability Phi(`gate`), and otherwise from `base`, which may give 0 too."""

    def __init__(self, base: Any, gate: Tensor) -> None:
        self.base, self.gate = base, gate
        super().__init__(base.batch_shape, gate.shape)

    @property
    def support(self) -> Any:
        return self.base.support if self.base.support.is_discrete else _OrZero(self.base.support)

    @property
    def mean(self) -> Tensor:
        return Probit(-self.gate).mean * mean_of(self.base)

    @property
    def variance(self) -> Tensor:
        (mean, variance), passes = moments_of(self.base), Probit(-self.gate).mean
        return passes * (variance + (1 - passes) * mean**2)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        values = self.base.expand(self.batch_shape).sample(sample_shape)
        return torch.where(Probit(self.gate.expand_as(values)).sample() == 1, 0.0, values)

    def cdf(self, value: Tensor) -> Tensor:
        inside = self.base.support.check(value)
        below = torch.where(inside, self.base.cdf(self._allowed(value, inside)), (value > 0).to(value))
        return below + Probit(self.gate).mean * ((value >= 0).to(value) - below)

    def log_prob(self, value: Tensor) -> Tensor:
        zero = value == 0
        gate, counted = _log_phi(torch.where(zero, self.gate, -self.gate)), self.base.log_prob(value)
        return torch.where(zero, torch.logaddexp(gate, _log_phi(-self.gate) + counted), gate + counted)

    def _allowed(self, value: Tensor, kept: Tensor) -> Tensor:
        """With a value that `base` allows wherever none is `kept`."""
        support = self.base.support
        allowed = 1.0 if support.is_discrete else biject_to(support)(value.new_zeros(()))
        return torch.where(kept, value, allowed)


class Hurdle(Pieced, ZeroInflated):
    """0 with the probability Phi(`gate`), and otherwise from `base`, given that this is not 0."""

    def __init__(self, base: Any, gate: Tensor) -> None:
        ZeroInflated.__init__(self, NotZero(base) if base.support.is_discrete else base, gate)

    @property
    def atoms(self) -> list[Tensor]:
        return [torch.zeros(()), *getattr(self.base, "atoms", ())]

    def pieces(self, value: Tensor) -> list[Piece]:
        passed = value != 0
        return [
            Piece(self.base, self._allowed(value, passed), passed.to(value)),
            Piece(Probit(self.gate), (~passed).to(value)),
        ]


class NotZero(Scalar):
    """A count from `base`, given that it is not 0."""

    def __init__(self, base: Any) -> None:
        self.base = base
        super().__init__(base.batch_shape)

    @property
    def support(self) -> Any:
        return self.base.support

    @property
    def mean(self) -> Tensor:
        return moments_of(self.base)[0] / self._rest

    @property
    def variance(self) -> Tensor:
        mean, variance = moments_of(self.base)
        return ((variance + mean**2) / self._rest - self.mean**2).clamp(min=0)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """By inverting the cdf, since nearly every draw of `base` may be 0."""
        chance = torch.rand(self._extended_shape(sample_shape)).to(self.mean)
        low, high = torch.zeros_like(chance), (self.mean + (self.variance / (1 - chance)).sqrt()).ceil()
        high = high.minimum(ends_of(self.support)[1].to(high)).clamp(max=2.0**52)
        while (high - low > 1).any():
            middle = ((low + high) / 2).ceil()
            reached = self.cdf(middle) >= chance
            low = torch.where(reached & (middle < high), low, middle)
            high = torch.where(reached, middle, high)
        return high

    def cdf(self, value: Tensor) -> Tensor:
        return (1 - (1 - self.base.cdf(value)) / self._rest).clamp(0, 1) * (value > 0)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value) - self._rest.log()

    @property
    def _rest(self) -> Tensor:
        return (-self.base.log_prob(torch.zeros((), dtype=torch.float64)).expm1()).clamp(min=TINY)


def _log_phi(z: Tensor) -> Tensor:
    return log_between(z.new_tensor(-FAR), z)
