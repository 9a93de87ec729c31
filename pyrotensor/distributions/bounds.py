"""A Gaussian that is carried into a prior's support."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Transform

from pyrotensor.ops.gaussian import rescaled_covariance
from pyrotensor.ops.quadrature import gauss_legendre

DRAWS = 1024  # for the moments of a vector whose numbers constrain each other
BISECTIONS = 40


def ends_of(support: Any) -> tuple[Tensor, Tensor]:
    """Its lower and its upper bound, which are infinite where it has none."""
    support = constraints.unit_interval if support is constraints.boolean else support
    lower, upper = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    return torch.as_tensor(lower, dtype=torch.float64), torch.as_tensor(upper, dtype=torch.float64)


def is_range(support: Any) -> bool:
    """Whether it is all the real numbers between two ends."""
    has_ends = support is constraints.real or bool({"lower_bound", "upper_bound"} & vars(support).keys())
    return has_ends and not support.is_discrete


class Bounds(Transform):
    """From any number u to one between `lower` and `upper`, either of which may be infinite.

    That is u itself with no bound, exp(u) away from one bound, and Phi(u) of the way between two.
    """

    domain = constraints.real
    bijective = True

    def __init__(self, lower: Tensor, upper: Tensor, sides: tuple[bool, bool] | None = None) -> None:
        super().__init__()
        self.lower, self.upper = lower, upper
        self.sides = sides or (bool(lower.isfinite().all()), bool(upper.isfinite().all()))

    @classmethod
    def of(cls, support: Any, like: Tensor) -> "Bounds | None":
        """In the shape of `like`. None for a support that is no range of real numbers."""
        if not is_range(support):
            return None
        lower, upper = (end.detach().to(like.device) for end in ends_of(support))
        return cls(lower, upper).map(lambda end: end.expand(like.shape))

    @property
    def codomain(self) -> Any:  # type: ignore[override]
        return constraints.interval(self.lower, self.upper) if any(self.sides) else constraints.real

    @property
    def sign(self) -> int:
        return -1 if self.sides == (False, True) else 1

    def map(self, function: Callable[[Tensor], Tensor]) -> "Bounds":
        return Bounds(function(self.lower), function(self.upper), self.sides)

    def contains(self, value: Tensor) -> Tensor:
        return (self.lower < value) & (value < self.upper)

    def inside(self, mean: Tensor, variance: Tensor) -> Tensor:
        """`mean` or, where that is beyond a bound, about the mean of the Gaussian's part within it."""
        nearest = mean.clamp(self.lower, self.upper)
        depth = (variance / ((mean - nearest).abs() + variance.sqrt())).minimum((self.upper - self.lower) / 2)
        inward = torch.where(mean <= self.lower, depth, -depth)
        return torch.where(self.contains(mean), mean, nearest + inward)

    def moments(self, loc: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the image of N(`loc`, `variance`)."""
        if all(self.sides):
            z, angle = loc * (1 + variance).rsqrt(), (variance / (1 + variance)).asin()
            return self(z), (self.upper - self.lower) ** 2 * _probit_variance(z, angle)
        if any(self.sides):
            return self(loc + variance / 2), (2 * loc + variance).exp() * variance.expm1()
        return loc, variance

    def matching(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `moments`."""
        centre = self.inv(mean)
        if all(self.sides):
            wanted, log_angle = variance / (self.upper - self.lower) ** 2, torch.full_like(centre, -32.0)
            for step in (32.4 / 2**k for k in range(1, BISECTIONS)):  # it ends just short of a right angle
                below = _probit_variance(centre, (log_angle + step).exp()) < wanted
                log_angle = log_angle + step * below
            variance = 1 / (1 / log_angle.exp().sin() - 1)
            return centre * (1 + variance).sqrt(), variance
        if any(self.sides):
            variance = (variance * (-2 * centre).exp()).log1p()
            return centre - variance / 2, variance
        return mean, variance

    def limited(self, free: Tensor) -> Tensor:
        """Within the range whose image float64 can tell from the bounds."""
        return free.clamp(-7, 7) if all(self.sides) else free.clamp(-200, 200) if any(self.sides) else free

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if all(self.sides):
            return (self.upper - self.lower).log() - (x**2 + math.log(2 * math.pi)) / 2
        return x if any(self.sides) else torch.zeros_like(x)

    def _call(self, x: Tensor) -> Tensor:
        if all(self.sides):
            return self.lower + (self.upper - self.lower) * torch.special.ndtr(self.limited(x))
        return self._end + self.sign * x.exp() if any(self.sides) else x

    def _inverse(self, y: Tensor) -> Tensor:
        """A value at or beyond a bound is taken as just inside it."""
        if all(self.sides):
            share = ((y - self.lower) / (self.upper - self.lower)).clamp(0, 1)
            return self.limited(torch.special.ndtri(share))
        return self.limited((self.sign * (y - self._end)).clamp(min=0).log()) if any(self.sides) else y

    @property
    def _end(self) -> Tensor:
        return self.lower if self.sides[0] else self.upper


def _probit_variance(z: Tensor, angle: Tensor) -> Tensor:
    """Var[Phi(u)] for u ~ N(z sqrt(1 + s), s), where sin(angle) = s / (1 + s). It is Plackett's integral."""
    nodes, weights = gauss_legendre(12, z.dtype, z.device)
    heights = (-(z[..., None] ** 2) / (1 + (angle[..., None] * nodes).sin())).exp()
    return angle * (heights @ weights) / math.tau


class Transformed(dist.TransformedDistribution):
    """`transform` of a `gaussian`, with its moments."""

    def __init__(self, gaussian: Any, transform: Transform) -> None:
        self.gaussian, self.transform = gaussian, transform
        super().__init__(gaussian, [transform])

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "Transformed":
        return Transformed(self.base_dist.expand(batch_shape), self.transform)

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    @property
    def covariance_matrix(self) -> Tensor:
        """That of each flattened block, with the Gaussian's correlations."""
        return rescaled_covariance(self.gaussian.covariance_matrix, self.variance)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        loc, variance = self.gaussian.mean, self.gaussian.variance
        if isinstance(self.transform, Bounds):
            return self.transform.moments(loc, variance)
        noise = torch.randn(DRAWS, *loc.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        draws = self.transform(loc + variance.sqrt() * torch.cat([noise, -noise]).to(loc))
        return draws.mean(0), draws.var(0)
