"""A Gaussian value that is cut off at one or two limits."""

import math

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.interval import IntervalNormal
from pyrotensor.distributions.pieces import Piece, Pieced
from pyrotensor.ops.intervals import FAR, log_between


class CensoredNormal(Pieced):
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

    def pieces(self, value: Tensor) -> list[Piece]:
        z, is_low, is_high = self._standardised(value), value <= self.lower, value >= self.upper
        base = dist.Normal(self.predictor, self.scale, validate_args=False)
        fn = IntervalNormal(base, is_low | is_high, z.where(is_high, -FAR), z.where(is_low, FAR))
        return [Piece(fn, z, constant=-math.log(self.unit) * (~fn.hidden).to(z))]

    def _standardised(self, value: Tensor) -> Tensor:
        return (value - self.offset) / self.unit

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
