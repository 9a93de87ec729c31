"""Any prior on single numbers, and its product with a Gaussian, by quadrature.

The integral runs over the free numbers u of the prior's `Bounds`, where a bound or a pole is only a tail. It
is cut into pieces, at the prior's centre, where a kink would be, and around the product's own mass.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.distributions.bounds import Bounds
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.middle import is_surely, middle_of
from pyrotensor.ops.quadrature import gauss_legendre, nodes_at_once

NODES = 4  # of each piece
AROUND_PRIOR, AROUND_CAVITY = (-6.0, -1.5, 0.0, 1.5, 6.0), (-4.0, 4.0)  # in standard deviations
AROUND_PRODUCT = (-8.0, -4.2, -2.0, 0.0, 2.0, 4.2, 8.0)
SILENT = 1e-12  # a Gaussian's precision over its prior's, below which it is only rounding
FAR = 1e2 * math.e  # a value of u at which only a flat prior has a log density of exactly 0
MOVES = 12  # of the pieces, at most


class ScalarPrior:
    """`fn` on each number of a table that has the shape of its `bounds`."""

    def __init__(self, fn: Any, bounds: Bounds) -> None:
        self.fn, self.bounds, self.like = fn, bounds, bounds.lower

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.where(self.bounds.contains(value), self.fn.log_prob(value), -math.inf)

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance or, where the prior has none, those of a Gaussian u like its own."""
        mean, variance = self._stated("mean"), self._stated("variance")
        has_mean, has_variance = self.bounds.contains(mean), variance.isfinite()
        is_lacking = is_surely(~(has_mean & has_variance).all())
        centre, spread = self._quantiles or (self._searched() if is_lacking else self._guess)
        fallback = self.bounds.moments(centre, spread**2)
        return mean.where(has_mean, fallback[0]), variance.where(has_variance, fallback[1])

    @cached_property
    def free(self) -> tuple[Tensor, Tensor]:
        """The centre and the spread of u."""
        if self._quantiles is not None:
            return self._quantiles
        centre, variance = self.bounds.matching(*self.moments)
        return centre, variance.sqrt()

    @cached_property
    def is_flat(self) -> Tensor:
        """Where it is the same on a range without end, as an `ImproperUniform` or a masked one is."""
        if all(self.bounds.sides) or hasattr(self.fn, "tilted"):
            return torch.zeros_like(self.like, dtype=torch.bool)
        return self.fn.log_prob(self.bounds(self.like.new_full(self.like.shape, FAR))) == 0

    def tilted(self, precision: Tensor, shift: Tensor, near: Belief) -> tuple[Tensor, Tensor, Tensor]:
        """The log integral, the mean and the variance of prior(w) exp(shift w - precision w^2 / 2).

        `near` is a guess at that product. A distribution with a method `tilted` supplies it itself.
        """
        if hasattr(self.fn, "tilted"):
            return self.fn.tilted(precision, shift)[:3]
        _, log_integral, mean, variance = self._integrate(precision, shift, near)
        # Alone, a prior may have no moments, and a flat one no integral.
        is_alone = (precision + shift**2) * self.moments[1] < SILENT
        alone = torch.zeros_like(mean), *self.moments
        return cast(Any, tuple(map(partial(torch.where, is_alone), alone, (log_integral, mean, variance))))

    def nodes(self, precision: Tensor, shift: Tensor, near: Belief) -> tuple[Tensor, Tensor]:
        """Values of w, (nodes, *shape), and their weights under that product."""
        values, _, log_mass = self._masses(self._integrate(precision, shift, near)[0], precision, shift)
        return values, log_mass.softmax(0)

    def _integrate(self, precision: Tensor, shift: Tensor, near: Belief) -> tuple[Tensor, ...]:
        """The pieces' edges move to the moments of u that they find, until they cover the product."""
        bounds, (middle, reach) = self.bounds, self.free
        std = (precision + 0.01 / self.moments[1]).rsqrt()
        cavity = _around(shift * std**2, std, AROUND_CAVITY)
        cavity = torch.where(bounds.contains(cavity), bounds.inv(cavity), middle)
        fixed = torch.cat([_around(middle, reach, AROUND_PRIOR), cavity])
        centre = bounds.inv(bounds.inside(near.mean, near.variance))
        spread = (near.variance.sqrt() / bounds.log_abs_det_jacobian(centre, near.mean).exp()).minimum(reach)
        for _ in range(MOVES if centre.is_cpu else MOVES // 3):
            edges = bounds.limited(torch.cat([fixed, _around(centre, spread, AROUND_PRODUCT)])).sort(0).values
            step = max(nodes_at_once(centre) // NODES, 1)
            pieces = (edges[first : first + step + 1] for first in range(0, len(edges) - 1, step))
            masses = (self._masses(some, precision, shift) for some in pieces)
            parts = [_pooled(log_mass, torch.stack([w, u], 1), 0.0) for w, u, log_mass in masses]
            log_integral, means, variances = _pooled(*map(torch.stack, zip(*parts, strict=True)))
            moved, ratio = (means[1] - centre).abs() / spread, variances[1].sqrt() / spread
            covered = (moved < 1) & (ratio > 0.6) & (ratio < 1.6)
            if known_true(covered):
                break
            centre = torch.where(covered, centre, means[1])
            spread = torch.where(covered, spread, spread * torch.maximum(ratio, moved / 16).clamp(min=1 / 8))
        return edges, log_integral, means[0], variances[0].clamp(min=1e-300)

    def _masses(self, edges: Tensor, precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At each node between `edges`: w, u, and the log of its share of the integral."""
        rule = gauss_legendre(NODES, edges.dtype, edges.device)
        nodes, weights = (part.reshape(-1, *[1] * edges.dim()) for part in rule)
        widths = edges.diff(dim=0)
        free = torch.addcmul(edges[:-1], nodes, widths).flatten(0, 1)
        values = self.bounds(free)
        log_mass = self.fn.log_prob(values) + self.bounds.log_abs_det_jacobian(free, values)
        log_mass += (widths.log() + weights.log()).flatten(0, 1)
        log_mass.addcmul_(values, torch.addcmul(shift, values, precision, value=-0.5))
        return values, free, log_mass.nan_to_num_(-1e300, -1e300, -1e300)

    @cached_property
    def _quantiles(self) -> tuple[Tensor, Tensor] | None:
        """The median of u, and half the width of its middle 68%, if the distribution has an `icdf`."""
        try:
            quantiles = [self.fn.icdf(self.like.new_tensor(p)) for p in (0.1587, 0.5, 0.8413)]
        except NotImplementedError:
            return None
        low, centre, high = map(self.bounds.inv, quantiles)
        return centre.expand_as(self.like), ((high - low).abs() / 2).expand_as(self.like)

    @property
    def _guess(self) -> tuple[Tensor, Tensor]:
        centre, spread = torch.zeros_like(self.like), torch.ones_like(self.like)
        if any(self.bounds.sides):
            return centre, spread
        return centre + getattr(self.fn, "loc", 0.0), spread * getattr(self.fn, "scale", 1.0)

    def _searched(self) -> tuple[Tensor, Tensor]:
        """The same from the density alone. A flat prior has no middle, and keeps the guess."""

        def log_density(free: Tensor) -> Tensor:
            values = self.bounds(free)
            return self.fn.log_prob(values) + self.bounds.log_abs_det_jacobian(free, values)

        centre, spread, is_found = middle_of(log_density, *(guess := self._guess))
        is_found &= (self.bounds.limited(centre) == centre) & self.bounds(centre + spread).isfinite()
        return centre.where(is_found, guess[0]), spread.where(is_found, guess[1])

    def _stated(self, moment: str) -> Tensor:
        try:
            return getattr(self.fn, moment).expand_as(self.like)
        except NotImplementedError:
            return torch.full_like(self.like, math.nan)


def _around(centre: Tensor, spread: Tensor, steps: Sequence[float]) -> Tensor:
    return torch.stack([torch.add(centre, spread, alpha=step) for step in steps])


def _pooled(log_mass: Tensor, means: Tensor, variances: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
    """The mass and the moments of a mixture along the first axis."""
    total = log_mass.logsumexp(0)
    weights = log_mass.softmax(0)[:, None]
    mean = (weights * means).sum(0)
    return total, mean, (means - mean).square_().add_(variances).mul_(weights).sum(0)
