"""The prior of a Gaussian latent, and the messages that it sends to the latent and to its parents."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from pyrotensor.latents.base import BlockPrior, take_rows
from pyrotensor.latents.families import Belief, GaussianBelief
from pyrotensor.latents.precision import Precision
from pyrotensor.ops.gaussian import Message, block_diagonal, diagonal_blocks, matvec
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import Node, ancestors, replay, sites_of, unbroadcast, unsupported

# Operations that only move or repeat numbers.
_SELECTIONS = {"sample", "expand", "broadcast_to", "getitem", "index_select", "contiguous", "clone", "to"}
_SELECTIONS |= {"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "repeat"}


def is_gaussian(site: Site) -> bool:
    return isinstance(site.base, torch.distributions.Normal | torch.distributions.MultivariateNormal)


class GaussianPrior(BlockPrior):
    """N(loc, P^-1) on each event of `e` numbers. `loc` is a constant, or part of the latent `parent`."""

    def __init__(self, site: Site, latent: Mapping[str, Site]) -> None:
        super().__init__(site)
        self.e = site.base.event_shape.numel()
        self.events = site.shape[: len(site.shape) - len(site.base.event_shape)]
        self.precision = Precision(site.base)
        if not self.precision.is_conjugate(latent):
            raise unsupported(
                {site.name, *self.precision.parents},
                f"the precision of {site.name!r} is not proportional to a Gamma or Wishart latent "
                "(write Normal(loc, precision.rsqrt()))",
            )
        self.loc = unbroadcast(site.base.loc)
        self.parent: str | None = None
        if isinstance(self.loc, Node):
            self.parent, self.parent_event = self._find_parent(latent)
        self.parents = self.precision.parents | sites_of(self.loc)

    def message(self, beliefs: Mapping[str, Belief]) -> Message:
        """The prior of each block, averaged over the parents."""
        precision = self.precision.mean(beliefs)
        shift = matvec(precision, self._loc(beliefs)).expand(*self.events, self.e)
        parts = precision.expand(*self.events, self.e, self.e).reshape(self.rows, -1, self.e, self.e)
        return Message(block_diagonal(parts), shift.reshape(self.rows, self.d))

    def combine(self, evidence: Message | None, beliefs: Mapping[str, Belief]) -> GaussianBelief:
        message = self.message(beliefs) if evidence is None else self.message(beliefs) + evidence
        return GaussianBelief.from_message(message, self.shape, self.block_dims)

    def divergence(self, beliefs: Mapping[str, Belief]) -> Tensor:
        belief = beliefs[self.name]
        assert isinstance(belief, GaussianBelief)
        return -self.precision.expected_log_density(beliefs, *self.statistics(beliefs)) - belief.entropy()

    def take(self, rows: Tensor) -> Self:
        taken, dims = super().take(rows), len(self.shape)
        taken.events = torch.Size([len(rows), *self.events[1:]])
        taken.loc, taken.precision = take_rows(self.loc, rows, dims), self.precision.take(rows, dims)
        if self.parent is not None:
            taken.parent_event = take_rows(self.parent_event, rows, len(self.events))
        return taken

    def message_to_parent(self, beliefs: Mapping[str, Belief]) -> Message:
        assert self.parent is not None
        parent, e = beliefs[self.parent].block(None, 0), self.e
        rows, d = parent.mean.shape
        precision, means = self.precision.mean(beliefs), beliefs[self.name].mean.reshape(*self.events, e)
        if self._is_shared(precision) and d == e and rows == 1:
            precision = precision.reshape(1, e, e)
            return Message(self.events.numel() * precision, means.reshape(-1, e).sum(0) @ precision)
        shift = matvec(precision, means)
        # Events that share a location are summed first.
        sent, shape = [], self.parent_event.shape
        for part, tail in ((precision.expand(*self.events, e, e), (e, e)), (shift, (e,))):
            summed = part.sum_to_size(*shape, *tail).reshape(-1, *tail)
            sent.append(
                part.new_zeros(rows * d // e, *tail).index_add_(0, self.parent_event.flatten(), summed)
            )
        return Message(block_diagonal(sent[0].reshape(rows, -1, e, e)), sent[1].reshape(rows, d))

    def statistics(self, beliefs: Mapping[str, Belief]) -> tuple[Tensor, Tensor]:
        """The count of events and E[(x - loc)(x - loc)'], each summed to the precision's shape."""
        deviation = beliefs[self.name].mean.reshape(*self.events, self.e) - self._loc(beliefs)
        scatter, precision = self._event_covariances(beliefs[self.name]), self.precision.mean(beliefs)
        above = self._event_covariances(beliefs[self.parent])[self.parent_event] if self.parent else None
        shape, count = precision.shape, self.events.numel() / precision.shape[:-2].numel()
        if self._is_shared(precision):
            flat = deviation.reshape(-1, self.e)
            scatter = scatter.sum(0).addmm_(flat.T, flat).reshape(shape)
            above = above if above is None else count * above.reshape(shape)
        else:
            scatter = scatter.reshape(*self.events, self.e, self.e)
            scatter = torch.addcmul(scatter, deviation[..., :, None], deviation[..., None, :])
        return scatter.new_full(shape[:-2], count), (
            scatter if above is None else scatter + above
        ).sum_to_size(shape)

    def _is_shared(self, precision: Tensor) -> bool:
        """Whether all events have one precision and at most one parent, so that sums can be taken first."""
        return precision.numel() == self.e**2 and (self.parent is None or self.parent_event.numel() == 1)

    def _loc(self, beliefs: Mapping[str, Belief]) -> Tensor:
        return self._by_event(
            replay(self.loc, {self.parent: beliefs[self.parent].mean} if self.parent else {})
        )

    def _by_event(self, loc: Tensor) -> Tensor:
        return loc[..., None] if self.precision.is_scale else loc.expand(*loc.shape[:-1], self.e)

    def _event_covariances(self, belief: Belief) -> Tensor:
        assert isinstance(belief, GaussianBelief)
        return diagonal_blocks(belief.covariance, self.e).reshape(-1, self.e, self.e)

    def _find_parent(self, latent: Mapping[str, Site]) -> tuple[str, Tensor]:
        """The latent that `loc` selects from, and for each event, which of its groups of `e` numbers."""
        parents = sites_of(self.loc)
        parent = latent[min(parents)]
        if (
            len(parents) == 1
            and is_gaussian(parent)
            and all(n.op in _SELECTIONS for n in ancestors(self.loc))
        ):
            numbered = torch.arange(parent.shape.numel(), device=parent.value.device).reshape(parent.shape)
            position = self._by_event(replay(self.loc, {parent.name: numbered.double()})).long()
            event = position[..., 0] // self.e
            aligned = event[..., None] * self.e + torch.arange(self.e, device=event.device)
            if parent.blocks[1] % self.e == 0 and torch.equal(position, aligned):
                return parent.name, event
        raise unsupported(
            {self.name, *parents},
            f"the mean of {self.name!r} is neither a constant nor rows of one Gaussian latent",
        )
