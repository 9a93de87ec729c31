"""A chain in a stream, which filters on from the end of each trajectory."""

from dataclasses import dataclass
from functools import cached_property

import torch

from pyrotensor.distributions.chain import KernelChain, Origin
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.engine.latents.base import Blocks
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.latents.chain import Chain, ChainBelief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace import kalman
from pyrotensor.ops.statespace.knots import Knots, merged


@dataclass(frozen=True, eq=False)
class ChainFilter:
    """Each batch's knots and sites, and the whole state's moments at the `ends` of the trajectories.

    The kernel stays that of `prior`.
    """

    prior: KernelChain
    pieces: tuple[tuple[Knots, Message], ...]
    ends: Origin

    @classmethod
    def of(cls, belief: ChainBelief) -> "ChainFilter":
        chain = belief.distribution()
        return cls(chain.prior, ((belief.knots, belief.sites()),), chain.ends)

    @cached_property
    def belief(self) -> ChainBelief:
        """It smooths the whole past."""
        return ChainBelief.of(smoothed(self.prior, self.pieces))

    def faded(self, share: float) -> "ChainFilter":
        """With all its evidence to the power 1 - `share`. That takes a pass over the past."""
        pieces = tuple((knots, sites * (1 - share)) for knots, sites in self.pieces)
        chain = smoothed(self.prior.faded(share), pieces)
        return ChainFilter(chain.prior, ((chain.prior.knots, chain.sites),), chain.ends)


def smoothed(prior: KernelChain, pieces: tuple[tuple[Knots, Message], ...]) -> SmoothedChain:
    knots, positions = merged(*(knots for knots, _ in pieces))
    sites = Message(*map(torch.cat, zip(*((each.precision, each.shift) for _, each in pieces), strict=True)))
    return SmoothedChain(prior.on(knots), sites.placed(torch.cat(positions), len(knots)))


class Continued(Blocks):
    """The prior of a batch's knots, given its `past`.

    Later times need only the trajectories' ends. An earlier one needs their whole past.
    """

    def __init__(self, prior: Chain, past: ChainFilter) -> None:
        super().__init__(prior.site)
        self.past, self.batch_knots = past, prior.knots
        self.touched = past.ends.knots.shares_trajectory(prior.knots)
        ends = past.ends.take(self.touched)
        self.knots, (first, self.positions) = merged(ends.knots, prior.knots)
        if self.knots.gaps[first].isinf().all():
            nothing = ends.mean.new_zeros(len(self.knots), self.d)
            steps = past.prior.on(self.knots).steps(Message(nothing.diag_embed(), nothing))
            self.steps = steps.started(first, ends.mean, ends.covariance)
        else:
            chain, self.positions = past.belief.distribution().reaching(prior.knots)
            self.knots, self.steps = chain.prior.knots, chain.steps

    def combine(self, evidence: Message | None, beliefs: Known) -> GaussianBelief:
        steps = self._with(evidence)
        result = kalman.rts_smoother(steps, kalman.kalman_filter(steps))
        mean = result.mean[self.positions, : self.d]
        return GaussianBelief(mean.reshape(self.shape), result.covariance[self.positions])

    def after(self, evidence: Message) -> ChainFilter:
        """The filter that has taken in the batch."""
        past, ends = self.past, Origin.at_ends(self.knots, kalman.kalman_filter(self._with(evidence)))
        pieces = (*past.pieces, (self.batch_knots, evidence))
        return ChainFilter(past.prior, pieces, past.ends.take(~self.touched).extended(ends))

    def _with(self, evidence: Message | None) -> kalman.Steps:
        if evidence is None:
            return self.steps
        placed, steps = evidence.placed(self.positions, len(self.knots)), self.steps
        precision, shift = steps.precision + placed.precision, steps.shift + placed.shift[..., None]
        return steps._replace(precision=precision, shift=shift)
