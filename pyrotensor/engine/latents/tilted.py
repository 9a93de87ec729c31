"""Rows under any continuous prior on single numbers, such as a Laplace or a half-normal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import torch
from torch import Tensor

from pyrotensor.distributions.bounds import Bounds, Transformed
from pyrotensor.distributions.rebuilding import rows_of
from pyrotensor.engine.latents.base import Dependence, Natural, Parameter, Role, detached
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief, gaussian_guide
from pyrotensor.engine.latents.prior_sites import NARROWEST, WIDEST, SiteBlocks, Tilted, cavity_of
from pyrotensor.engine.latents.scalar_prior import ScalarPrior
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.ops.gaussian import Message, cholesky, invert, rescaled_covariance
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries, slice_rows

MATCHINGS = 6  # rounds of finding the sites that go with given moments


@dataclass(frozen=True, eq=False)
class TiltedBelief(GaussianBelief):
    """`mean` is that of the cavity times the prior, so it lies between `lower` and `upper`, as draws do."""

    family = "tilted"

    site_precision: Tensor
    site_shift: Tensor
    lower: Tensor
    upper: Tensor

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.lower, self.upper)

    def shifted(self, steps: Tensor) -> GaussianBelief:
        """A mean cannot lie on a bound, so it stops just short of one."""
        least, most = (0.99 * (end - self.mean) for end in (self.lower, self.upper))
        return super().shifted(steps.reshape(self.mean.shape).clamp(least, most))

    @cached_property
    def free(self) -> GaussianBelief:
        """The Gaussian whose image between the bounds has these means and variances."""
        loc, variance = self.bounds.matching(self.mean, self.variance)
        return GaussianBelief(loc, rescaled_covariance(self.covariance, variance))

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        gaussian, bounds = self.free.distribution(dtype), self.bounds.map(lambda end: end.to(dtype))
        return Transformed(gaussian, bounds) if any(bounds.sides) else gaussian

    def guide_parameters(self) -> dict[str, Tensor]:
        return self.free.guide_parameters()

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.bounds(self.free.from_noise(noise))

    def mirrored(self, value: Tensor) -> Tensor:
        return self.bounds(self.free.mirrored(self.bounds.inv(value)))


class TiltedBlocks(SiteBlocks):
    """Under any continuous distribution of single numbers."""

    believes = TiltedBelief
    turns = False

    def __init__(self, site: Site, bounds: Bounds) -> None:
        super().__init__(site)
        self.bounds = bounds
        self._taken: Tensor | None = None
        self._kept: tuple[list[Belief], ScalarPrior] | None = None

    def prior(self, beliefs: Known) -> TiltedBelief:
        mean, variance = self._scalar(beliefs).moments
        gaussian = GaussianBelief.independent(mean, variance, self.block_dims)
        return self._belief(mean, gaussian, (1 / variance, mean / variance))

    def prior_variance(self, beliefs: Known) -> Tensor:
        return self._scalar(beliefs).moments[1]

    def least_precision(self, mean: Tensor, beliefs: Known) -> Tensor:
        """A prior's variance must not narrow a belief far out in a heavy tail, or under a flat prior."""
        prior = self._scalar(beliefs)
        least = 1 / (WIDEST * (prior.moments[1] + (mean - prior.moments[0]) ** 2))
        return torch.where(prior.is_flat, NARROWEST * least, least)

    def tilt(self, cavity: Natural, gaussian: GaussianBelief, sites: Natural, beliefs: Known) -> Tilted:
        """The sites move with the mean, so that dividing them out still gives this cavity."""
        log_integral, mean, variance = self._scalar(beliefs).tilted(*cavity, gaussian)
        sites = sites[0], sites[1] + (mean - gaussian.mean) / gaussian.variance
        return log_integral, mean, variance, self._belief(mean, gaussian, sites)

    def matching(self, belief: Belief, beliefs: Known) -> Belief:
        """Its sites are found by moving each cavity until its product with the prior has these moments."""
        if belief.mean.shape != self.shape:  # it has only the first rows
            first = torch.arange(len(belief.mean), device=belief.mean.device)
            return self.take(first).matching(belief, beliefs)
        if self._is_of_this_kind(belief):
            return belief
        prior, gaussian = self._scalar(beliefs), GaussianBelief.like(belief, self.block_dims)
        gaussian = GaussianBelief(self.bounds.inside(gaussian.mean, gaussian.variance), gaussian.covariance)
        least, precision = self.least_precision(gaussian.mean, beliefs), 1 / gaussian.variance
        sites = torch.minimum(1 / prior.moments[1], precision), prior.moments[0] / prior.moments[1]
        is_wide = gaussian.variance > NARROWEST * prior.moments[1]  # or a site would be the integral's error
        for _ in range(MATCHINGS):
            cavity = cavity_of(gaussian, *sites)
            _, mean, variance = prior.tilted(*cavity, gaussian)
            new = (1 / variance - cavity[0]).maximum(least).minimum(precision)
            shift = mean * (new + cavity[0]) - cavity[1]
            sites = new.where(is_wide, sites[0]), shift.where(is_wide, sites[1])
        return self._belief(gaussian.mean, gaussian, sites)

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        return self.matching(GaussianBelief.of_draws(draws, self.site), beliefs)

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        """Between bounds, a row moves one number at a time, or the nearest bound would stop every step."""
        prior, rows = self._scalar(beliefs), self._started(evidence, beliefs).reshape(-1, self.d)
        gaussian = evidence or self._as_message(0 * rows, 0 * rows)
        of_prior = WIDEST * self.least_precision(prior.moments[0], beliefs)
        precision = gaussian.precision + of_prior.reshape(-1, self.d).diag_embed()
        precision = sum((some.curvature() for some in entries), precision)
        if any(prior.bounds.sides):
            precision = precision.diagonal(dim1=1, dim2=2).diag_embed()

        def log_prior(candidates: Tensor) -> Tensor:
            return prior.log_prob(candidates.reshape(-1, *self.shape)).reshape(candidates.shape).sum(-1)

        rows = slice_rows(rows, cholesky(invert(precision)), gaussian, log_prior, entries, random)
        return beliefs[self.name].drawn(rows.reshape(self.shape))

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        belief, values = beliefs[self.name], typical_values(beliefs, self.parents)
        nodes, weights = belief.mean[None], torch.ones_like(belief.mean)
        if isinstance(belief, TiltedBelief):
            cavity = cavity_of(belief, belief.site_precision, belief.site_shift)
            if hasattr(self.site.base, "tilted"):  # with the numbers integrated out, a scale does not creep
                return Dependence(lambda value: [self._at(values | {parent: value}).tilted(*cavity)[0]])
            nodes, weights = self._scalar(beliefs).nodes(*cavity, belief)
            nodes = torch.where(weights > 1e-12, nodes, belief.mean)
        return Dependence(lambda x: [(weights * self._at(values | {parent: x}).log_prob(nodes)).sum(0)])

    def moved(self, belief: Belief, step: Tensor) -> Belief:
        if not isinstance(belief, TiltedBelief):
            return belief
        return replace(belief, site_shift=belief.site_shift + belief.site_precision * step.view(self.shape))

    def take(self, rows: Tensor) -> Self:
        taken = super().take(rows)
        taken.bounds, taken._taken, taken._kept = self.bounds.map(itemgetter(rows)), rows, None
        return taken

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        return _TiltedGuide(gaussian_guide(param, self.block_dims), self)

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        """A mean that is near a bound gets no more variance than its distance from it allows."""
        prior = self.prior(beliefs)
        free = prior.free.narrowed(role._replace(warmed=None))
        if role.warmed is not None:
            free = replace(free, mean=self.bounds.inv(role.warmed.mean))
        mean, variance = self.bounds.moments(free.mean, free.variance)
        return replace(prior, mean=mean, covariance=rescaled_covariance(free.covariance, variance))

    def _started(self, evidence: Message | None, beliefs: Known) -> Tensor:
        """A chain's present numbers. Those still at their prior's mean go to the mean of their conditional.

        A slice moves some stds of the posterior at most, so from there it might need hundreds of sweeps.
        """
        prior, rows = self._scalar(beliefs), beliefs[self.name].mean
        is_started = prior.bounds.contains(rows) & (rows != prior.moments[0])
        if is_started.all():
            return rows
        return rows.where(is_started, self.combine(evidence, beliefs).mean)

    def _is_of_this_kind(self, belief: Belief) -> bool:
        if not isinstance(belief, TiltedBelief) or belief.block_dims != self.block_dims:
            return False
        return torch.equal(belief.lower, self.bounds.lower) and torch.equal(belief.upper, self.bounds.upper)

    def _belief(self, mean: Tensor, gaussian: GaussianBelief, sites: Natural) -> TiltedBelief:
        return TiltedBelief(mean, gaussian.covariance, *sites, self.bounds.lower, self.bounds.upper)

    def _at(self, values: Mapping[str, Tensor]) -> Any:
        fn = self.site.at(values)
        return fn if self._taken is None else rows_of(fn, self._taken, self.site.shape)

    def _scalar(self, beliefs: Known) -> ScalarPrior:
        """The prior at its parents' typical values, which is kept until one of those changes."""
        above = [beliefs[name] for name in sorted(self.parents)]
        if self._kept is None or self._kept[0] != above:
            self._kept = above, ScalarPrior(self._at(typical_values(beliefs, self.parents)), self.bounds)
        return self._kept[1]


class _TiltedGuide(Transformed):
    def __init__(self, gaussian: Any, latent: TiltedBlocks) -> None:
        super().__init__(gaussian, latent.bounds)
        self.latent = latent

    def belief(self, beliefs: Known) -> Belief:
        mean, variance = detached(self.mean), detached(self.variance)
        covariance = detached(self.covariance_matrix) if self.latent.block_dims else variance[..., None, None]
        return self.latent.matching(GaussianBelief(mean, covariance), beliefs)
