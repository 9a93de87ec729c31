"""Rows under a Gaussian prior, and the messages that they send to its parents."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Dependence
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief, RealBlocks
from pyrotensor.engine.latents.gaussian_precision import GaussianPrecision, take_rows
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import ancestors, replay, sites_of, unbroadcast
from pyrotensor.ops.gaussian import Message, block_diagonal, diagonal_blocks, log_det, matvec
from pyrotensor.ops.metropolis import draw_rows
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries

# Operations that only move or repeat numbers.
_SELECTIONS = {"sample", "expand", "broadcast_to", "getitem", "index_select", "contiguous", "clone", "to"}
_SELECTIONS |= {"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "repeat"}


def is_gaussian(site: Site) -> bool:
    return isinstance(site.base, torch.distributions.Normal | torch.distributions.MultivariateNormal)


class GaussianBlocks(RealBlocks):
    """N(loc, P^-1) on each event of `e` numbers.

    Where `loc` is rows of a Gaussian latent, that is the `centre`, which gets a Gaussian message.
    """

    lacks: Mapping[str, str] = {}
    is_gaussian = True

    def __init__(self, site: Site, sites: Mapping[str, Site]) -> None:
        super().__init__(site)
        self.e = site.base.event_shape.numel()
        self.events = site.shape[: len(site.shape) - len(site.base.event_shape)]
        self.precision = GaussianPrecision(site.base, sites)
        self.loc = unbroadcast(site.base.loc if site.regression is None else site.regression.args[0])
        self.centre = ""
        if len(above := sites_of(self.loc)) == 1 and not above & self.precision.parents:
            self._find_centre(sites[min(above)])

    def message(self, beliefs: Known) -> Message:
        """The prior of each block, averaged over the parents."""
        precision = self.precision.mean(beliefs)
        shift = matvec(precision, self._loc(beliefs) + self._explained(beliefs)).expand(*self.events, self.e)
        parts = precision.expand(*self.events, self.e, self.e).reshape(self.rows, -1, self.e, self.e)
        return Message(block_diagonal(parts), shift.reshape(self.rows, self.d))

    def combine(self, evidence: Message | None, beliefs: Known) -> GaussianBelief:
        prior = self.message(beliefs)
        return GaussianBelief.from_message(evidence or prior, self.shape, self.block_dims, evidence and prior)

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        prior = self.message(beliefs)
        if entries:
            rows = beliefs[self.name].mean.reshape(-1, self.d)
            rows = draw_rows(rows, prior + evidence if evidence else prior, entries, random)
        else:
            rows = (evidence or prior).draw(random.normal(prior.shift), evidence and prior)
        return beliefs[self.name].drawn(rows.reshape(self.shape))

    def divergence(self, beliefs: Known) -> Tensor:
        entropy = self.belief(beliefs).entropy()
        return -self.precision.expected_log_density(beliefs, *self._statistics(beliefs)) - entropy

    def is_conjugate_to(self, parent: str) -> bool:
        is_a_mean = parent in (self.centre, self.regressor)
        return is_a_mean or (parent not in sites_of(self.loc) and self.precision.is_conjugate)

    def message_to(self, parent: str, beliefs: Known) -> Any:
        if parent == self.centre:
            return self._message_to_centre(beliefs)
        if parent == self.regressor or not self.is_conjugate_to(parent):
            return None
        return self.precision.message_to(parent, beliefs, *self._statistics(beliefs))

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        mean, values = self._means(beliefs), typical_values(beliefs, self.parents)
        covariance = self._event_covariances(beliefs[self.name]).reshape(*self.events, self.e, self.e)
        if self.centre and self.centre != parent:
            covariance = covariance + self._event_covariances(beliefs[self.centre])[self.centre_event]

        def terms(value: Tensor) -> Iterator[Tensor]:
            precision = self.precision.at(values | {parent: value})
            deviation = mean - self._by_event(replay(self.loc, values | {parent: value}))
            scatter = covariance + deviation[..., :, None] * deviation[..., None, :]
            yield (log_det(precision) - (precision * scatter).sum((-1, -2))) / 2

        return Dependence(terms)

    def take(self, rows: Tensor) -> Self:
        taken, dims = super().take(rows), len(self.shape)
        taken.events = torch.Size([len(rows), *self.events[1:]])
        taken.loc, taken.precision = take_rows(self.loc, rows, dims), self.precision.take(rows, dims)
        if self.centre:
            taken.centre_event = take_rows(self.centre_event, rows, len(self.events))
        return taken

    def _message_to_centre(self, beliefs: Known) -> Message:
        parent, e = beliefs[self.centre].block(None, 0), self.e
        rows, d = parent.mean.shape
        precision, means = self.precision.mean(beliefs), self._means(beliefs)
        if self._is_shared(precision) and d == e and rows == 1:
            precision = precision.reshape(1, e, e)
            return Message(self.events.numel() * precision, means.reshape(-1, e).sum(0) @ precision)
        shift = matvec(precision, means)
        # Events that share a location are summed first.
        sent, shape = [], self.centre_event.shape
        for part, tail in ((precision.expand(*self.events, e, e), (e, e)), (shift, (e,))):
            summed = part.sum_to_size(*shape, *tail).reshape(-1, *tail)
            total = part.new_zeros(rows * d // e, *tail)
            sent.append(total.index_add_(0, self.centre_event.flatten(), summed))
        return Message(block_diagonal(sent[0].reshape(rows, -1, e, e)), sent[1].reshape(rows, d))

    def _statistics(self, beliefs: Known) -> tuple[Tensor, Tensor]:
        """The count of events and E[(x - loc)(x - loc)'], each summed to the precision's shape."""
        deviation = self._means(beliefs) - self._loc(beliefs)
        scatter, precision = self._event_covariances(beliefs[self.name]), self.precision.mean(beliefs)
        above = self._event_covariances(beliefs[self.centre])[self.centre_event] if self.centre else None
        shape, count = precision.shape, self.events.numel() / precision.shape[:-2].numel()
        if self._is_shared(precision):
            flat = deviation.reshape(-1, self.e)
            scatter = scatter.sum(0).addmm_(flat.T, flat).reshape(shape)
            above = above if above is None else count * above.reshape(shape)
        else:
            scatter = scatter.reshape(*self.events, self.e, self.e)
            scatter = torch.addcmul(scatter, deviation[..., :, None], deviation[..., None, :])
        scatter = scatter if above is None else scatter + above
        return scatter.new_full(shape[:-2], count), scatter.sum_to_size(shape)

    def _is_shared(self, precision: Tensor) -> bool:
        """Whether all events have one precision and at most one parent, so that sums can be taken first."""
        return precision.numel() == self.e**2 and (not self.centre or self.centre_event.numel() == 1)

    def _explained(self, beliefs: Known) -> Tensor | float:
        """What a regression adds to `loc`."""
        return 0.0

    def _means(self, beliefs: Known) -> Tensor:
        return beliefs[self.name].mean.reshape(*self.events, self.e) - self._explained(beliefs)

    def _loc(self, beliefs: Known) -> Tensor:
        return self._by_event(replay(self.loc, typical_values(beliefs, sites_of(self.loc))))

    def _by_event(self, loc: Tensor) -> Tensor:
        return loc[..., None] if self.precision.is_scale else loc.expand(*loc.shape[:-1], self.e)

    def _event_covariances(self, belief: Belief) -> Tensor:
        return self._by_events(cast(GaussianBelief, belief).covariance)

    def _by_events(self, covariance: Tensor) -> Tensor:
        return diagonal_blocks(covariance, self.e).reshape(-1, self.e, self.e)

    def _find_centre(self, parent: Site) -> None:
        """Whether `loc` selects from `parent`, and for each event, which of its groups of `e` numbers."""
        if not is_gaussian(parent) or any(node.op not in _SELECTIONS for node in ancestors(self.loc)):
            return
        numbered = torch.arange(parent.shape.numel(), device=parent.value.device).reshape(parent.shape)
        position = self._by_event(replay(self.loc, {parent.name: numbered.double()})).long()
        event = position[..., 0] // self.e
        aligned = event[..., None] * self.e + torch.arange(self.e, device=event.device)
        if parent.blocks[1] % self.e == 0 and torch.equal(position, aligned):
            self.centre, self.centre_event = parent.name, event
