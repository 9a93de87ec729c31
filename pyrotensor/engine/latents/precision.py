"""Precisions under a Gamma or a Wishart prior, which are conjugate to the Gaussians that they scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor import settings
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.engine.latents.base import Child, Dependence, Natural, Parameter, Role, Shared
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.conditional import Conditional
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import invert, log_det
from pyrotensor.ops.random import Random


def is_precision(site: Site) -> bool:
    kinds = torch.distributions.Gamma | torch.distributions.Exponential | torch.distributions.Wishart
    return isinstance(site.base, kinds) and not site.parents


@dataclass(frozen=True, eq=False)
class PrecisionBelief(Belief):
    """A Wishart, with density |P|^(shape - (d + 1) / 2) exp(-trace(rate P)), or a Gamma, its 1 x 1 case.

    A Gamma's `rate` has the axes of `shape`; a Wishart's has (d, d) after them.
    """

    family = "precision"

    shape: Tensor
    rate: Tensor

    @property
    def is_matrix(self) -> bool:
        return self.rate.dim() > self.shape.dim()

    @cached_property
    def mean(self) -> Tensor:
        return self.shape[..., None, None] * invert(self.rate) if self.is_matrix else self.shape / self.rate

    @property
    def variance(self) -> Tensor:
        return self.distribution().variance

    @property
    def inverse_mean(self) -> Tensor:
        """A Gamma's E[1 / precision], which exists from a shape of 1 up."""
        return self.rate / torch.maximum(self.shape - 1, self.shape / 3)

    @cached_property
    def geometric_mean(self) -> Tensor:
        """The multiple of the mean whose log determinant is the expected one."""
        ratio = self._halves.digamma().mean(-1).exp() / self.shape
        return self.mean * (ratio[..., None, None] if self.is_matrix else ratio)

    def divergence(self, prior: "PrecisionBelief") -> Tensor:
        """KL(self || prior)."""
        rate, prior_rate = (b.rate if b.is_matrix else b.rate[..., None, None] for b in (self, prior))
        trace = (prior_rate * invert(rate)).sum((-1, -2))
        return (
            (self.shape - prior.shape) * self._halves.digamma().sum(-1)
            + (prior._halves.lgamma() - self._halves.lgamma()).sum(-1)
            + prior.shape * (log_det(rate) - log_det(prior_rate))
            + self.shape * (trace - rate.shape[-1])
        ).sum()

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        if self.is_matrix:
            scale_tril = torch.linalg.cholesky(invert(2 * self.rate))
            return Wishart((2 * self.shape).to(dtype), scale_tril=scale_tril.to(dtype))
        return dist.Gamma(self.shape.to(dtype, copy=True), self.rate.to(dtype, copy=True))

    def guide_parameters(self) -> dict[str, Tensor]:
        if self.is_matrix:
            return {"loc_tril": torch.linalg.cholesky(self.mean), "concentration": self.shape.clone()}
        return {"loc": self.mean.clone(), "concentration": self.shape.clone()}

    def drawn(self, value: Tensor) -> "PrecisionDraw":
        rate = self.shape[..., None, None] * invert(value) if self.is_matrix else self.shape / value
        draw = PrecisionDraw(self.shape, rate)
        vars(draw)["mean"] = value
        return draw

    @cached_property
    def _halves(self) -> Tensor:
        """shape, shape - 1/2, ...: the arguments of the multivariate gamma function."""
        d = self.rate.shape[-1] if self.is_matrix else 1
        return self.shape[..., None] - torch.arange(d, dtype=self.shape.dtype, device=self.shape.device) / 2


class PrecisionDraw(PrecisionBelief):
    """A sampler's present value, as the mean of a belief."""

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Delta(self.mean.to(dtype, copy=True))


class Precisions(Shared):
    """A child that is not conjugate sends its tangent, or the Gamma that has its two derivatives."""

    before: PrecisionBelief

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        fn = site.base
        if isinstance(fn, torch.distributions.Wishart):
            shape, rate = fn.df.detach().double() / 2, invert(fn.covariance_matrix.detach().double()) / 2
            self.before = PrecisionBelief(shape.expand(site.shape[:-2]), rate.expand(site.shape))
        else:
            rate = fn.rate.detach().double().expand(site.shape)
            shape = getattr(fn, "concentration", rate.new_ones(())).detach().double()  # an Exponential's is 1
            self.before = PrecisionBelief(shape.expand(site.shape), rate)

    def prior(self, beliefs: Known) -> Belief:
        return self.before

    def matching(self, belief: Belief, beliefs: Known) -> PrecisionBelief:
        return belief if isinstance(belief, PrecisionBelief) else self._with(belief.mean, belief.variance)

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        return self._with(draws.mean(0), (draws - draws.mean(0)).square().mean(0))

    def update(self, beliefs: Known, children: Sequence[Child]) -> Belief:
        belief, others = self._conjugate_part(beliefs, children)
        for natural, sharded in [(child.tangent(), child.sharded) for child in others if child.tangent]:
            shape, rate = shards.total(*natural) if sharded else natural
            belief = PrecisionBelief(belief.shape + shape, belief.rate + rate)
        if not (others := [child for child in others if not child.tangent]):
            return belief
        t = beliefs[self.name].mean
        _, slope, curvature = Conditional(others).derivatives(t, jointly=False)
        # The floor keeps both parts positive, and a step short, where the density is not concave.
        shape = torch.maximum(t**2 * curvature, 2 * t * slope.abs())
        return PrecisionBelief(belief.shape + shape, belief.rate + shape / t - slope)

    def draw(self, beliefs: Known, children: Sequence[Child], random: Random) -> Belief:
        belief, others = self._conjugate_part(beliefs, children)
        shape, rate = belief.shape, belief.rate
        if not others:
            value = random.wishart(shape, rate) if belief.is_matrix else random.gamma(shape) / rate
            return belief.drawn(value)
        of_log = Conditional(others, torch.exp, lambda log: [shape * log - rate * log.exp()])
        log = of_log.draw(beliefs[self.name].mean.log(), shape.polygamma(1).sqrt(), self.reach, random)
        return belief.drawn(log.exp())

    def divergence(self, beliefs: Known) -> Tensor:
        return self.matching(beliefs[self.name], beliefs).divergence(self.before)

    def natural(self, belief: Belief) -> Natural:
        precision = self.matching(belief, {})
        return precision.shape, precision.rate

    def from_natural(self, natural: Natural) -> Belief:
        return PrecisionBelief(*natural)

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        if self.before.is_matrix:
            df = 2 * param("concentration", constraints.greater_than((self.shape[-1] - 1) / 2))
            root = param("loc_tril", constraints.lower_cholesky)
            return Wishart(df, scale_tril=root / df.sqrt()[..., None, None])
        concentration = param("concentration", constraints.positive)
        return dist.Gamma(concentration, concentration / param("loc", constraints.positive))

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        mean = self.before.mean
        if role.is_noise:
            mean = torch.full_like(mean, settings.FIRST_NOISE_PRECISION)
        elif role.multiplied:
            mean = mean * (0.5 + torch.rand_like(mean))
        narrow = PrecisionBelief(self.before.shape + settings.GUIDE_WIDTH**-2 / 2, self.before.rate)
        return PrecisionBelief(narrow.shape, narrow.drawn(mean).rate)

    def _conjugate_part(
        self, beliefs: Known, children: Sequence[Child]
    ) -> tuple[PrecisionBelief, list[Dependence]]:
        """The prior times the conjugate children's messages, and the other children."""
        (shape, rate), others = self.natural(self.before), []
        for child in children:
            if (message := child.message_to(self.name, beliefs)) is None:
                others.append(child.dependence_on(self.name, beliefs))
            else:
                shape, rate = shape + message[0], rate + message[1]
        return PrecisionBelief(shape, rate), others

    def _with(self, mean: Tensor, variance: Tensor) -> PrecisionBelief:
        shape = (mean**2 / variance).clamp(max=1e12)
        if not self.before.is_matrix:
            return PrecisionBelief(shape, shape / mean)
        shape = shape.diagonal(dim1=-2, dim2=-1).mean(-1).clamp(min=mean.shape[-1] / 2)
        return PrecisionBelief(shape, shape[..., None, None] * invert(mean))
