"""Parameters of a likelihood or of a prior, under any continuous prior of their own.

The belief is a Gaussian on free numbers u, which a bijection carries into the prior's support. Newton's
method finds its mode, on the expected log density of all that depends on the parameters. A single number
then gets that density's own mean and variance.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, cast

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Transform, biject_to

from pyrotensor.distributions.bounds import Bounds, Transformed
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.engine.latents.base import Child, Dependence, Natural, Parameter, Role, Shared, detached
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.latents.conditional import Conditional
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief, gaussian_guide, prior_moments
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.latents.scalar_prior import ScalarPrior
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.ops.random import Random

JOINTLY = 64  # numbers, up to which Newton's method takes the whole Hessian
STEPS, HALVINGS = 8, 10  # of that method in one update, and of each step, at most
CLOSE = 0.05  # nats, within which a step ends the search
NODES, REACH = 19, 3.0  # of the trapezoid rule in t, for one number at sinh(t) widths from its mode
DRAWS = 256  # from a prior whose numbers constrain each other, for its moments

# Supports in which the numbers constrain each other, by the name that a saved file gives each.
VECTORS = {
    "simplex": constraints.simplex,
    "ordered_vector": constraints.ordered_vector,
    "positive_ordered_vector": constraints.positive_ordered_vector,
    "corr_cholesky": constraints.corr_cholesky,
    "positive_definite": Wishart.support,
}


@dataclass(frozen=True, eq=False)
class ParameterBelief(Belief):
    """Each u is N(`loc`, `scale`^2). The support is one of `VECTORS`, or else from `lower` to `upper`."""

    family = "parameter"

    loc: Tensor
    scale: Tensor
    lower: Tensor
    upper: Tensor
    vector: str = ""

    @cached_property
    def transform(self) -> Transform:
        return biject_to(VECTORS[self.vector]) if self.vector else Bounds(self.lower, self.upper)

    @cached_property
    def typical(self) -> Tensor:
        return self.transform(self.loc)

    @cached_property
    def mean(self) -> Tensor:
        return self.distribution().mean

    @property
    def variance(self) -> Tensor:
        return self.distribution().variance

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        converted = self.map(lambda part: part.to(dtype))
        return Transformed(dist.Normal(converted.loc, converted.scale), converted.transform)

    def guide_parameters(self) -> dict[str, Tensor]:
        return {"loc": self.loc.clone(), "scale": self.scale[..., None].clone()}

    def drawn(self, value: Tensor) -> Belief:
        return PointBelief(value)

    def noise(self, count: int, shared: bool, paired: bool = False) -> Tensor:
        return GaussianBelief.independent(self.loc, self.scale**2, 0).noise(count, shared, paired)[..., 0]

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.transform(self.loc + self.scale * noise)

    def mirrored(self, value: Tensor) -> Tensor:
        return self.transform(2 * self.loc - self.transform.inv(value))


class Parameters(Shared):
    """`support` is their bounds, or the name of one of `VECTORS`. With no bounds the belief is Gaussian."""

    def __init__(self, site: Site, support: Bounds | str) -> None:
        super().__init__(site)
        self.bounds = None if isinstance(support, str) else support
        self.vector = support if isinstance(support, str) else ""
        self.transform = self.bounds or biject_to(VECTORS[self.vector])
        self.is_real = self.bounds is not None and not any(self.bounds.sides)

    def prior(self, beliefs: Known) -> Belief:
        return self._prior(beliefs) if self.parents else self._fixed_prior

    @cached_property
    def _fixed_prior(self) -> Belief:
        return self._prior({})

    def _prior(self, beliefs: Known) -> Belief:
        if self.is_real and self.site.base.event_shape:
            return prior_moments(self.site, beliefs)
        fn = self.site.at(typical_values(beliefs, self.parents))
        if self.bounds is not None:
            prior = ScalarPrior(fn, self.bounds)
            loc, scale = (prior.moments[0], prior.moments[1].sqrt()) if self.is_real else prior.free
            return self._belief(loc, scale)
        with Isolated(0, self.site.value.device):
            draws = fn.expand(self.shape[: len(self.shape) - fn.event_dim]).sample((DRAWS,))
        return self.summary(draws, beliefs)

    def matching(self, belief: Belief, beliefs: Known) -> Belief:
        if self.is_real:
            return GaussianBelief.like(belief, self.site.block_dims)
        if self.bounds is None:
            return belief
        if isinstance(belief, ParameterBelief):  # whose bounds may be another prior's
            return self._belief(belief.loc, belief.scale)
        loc, variance = self._bounds_of(belief.mean).matching(belief.mean, belief.variance.clamp(min=1e-12))
        return self._belief(loc, variance.sqrt())

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        if self.is_real:
            return GaussianBelief.of_draws(draws, self.site)
        free = self.transform.inv(draws)
        return self._belief(free.mean(0), free.std(0, correction=0).clamp(min=1e-6))

    def update(self, beliefs: Known, children: Sequence[Child]) -> Belief:
        """Newton's method, in units of the prior's spread. No step is longer, and no belief wider."""
        density = self._conditional(beliefs, children).approximated()
        spread = self._free(self.prior(beliefs))[1]
        (free, width), jointly = self._free(beliefs[self.name]), spread.numel() <= JOINTLY
        if jointly and free.dim() == 1 and len(free) > 1:  # numbers that start equal, as cut points may
            free = max(free, free + width * torch.linspace(-1, 1, len(free)).to(free), key=density)
        for _ in range(STEPS):
            height, slope, curvature = density.derivatives(free, jointly)
            width = width.maximum(1e-6 * spread)
            curvature = _with_kinks(curvature, density.secant(free, width), width, jointly)
            step, variance = _newton((slope * spread).nan_to_num(0.0), curvature, spread, jointly)
            promised, change, width = float((step * slope).sum()), variance.sqrt() / width, variance.sqrt()
            for _ in range(HALVINGS):
                if density(free + step) >= height:
                    free = free + step
                    break
                step = step / 2
            if not promised > CLOSE and change.log().abs().max() < math.log(2):
                break
        if self.bounds is not None and free.numel() == 1:
            free, width = _integrated(density, free, width, self.bounds)
        return self._belief(free, width.minimum(spread))

    def draw(self, beliefs: Known, children: Sequence[Child], random: Random) -> Belief:
        belief, spread = beliefs[self.name], self._free(self.prior(beliefs))[1]
        free = self._conditional(beliefs, children).draw(self._free(belief)[0], spread, self.reach, random)
        return belief.drawn(self.transform(free))

    def divergence(self, beliefs: Known) -> Tensor:
        """To second order around the mean of u, with the prior's spread for its curvature."""
        (loc, scale), spread = self._free(beliefs[self.name]), self._free(self.prior(beliefs))[1]
        entropy = (scale * math.sqrt(math.tau * math.e)).log().sum()
        return (scale / spread).square().sum() / 2 - self._conditional(beliefs, ())(loc) - entropy

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        (loc, scale), values = self._free(beliefs[self.name]), typical_values(beliefs, self.parents)
        nodes = torch.stack([self.transform(loc + scale), self.transform(loc - scale)])
        return Dependence(lambda value: [self.site.at(values | {parent: value}).log_prob(nodes).mean(0)])

    def natural(self, belief: Belief) -> Natural:
        loc, scale = self._free(belief)
        return scale**-2, loc / scale**2

    def from_natural(self, natural: Natural) -> Belief:
        return self._belief(natural[1] / natural[0], natural[0].rsqrt())

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        if self.is_real:
            return gaussian_guide(param, self.site.block_dims)
        return _ParameterGuide(gaussian_guide(param, 0), self)

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        if isinstance(prior := self.prior(beliefs), GaussianBelief):
            return prior.narrowed(role)
        loc, scale = self._free(prior)
        free = GaussianBelief.independent(loc, scale**2, 0).narrowed(role._replace(warmed=None))
        loc = free.mean if role.warmed is None else self._free(role.warmed)[0]
        return self._belief(loc, free.variance.sqrt())

    def _conditional(self, beliefs: Known, children: Sequence[Child]) -> Conditional:
        fn = self.site.at(typical_values(beliefs, self.parents))

        def prior(free: Tensor) -> list[Tensor]:
            if self.before is not None:
                return [dist.Normal(*self._free(self.before), validate_args=False).log_prob(free)]
            value = self.transform(free)
            return [fn.log_prob(value), self.transform.log_abs_det_jacobian(free, value)]

        dependences = [child.dependence_on(self.name, beliefs) for child in children]
        return Conditional(dependences, self.transform, prior)

    def _free(self, belief: Belief) -> tuple[Tensor, Tensor]:
        """The mean and the std of u."""
        if isinstance(belief, ParameterBelief):
            return belief.loc, belief.scale
        free = self.transform.inv(belief.mean)
        return free, belief.variance.sqrt() if self.is_real else torch.zeros_like(free)

    def _belief(self, loc: Tensor, scale: Tensor) -> Belief:
        if self.is_real:
            return GaussianBelief.independent(loc, scale**2, self.site.block_dims)
        if self.bounds is None:
            endless = torch.full_like(loc, math.inf)
            return ParameterBelief(loc, scale, -endless, endless, self.vector)
        bounds = self._bounds_of(loc)
        return ParameterBelief(loc, scale, bounds.lower, bounds.upper)

    def _bounds_of(self, rows: Tensor) -> Bounds:
        """Those of the first rows, which are all that an earlier fit may have."""
        return cast(Bounds, self.bounds).map(itemgetter(tuple(map(slice, rows.shape))))


def _integrated(density: Conditional, mode: Tensor, width: Tensor, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """The mean and the std of one u, such that its image has the moments that the `density` gives it.

    Few values leave a skewed density, whose mode and curvature miss those by up to a standard deviation.
    """
    if not abs(density(mode + width) - density(mode - width)) > CLOSE:
        return mode, width
    steps = torch.linspace(-REACH, REACH, NODES).to(mode).reshape(-1, *[1] * mode.dim())
    free = mode + width * steps.sinh()
    heights = torch.stack([density(node) for node in free]).reshape(steps.shape)
    weights = (heights.nan_to_num(-math.inf, -math.inf) + steps.cosh().log()).softmax(0)
    values = bounds(bounds.limited(free))
    mean = (weights * values).sum(0)
    loc, variance = bounds.matching(mean, (weights * (values - mean) ** 2).sum(0))
    is_found = loc.isfinite() & (variance > 0)
    return loc.where(is_found, mode), variance.sqrt().where(is_found, width)


def _with_kinks(curvature: Tensor, secant: Tensor, width: Tensor, jointly: bool) -> Tensor:
    """Where the slope falls across the belief by over twice what the curvature explains, add the rest."""
    if jointly:
        curvature, secant, width = curvature.reshape(width.numel(), -1), secant.flatten(), width.flatten()
    explained = curvature @ width if jointly else curvature * width
    rest = ((secant / 2 - explained) / width).nan_to_num(0.0, 0.0)
    rest = torch.where(rest > (curvature.diagonal() if jointly else curvature).abs(), rest, 0.0)
    return curvature + (rest.diag() if jointly else rest)


def _newton(slope: Tensor, curvature: Tensor, spread: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
    """The step and each number's variance. `slope` is already in units of `spread`."""
    if not jointly:
        precision = (curvature * spread**2).nan_to_num(1.0).abs().clamp(min=1)
        return spread * slope / torch.maximum(precision, slope.abs()), spread**2 / precision
    flat = spread.flatten()
    values, vectors = torch.linalg.eigh((flat.outer(flat) * curvature).nan_to_num(0.0))
    precision, along = values.abs().clamp(min=1), slope.flatten() @ vectors
    step, variance = vectors @ (along / torch.maximum(precision, along.abs())), vectors**2 @ (1 / precision)
    return spread * step.reshape(spread.shape), spread**2 * variance.reshape(spread.shape)


class _ParameterGuide(Transformed):
    def __init__(self, gaussian: Any, latent: Parameters) -> None:
        super().__init__(gaussian, latent.transform)
        self.latent = latent

    def belief(self, beliefs: Known) -> Belief:
        return self.latent._belief(detached(self.gaussian.loc), detached(self.gaussian.scale))
