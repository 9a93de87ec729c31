"""Rows whose every number has a prior that is not Gaussian.

The prior of a number w stands in its row's Gaussian as a site, exp(shift w - precision w^2 / 2). That is
refitted as expectation propagation refits any site: to the moments of the cavity times the prior.
"""

from copy import copy
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Blocks, Natural
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.gaussian import Message

MOST_REFITS = 30  # of sites that start from the prior's moments
SETTLED = 1e-3  # standard deviations, between a belief's mean and the tilted one
NARROWEST, WIDEST = 1e-8, 100.0  # a site's variance over its prior's, within which a belief stays proper

Tilted = tuple[Tensor, Tensor, Tensor, GaussianBelief]  # a log integral, a mean, a variance and a belief


class SiteBlocks(Blocks):
    """The refitting of the sites. A subclass supplies the product of its prior with a cavity."""

    believes: ClassVar[Any]  # the class of its beliefs
    refits = 2  # of sites that an earlier sweep has left. The last only makes the belief

    def tilt(self, cavity: Natural, gaussian: GaussianBelief, sites: Natural, beliefs: Known) -> Tilted:
        """The cavity times the prior."""
        raise NotImplementedError

    def prior_variance(self, beliefs: Known) -> Tensor:
        raise NotImplementedError

    def least_precision(self, mean: Tensor, beliefs: Known) -> Tensor:
        """That of the site of a number whose belief is around `mean`."""
        return 1 / (self.prior_variance(beliefs) * WIDEST)

    def message(self, beliefs: Known) -> Message:
        belief = self._last(beliefs)
        return self._as_message(belief.site_precision, belief.site_shift)

    def curvature(self, beliefs: Known) -> Tensor:
        """In a prior's heavy tail, a site has next to none."""
        precision = self._last(beliefs).site_precision.maximum(1 / self.prior_variance(beliefs))
        return self._as_message(precision, precision).precision

    def combine(self, evidence: Message | None, beliefs: Known) -> GaussianBelief:
        """All sites are refitted at once. None gets a negative precision."""
        if evidence is None:
            return self.prior(beliefs)
        belief = self._last(beliefs)
        precision, shift = belief.site_precision, belief.site_shift
        most = 1 / (self.prior_variance(beliefs) * NARROWEST)
        for _ in range(self.refits if belief is beliefs.get(self.name) else MOST_REFITS):
            sites = self._as_message(precision, shift)
            gaussian = GaussianBelief.from_message(evidence + sites, self.shape, self.block_dims)
            cavity = cavity_of(gaussian, precision, shift)
            _, mean, variance, belief = self.tilt(cavity, gaussian, (precision, shift), beliefs)
            moved = (mean - gaussian.mean).square() / gaussian.variance
            new = (1 / variance - cavity[0]).clamp(self.least_precision(mean, beliefs), most)
            if known_true(torch.maximum(moved.sqrt(), (new - precision).abs() * gaussian.variance) < SETTLED):
                break
            precision, shift = new, mean * (new + cavity[0]) - cavity[1]
        return belief

    def divergence(self, beliefs: Known) -> Tensor:
        """As EP estimates it: each site stands for the prior, scaled to give its cavity that integral."""
        belief = self._last(beliefs)
        mean, variance, sites = belief.mean, belief.variance, (belief.site_precision, belief.site_shift)
        log_site = sites[1] * mean - sites[0] * (mean**2 + variance) / 2
        log_gaussian = ((2 * torch.pi * variance).log() + mean**2 / variance) / 2
        log_tilted = self.tilt(cavity_of(belief, *sites), belief, sites, beliefs)[0]
        return -(log_site + log_tilted - log_gaussian).sum() - belief.entropy()

    def steady(self) -> Self:
        steady = copy(self)
        steady.refits = 1
        return steady

    def _last(self, beliefs: Known) -> Any:
        """The latent's belief, or with none of this family yet, its prior."""
        belief = beliefs.get(self.name)
        return belief if isinstance(belief, self.believes) else self.prior(beliefs)

    def _as_message(self, precision: Tensor, shift: Tensor) -> Message:
        return Message(precision.reshape(-1, self.d).diag_embed(), shift.reshape(-1, self.d))


def cavity_of(belief: Belief, precision: Tensor, shift: Tensor) -> Natural:
    """Each number's marginal with its own site divided out, as a precision and a shift."""
    return (1 / belief.variance - precision).clamp(min=0), belief.mean / belief.variance - shift
