"""A Gaussian value that is cut off at one or two limits."""

import math

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.pieces import Scalar
from pyrotensor.ops.intervals import FAR, draw_between, log_between, tilt_between
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


class CensoredNormal(Scalar):
    """`offset` + `unit` x N(`predictor`, `scale`^2), clamped. `log_prob` at a limit is that of its mass."""

    def __init__(
        self,
        predictor: Tensor,
        scale: Tensor,
        lower: float,
        upper: float,
        offset: float = 0.0,
        unit: float = 1.0,
    ) -> None:
        self.predictor, self.scale = predictor, scale
        self.lower, self.upper, self.offset, self.unit = lower, upper, offset, unit
        super().__init__(predictor.shape, scale.shape)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.lower, self.upper)

    @property
    def atoms(self) -> list[Tensor]:
        limits = filter(math.isfinite, (self.lower, self.upper))
        return [torch.tensor(limit, dtype=torch.float64) for limit in limits]

    @property
    def mean(self) -> Tensor:
        return self._moments()[0]

    @property
    def variance(self) -> Tensor:
        return self._moments()[1]

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        noise = torch.randn(self._extended_shape(sample_shape)).to(self.predictor)
        return (self.offset + self.unit * (self.predictor + self.scale * noise)).clamp(self.lower, self.upper)

    def cdf(self, value: Tensor) -> Tensor:
        below = torch.special.ndtr((self._standardised(value) - self.predictor) / self.scale)
        return torch.where(value >= self.upper, 1.0, below * (value >= self.lower))

    def log_prob(self, value: Tensor) -> Tensor:
        censored, low, high = self._bounds(value)
        mass = log_between((low - self.predictor) / self.scale, (high - self.predictor) / self.scale)
        return torch.where(censored, mass, self._log_density(value, self.predictor, self.scale**2))

    def tilt(self, value: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
        censored, low, high = self._bounds(value)
        variance = variance + self.scale**2
        slope = (self._standardised(value) - mean) / variance
        exact = Tilt(self._log_density(value, mean, variance), slope, 1 / variance)
        parts = zip(tilt_between(low, high, mean, variance), exact, strict=True)
        return Tilt(*(torch.where(censored, *pair) for pair in parts))

    def augment(self, value: Tensor, predictor: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """The hidden value past the limit, as a precision and a shift in the predictor."""
        censored, low, high = self._bounds(value)
        noise = draw_between((low - predictor) / self.scale, (high - predictor) / self.scale, random)
        hidden = torch.where(censored, predictor + self.scale * noise, self._standardised(value))
        return self.scale**-2, hidden / self.scale**2

    def _standardised(self, value: Tensor) -> Tensor:
        return (value - self.offset) / self.unit

    def _bounds(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Whether each value is at a limit, and if so, what the standardised one lies between."""
        z, low = self._standardised(value), value <= self.lower
        return low | (value >= self.upper), torch.where(low, -FAR, z), torch.where(low, z, FAR)

    def _log_density(self, value: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        square = (self._standardised(value) - mean) ** 2 / variance
        return -(square + (math.tau * self.unit**2 * variance).log()) / 2

    def _moments(self) -> tuple[Tensor, Tensor]:
        """Around the nearest value that the limits allow, which keeps a nearly certain one's digits."""
        loc, scale = self.offset + self.unit * self.predictor, self.unit * self.scale
        centre = loc.clamp(self.lower, self.upper)
        low, high, at = (
            ((limit - loc) / scale).clamp(-FAR, FAR) for limit in (self.lower, self.upper, centre)
        )
        below, above = torch.special.ndtr(low), torch.special.ndtr(-high)
        inside = log_between(low, high).exp()
        left, right = ((-(z**2) / 2).exp() / math.sqrt(math.tau) for z in (low, high))
        first = (low - at) * below + (high - at) * above + left - right - at * inside
        second = (low - at) ** 2 * below + (high - at) ** 2 * above + (1 + at**2) * inside
        second = second + (low - 2 * at) * left - (high - 2 * at) * right
        mean = (centre + scale * first).clamp(self.lower, self.upper)
        return mean, scale**2 * (second - first**2).clamp(min=0)
