"""A prior that is not Gaussian, as one site of expectation propagation for each number."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import torch
from torch import Tensor

from pyrotensor.latents.base import BlockPrior, take_rows
from pyrotensor.latents.families import Belief, GaussianBelief, SparseBelief
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.gaussian import Message
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import sites_of, unbroadcast, unsupported

STEP = 0.5  # the weight of a new site against the last one
FROM_SCRATCH, GOING_ON = 30, 2  # the most refits of the sites in one update
SETTLED = 1e-3  # standard deviations, between a belief's mean and the tilted one
WIDEST, NARROWEST = 1e2, 1e-8  # a site's variance, as a multiple of the prior's


def is_sparse(site: Site) -> bool:
    return hasattr(site.base, "tilted")


class SparsePrior(BlockPrior):
    """Its distribution has the message rule `tilted(precision, shift)`, as `SpikeAndSlab` does."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        if sites_of(list(vars(site.base).values())):
            raise unsupported(site.name, f"its {type(site.base).__name__} prior depends on another latent")
        self.fn, self.going_on = copy(site.base), GOING_ON
        for key in self.fn.arg_constraints:
            setattr(self.fn, key, unbroadcast(getattr(self.fn, key)).double())

    def message(self, beliefs: Mapping[str, Belief]) -> Message:
        return self._last(beliefs).sites()

    def combine(self, evidence: Message | None, beliefs: Mapping[str, Belief]) -> GaussianBelief:
        """All sites are refitted at once, so they are damped. None gets a negative precision."""
        if evidence is None:
            return self._last({})
        belief = self._last(beliefs)
        precision, shift = belief.site_precision, belief.site_shift
        bounds = [1 / (self.fn.variance * ratio) for ratio in (WIDEST, NARROWEST)]
        for _ in range(self.going_on if belief is beliefs.get(self.name) else FROM_SCRATCH):
            sites = Message(precision.reshape(-1, self.d).diag_embed(), shift.reshape(-1, self.d))
            gaussian = GaussianBelief.from_message(evidence + sites, self.shape, self.block_dims)
            cavity = _cavity(gaussian, precision, shift)
            tilted = self.fn.tilted(*cavity)
            belief = SparseBelief(gaussian.mean, gaussian.covariance, tilted.probability, precision, shift)
            moved = (tilted.mean - belief.mean).square() / belief.variance
            new = (1 / tilted.variance - cavity[0]).clamp(*bounds)
            if known_true(torch.maximum(moved.sqrt(), (new - precision).abs() * belief.variance) < SETTLED):
                break
            shift = shift.lerp(tilted.mean * (new + cavity[0]) - cavity[1], STEP)
            precision = precision.lerp(new, STEP)
        return belief

    def divergence(self, beliefs: Mapping[str, Belief]) -> Tensor:
        """As EP estimates it: each site stands for the prior, scaled to give its cavity that integral."""
        belief = self._last(beliefs)
        mean, variance = belief.mean, belief.variance
        log_site = belief.site_shift * mean - belief.site_precision * (mean**2 + variance) / 2
        log_gaussian = ((2 * torch.pi * variance).log() + mean**2 / variance) / 2
        log_tilted = self.fn.tilted(*_cavity(belief, belief.site_precision, belief.site_shift)).log_evidence
        return -(log_site + log_tilted - log_gaussian).sum() - belief.entropy()

    def steady(self) -> Self:
        steady = copy(self)
        steady.going_on = 1
        return steady

    def take(self, rows: Tensor) -> Self:
        taken = super().take(rows)
        taken.fn = copy(self.fn)
        for key in self.fn.arg_constraints:
            setattr(taken.fn, key, take_rows(getattr(self.fn, key), rows, len(self.shape)))
        return taken

    def _last(self, beliefs: Mapping[str, Belief]) -> SparseBelief:
        """The latent's belief, or with none yet, the Gaussian with the prior's moments."""
        if isinstance(belief := beliefs.get(self.name), SparseBelief):
            return belief
        nothing = self.fn.mean.new_zeros(())
        _, mean, variance, probability = (x.expand(self.shape) for x in self.fn.tilted(nothing, nothing))
        batch = self.shape[: len(self.shape) - self.block_dims]
        covariance = variance.reshape(*batch, self.d).diag_embed()
        return SparseBelief(mean, covariance, probability, 1 / variance, mean / variance)


def _cavity(belief: GaussianBelief, precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Each number's marginal with its own site divided out, as a precision and a shift."""
    return (1 / belief.variance - precision).clamp(min=0), belief.mean / belief.variance - shift
