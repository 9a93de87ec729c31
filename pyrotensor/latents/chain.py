"""The prior of a latent that is a chain in time, and the learning of its lengthscale and std."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyrotensor.distributions.matern import MaternChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.latents.base import BlockPrior
from pyrotensor.latents.families import Belief, ChainBelief, GaussianBelief, PointBelief
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import replay, reshaped_site, sites_of, unsupported

FIRST_STEP, LEAST_STEP, MOST_STEP = 0.3, 0.004, 0.6  # in the log of a lengthscale or a std
SURVEY_AT, SURVEYED = 3, 5  # the step at which distant lengthscales are tried, and how many


def is_chain(site: Site) -> bool:
    return isinstance(site.base, MaternChain)


def chain_at(site: Site, values: Mapping[str, Tensor]) -> MaternChain:
    """A site's prior, with its parents at `values`."""
    fn = site.base
    return MaternChain(fn.knots, fn.event_shape[1:], fn.nu, *replay((fn.lengthscale, fn.std), values))


def first_point(site: Site) -> PointBelief:
    return PointBelief(site.base.icdf(site.base.mean.new_tensor(0.5)).detach().double().expand(site.shape))


def point_log_prior(site: Site, value: Tensor) -> Tensor:
    """The density of the value's log."""
    return site.base.log_prob(value) + value.log()


class ChainPrior(BlockPrior):
    """The evidence on each knot is one site of a Kalman smoother. `kernel` names the learned parameters."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        parameters = [site.base.lengthscale, site.base.std]
        self.site, self.knots = site, site.base.knots
        self.parents, self.kernel = sites_of(parameters), [reshaped_site(own) for own in parameters]
        if self.parents != set(self.kernel) - {None} or site.fn.batch_shape:
            raise unsupported(site.name, "its lengthscale and std must each be one constant or one latent")

    def chain(self, beliefs: Mapping[str, Belief]) -> MaternChain:
        return chain_at(self.site, {name: beliefs[name].mean for name in self.parents})

    def combine(self, evidence: Message | None, beliefs: Mapping[str, Belief]) -> GaussianBelief:
        if evidence is None:
            return ChainBelief.before_data(self.chain(beliefs))
        return ChainBelief.of(SmoothedChain(self.chain(beliefs), evidence))

    def survey(self, beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
        """The lengthscale of most evidence, among this one and some from the knots' gap to their span.

        A trend and a short cycle each have a peak, and a climb sees only the nearer.
        """
        name, belief, gaps = self.kernel[0], beliefs[self.name], self.knots.gaps
        if name is None or not isinstance(belief, ChainBelief) or gaps.isinf().all():
            return {}
        gap, span = float(gaps[gaps.isfinite()].median()), self.knots.span
        best = belief.log_evidence, beliefs[name].mean
        for value in belief.kernel.new_tensor(np.geomspace(2 * gap, span / 2, SURVEYED)):
            if abs((value / belief.kernel[1]).log()) > 1:
                chain = SmoothedChain(self.chain({**beliefs, name: PointBelief(value)}), belief.sites())
                best = max(best, (chain.log_evidence, value))
        return {} if best[1] is beliefs[name].mean else {name: PointBelief(best[1])}

    def divergence(self, beliefs: Mapping[str, Belief]) -> Tensor:
        """The belief is the prior times its sites over their integral, so the prior cancels."""
        belief = beliefs[self.name]
        assert isinstance(belief, ChainBelief)
        mean, precision = belief.block().mean, belief.site_precision
        linear = (mean * (belief.site_shift - matvec(precision, mean) / 2)).sum()
        return linear - (precision * belief.covariance).sum() / 2 - belief.log_evidence


@dataclass
class Climb:
    """Moves each point up its chain's evidence, by a step that grows until the slope turns, then halves.

    EM would crawl: the states at close times hardly leave the lengthscale any freedom.
    """

    steps: dict[str, float] = field(default_factory=dict)
    count: int = 0

    def ahead(
        self, chains: Mapping[str, ChainPrior], points: Mapping[str, Site], beliefs: Mapping[str, Belief]
    ) -> dict[str, Belief]:
        moved: dict[str, Belief] = {}
        for name, site in points.items():
            with torch.enable_grad():
                log = beliefs[name].mean.log().requires_grad_()
                (slope,) = torch.autograd.grad(point_log_prior(site, log.exp()), log)
            for child, prior in chains.items():
                if name in prior.kernel and isinstance(belief := beliefs[child], ChainBelief):
                    slope = slope + belief.slope[prior.kernel.index(name)]
            sign, last = float(slope.sign()), self.steps.get(name)
            size = FIRST_STEP if last is None else abs(last) * (1.3 if last * sign > 0 else 0.5)
            self.steps[name] = sign * min(max(size, LEAST_STEP), MOST_STEP)
            moved[name] = PointBelief((log.detach() + self.steps[name]).exp())
        self.count += 1
        for prior in chains.values() if self.count == SURVEY_AT else ():
            moved |= prior.survey(beliefs)
        return moved

    def slow_down(self) -> None:
        self.steps = {name: step / 3 for name, step in self.steps.items()}
