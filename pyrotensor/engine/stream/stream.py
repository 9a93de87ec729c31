"""What a stream remembers: never its entries, only the product of their messages to each latent."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import add, sub

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.latents.base import Blocks, Natural, Shared
from pyrotensor.engine.latents.belief import Belief, Known, other_shape
from pyrotensor.engine.starts.streaming import with_start
from pyrotensor.engine.stream.batch import Batch, SomeRows
from pyrotensor.engine.stream.chain_filter import ChainFilter
from pyrotensor.ops.gaussian import Message, divide
from pyrotensor.ops.row_evidence import Page, RowEvidence


@dataclass(eq=False)
class Stream:
    """A row's belief is its prior as it now stands, times its row of `evidence`, so a batch touches no other.

    `beliefs` has all latents but the tables and the chains, which are in `filters`. `noise` is the part of a
    likelihood's parameters that came from the entries. Evidence fades as the `clock` runs. The priors are
    next learned when `entries` reaches `due`. A stream may start near a `guess`.
    """

    seed: int = 0
    entries: int = 0
    batches: int = 0
    due: int = 0
    clock: float = 0.0
    evidence: dict[str, RowEvidence] = field(default_factory=dict)
    beliefs: dict[str, Belief] = field(default_factory=dict)
    noise: dict[str, Natural] = field(default_factory=dict)
    filters: dict[str, ChainFilter] = field(default_factory=dict)
    guess: Known = field(default_factory=dict)
    expected: int = 0  # entries in all, where that is known
    _atomic: bool = False

    @property
    def is_new(self) -> bool:
        return not (self.beliefs or self.evidence or self.filters)

    def generator(self) -> torch.Generator:
        """Random numbers that depend on nothing but the seed and the batch's number."""
        (seed,) = np.random.SeedSequence([self.seed, self.batches]).generate_state(1)
        return torch.Generator().manual_seed(int(seed))

    def anew(self) -> "Stream":
        """This stream as it was before its first batch."""
        return Stream(self.seed, guess=self.guess, expected=self.expected)

    def copy(self) -> "Stream":
        evidence = {name: RowEvidence(Page(*map(torch.clone, x.page))) for name, x in self.evidence.items()}
        beliefs, noise, filters = dict(self.beliefs), dict(self.noise), dict(self.filters)
        return replace(self, evidence=evidence, beliefs=beliefs, noise=noise, filters=filters)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo all changes if anything is raised."""
        if self._atomic:
            yield
            return
        counts = self.entries, self.batches, self.due, self.clock
        held = dict(self.evidence), dict(self.beliefs), dict(self.noise), dict(self.filters)
        self._atomic = True
        try:
            yield
        except BaseException:
            self.entries, self.batches, self.due, self.clock = counts
            self.evidence, self.beliefs, self.noise, self.filters = held
            for evidence in self.evidence.values():
                evidence.go_back()
            raise
        finally:
            self._atomic = False
        for evidence in self.evidence.values():
            evidence.mark()

    def adopt(self, graph: Graph, batch: Batch, beliefs: Known) -> None:
        """Go on from another method's beliefs, by dividing the priors out of them."""
        chains = {name: chain for name, chain in graph.chains.items() if name in beliefs}
        self.filters = {name: ChainFilter.of(chain.belief(beliefs)) for name, chain in chains.items()}
        held = {name: beliefs[name] for name in graph.sites if name in beliefs and name not in self.filters}
        rows = {n: torch.arange(len(held[n].mean)).to(batch.rows[n]) for n in batch.rows if n in held}
        for name, belief in held.items():
            _check_growth(name, graph.sites[name].shape, belief.mean.shape)
        self.beliefs = {name: belief for name, belief in held.items() if name not in rows}
        self.grow(graph, batch)
        before, beliefs = SomeRows(graph, rows), held | self.beliefs
        for name in (name for name in graph.operands if name in held):
            beliefs[name] = before.blocks[name].matching(beliefs[name], beliefs)
            belief, prior = before.blocks[name].belief(beliefs), before.blocks[name].message(beliefs)
            evidence = divide(belief.block().mean, belief.covariance.reshape(prior.precision.shape), prior)
            self.evidence[name] = RowEvidence(Page.of(evidence, 0.0))
        for name in batch.parents:
            latent = graph.shared[name]
            beliefs[name] = self.beliefs[name] = latent.matching(beliefs[name], beliefs)
            self.noise[name] = gained(latent, beliefs[name], before.updated(name, beliefs, {}))

    def grow(self, graph: Graph, batch: Batch) -> None:
        """Make room for the latents, and the rows of latents, that are new in this run of the model."""
        for name, latent in graph.latents.items():
            if name in self.filters:
                continue
            if name in graph.operands:
                rows, d = latent.site.blocks
                blank = RowEvidence(Page.blank(0, d, graph.links[0].likelihood.y))
                evidence = self.evidence.setdefault(name, blank)
                _check_growth(name, torch.Size([rows, d]), evidence.page.shift.shape)
                evidence.resize(rows)
            if name in batch.rows or (name in self.evidence and name not in graph.operands):
                continue
            if name not in self.beliefs:
                self.beliefs[name] = graph.prior(name, self.beliefs)
            elif (held := self.beliefs[name].mean.shape) != latent.shape:
                if name in graph.operands:
                    raise other_shape(name, latent.shape, held)
                _check_growth(name, latent.shape, held)
                new = graph.prior(name, self.beliefs).take(slice(held[0], None))
                self.beliefs[name] = latent.matching(self.beliefs[name], self.beliefs).extended(new)
                if name in self.noise:
                    nothing = gained(graph.shared[name], new, new)
                    self.noise[name] = _each(lambda *parts: torch.cat(parts), self.noise[name], nothing)
        for name in (name for name in batch.parents if name not in self.noise):
            self.noise[name] = gained(graph.shared[name], self.beliefs[name], self.beliefs[name])

    def forget(self, graph: Graph, share: float) -> None:
        self.clock -= math.log1p(-share)
        self.forget_noise(graph, share)
        self.filters |= {name: chain.faded(share) for name, chain in self.filters.items() if share}

    def forget_noise(self, graph: Graph, share: float) -> None:
        for name in self.noise.keys() & graph.shared:
            latent, lost = graph.shared[name], _each(lambda part: share * part, self.noise[name])
            self.beliefs[name] = latent.from_natural(_each(sub, latent.natural(self.beliefs[name]), lost))
            self.noise[name] = _each(sub, self.noise[name], lost)

    def learn_noise(self, latent: Shared, belief: Belief) -> None:
        """`belief` is a likelihood's parameter after a batch."""
        name = latent.name
        self.noise[name] = _each(add, self.noise[name], gained(latent, belief, self.beliefs[name]))
        self.beliefs[name] = belief

    def learn_priors(self, graph: Graph) -> None:
        """Update the priors' parents from the rows seen. It is next due after as many entries as rows."""
        children = [name for name in self.evidence if name in graph.operands and graph.blocks[name].parents]
        rows = {
            name: graph.blocks[name].tied_to(self.evidence[name].page.written.isfinite().nonzero()[:, 0])
            for name in children
            if name not in self.beliefs
        }
        seen, beliefs = SomeRows(graph, rows), dict(self.beliefs)
        for name in children:
            page = self.evidence[name].page
            seen.past[name] = (page.take(rows[name]) if name in rows else page).at(self.clock)
        for name in self.noise.keys() & graph.shared:
            latent = graph.shared[name]
            natural = _each(add, latent.natural(latent.prior(beliefs)), self.noise[name])
            seen.shared[name] = latent.given(latent.from_natural(natural))
        for name in children:  # without their starts, which would push a learned mean further every time
            beliefs |= seen.regressed(name, beliefs, [])
            beliefs[name] = seen.combine(name, beliefs, [])
        seen.update_priors(beliefs, _with_ancestors(graph, children))
        self.beliefs |= {name: beliefs[name] for name in self.beliefs if name not in children}
        self.due = self.entries + max(map(len, rows.values()), default=0)

    def past(self, prior: Blocks, page: Page) -> Message:
        """All that stands beside `prior` for the rows of `page`: their entries so far, and their start."""
        evidence = page.at(self.clock)
        return with_start(evidence, page.start, prior, self.beliefs) if page.start.any() else evidence

    def settle(self, priors: Mapping[str, Blocks]) -> dict[str, Belief]:
        """Every latent's belief, at a cost that follows the tables' rows."""
        tables = {
            name: prior.combine(self.past(prior, self.evidence[name].page), self.beliefs)
            for name, prior in priors.items()
            if name not in self.beliefs and name not in self.filters
        }
        return self.beliefs | tables | {name: chain.belief for name, chain in self.filters.items()}


def gained(latent: Shared, belief: Belief, before: Belief) -> Natural:
    return _each(sub, latent.natural(belief), latent.natural(before))


def _each(function: Callable[..., Tensor], *naturals: Natural) -> Natural:
    first, second = map(function, *naturals)
    return first, second


def _with_ancestors(graph: Graph, names: list[str]) -> list[str]:
    above = sorted({p for name in names for p in graph.latents[name].parents})
    return names + _with_ancestors(graph, above) if above else names


def _check_growth(name: str, shape: torch.Size, held: torch.Size) -> None:
    if shape[1:] != held[1:] or shape[:1] < held[:1]:
        raise other_shape(name, shape, held)
