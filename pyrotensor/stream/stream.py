"""What a stream remembers: never its entries, only the product of their messages to each latent."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import add, itemgetter, sub
from typing import cast

import numpy as np
import torch

from pyrotensor.graph.graph import Graph
from pyrotensor.heuristics.stream_start import with_start
from pyrotensor.latents.base import BlockPrior
from pyrotensor.latents.families import (
    Belief,
    ChainBelief,
    PrecisionBelief,
    map_tensors,
    other_shape,
    stacked,
)
from pyrotensor.ops.gaussian import Message, divide
from pyrotensor.ops.row_evidence import Ledger, Page
from pyrotensor.stream.batch import Batch, Narrowed
from pyrotensor.stream.chain_filter import Track
from pyrotensor.tracing.record import unsupported

SAMPLE = 4096  # rows of a table from which its prior is learned
ROUNDS = 2  # of updating those rows and then their prior


@dataclass(eq=False)
class Stream:
    """A row's belief is its prior as it now stands, times its row of `ledgers`, so a batch touches no other.

    `beliefs` has all latents but the tables and the chains, which are in `tracks`. `noise` is the part of a
    noise precision's belief that came from the entries. Evidence fades as the `clock` runs. The priors are
    next learned when `entries` reaches `due`.
    """

    seed: int = 0
    entries: int = 0
    batches: int = 0
    due: int = 0
    clock: float = 0.0
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    beliefs: dict[str, Belief] = field(default_factory=dict)
    noise: dict[str, Belief] = field(default_factory=dict)
    tracks: dict[str, Track] = field(default_factory=dict)
    _atomic: bool = False

    def generator(self) -> torch.Generator:
        """Random numbers that depend on nothing but the seed and the batch's number."""
        (seed,) = np.random.SeedSequence([self.seed, self.batches]).generate_state(1)
        return torch.Generator().manual_seed(int(seed))

    def copy(self) -> "Stream":
        ledgers = {name: Ledger(Page(*map(torch.clone, own.page))) for name, own in self.ledgers.items()}
        return replace(
            self,
            ledgers=ledgers,
            beliefs=dict(self.beliefs),
            noise=dict(self.noise),
            tracks=dict(self.tracks),
        )

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo all changes if anything is raised."""
        if self._atomic:
            yield
            return
        before = {key: dict(value) if isinstance(value, dict) else value for key, value in vars(self).items()}
        self._atomic = True
        try:
            yield
        except BaseException:
            vars(self).update(before)
            for ledger in self.ledgers.values():
                ledger.go_back()
            raise
        self._atomic = False
        for ledger in self.ledgers.values():
            ledger.mark()

    def adopt(self, graph: Graph, batch: Batch, beliefs: Mapping[str, Belief]) -> None:
        """Go on from another method's beliefs, by dividing the priors out of them."""
        self.tracks = {name: Track.of(own) for name, own in beliefs.items() if isinstance(own, ChainBelief)}
        held = {
            name: own for name, own in beliefs.items() if name in graph.latent and name not in self.tracks
        }
        rows = {n: torch.arange(len(held[n].mean)).to(batch.rows[n]) for n in batch.rows if n in held}
        self.beliefs = {name: belief for name, belief in held.items() if name not in rows}
        for name, belief in held.items():
            _check_growth(name, graph.latent[name].shape, belief.mean.shape)
        self.grow(graph, batch)
        before, beliefs = Narrowed(graph, rows), held | self.beliefs
        for name in held.keys() & graph.operands:
            block = beliefs[name].block(None, 0)
            assert block.covariance is not None
            evidence = divide(block.mean, block.covariance, before.blocks[name].message(beliefs))
            self.ledgers[name] = Ledger(Page.of(evidence, 0.0))
        for name in batch.noise:
            before.update_precision(name, beliefs, {})
            self.noise[name] = map_tensors(
                lambda a, b: (a - b).clamp(min=0), self.beliefs[name], beliefs[name]
            )

    def grow(self, graph: Graph, batch: Batch) -> None:
        """Make room for the latents, and the rows of latents, that are new in this run of the model."""
        like = graph.observed[0].noise.y
        for name, site in graph.latent.items():
            if name in graph.chains:
                if name not in self.tracks:
                    reason = (
                        "a stream can only go on with a chain in time that was fitted before, as update does"
                    )
                    raise unsupported(name, reason, "adf")
                continue
            if name in graph.operands:
                rows, d = site.blocks
                ledger = self.ledgers.setdefault(name, Ledger(Page.blank(0, d, like)))
                _check_growth(name, torch.Size([rows, d]), ledger.page.shift.shape)
                ledger.resize(rows)
            if name in batch.rows or (name in self.ledgers and name not in graph.operands):
                continue
            if name not in self.beliefs:
                self.beliefs[name] = graph.prior(name, self.beliefs)
            elif (held := self.beliefs[name].mean.shape) != site.shape:
                if name in graph.operands:
                    raise other_shape(name, site.shape, held)
                _check_growth(name, site.shape, held)
                new = map_tensors(itemgetter(slice(held[0], None)), graph.prior(name, self.beliefs))
                self.beliefs[name] = stacked(self.beliefs[name], new)
                if name in self.noise:
                    self.noise[name] = stacked(self.noise[name], map_tensors(torch.zeros_like, new))
        for name in batch.noise:
            self.noise.setdefault(name, map_tensors(torch.zeros_like, graph.precisions[name]))

    def forget(self, share: float) -> None:
        self.clock -= math.log1p(-share)
        self.forget_noise(share)

    def forget_noise(self, share: float) -> None:
        for name, evidence in self.noise.items():
            lost = map_tensors(lambda part: share * part, evidence)
            self.beliefs[name] = map_tensors(sub, self.beliefs[name], lost)
            self.noise[name] = map_tensors(sub, evidence, lost)

    def learn_priors(self, graph: Graph, generator: torch.Generator) -> None:
        """Update the priors' parents from a sample of the rows seen. It is rare enough to cost little."""
        children = [name for name in self.ledgers if name in graph.operands and graph.blocks[name].parents]
        rows = {}
        for name in (name for name in children if name not in self.beliefs):
            rows[name] = self.ledgers[name].page.written.isfinite().nonzero()[:, 0]
            prior, seen = graph.blocks[name], len(rows[name])
            if seen > SAMPLE and all(graph.latent[p].shape[:1] != prior.shape[:1] for p in prior.parents):
                drawn = torch.randint(seen, (SAMPLE,), generator=generator, device="cpu").unique()
                rows[name] = rows[name][drawn.to(rows[name])]
        sample, beliefs = Narrowed(graph, rows), dict(self.beliefs)
        for name in children:
            page = self.ledgers[name].page
            sample.past[name] = (page.take(rows[name]) if name in rows else page).at(self.clock)
        for name in self.noise.keys() & graph.precisions:
            sample.precisions[name] = map_tensors(
                add, graph.precisions[name], cast(PrecisionBelief, self.noise[name])
            )
        # Without their starts, which would push a learned mean a step further in every round.
        for _ in range(ROUNDS):
            for name in children:
                beliefs[name] = sample.combine(name, beliefs, [])
            sample.update_parents(beliefs, {}, _with_ancestors(graph, children))
        self.beliefs |= {name: beliefs[name] for name in self.beliefs if name not in children}
        self.due = self.entries + max([*map(len, rows.values()), self.entries // 64])

    def past(self, prior: BlockPrior, page: Page) -> Message:
        """All that stands beside `prior` for the rows of `page`: their entries so far, and their start."""
        evidence = page.at(self.clock)
        return with_start(evidence, page.start, prior, self.beliefs) if page.start.any() else evidence

    def settle(self, priors: Mapping[str, BlockPrior]) -> dict[str, Belief]:
        """Every latent's belief, at a cost that follows the tables' rows."""
        tables = {
            name: prior.combine(self.past(prior, self.ledgers[name].page), self.beliefs)
            for name, prior in priors.items()
            if name not in self.beliefs and name not in self.tracks
        }
        return self.beliefs | tables | {name: track.belief for name, track in self.tracks.items()}


def _with_ancestors(graph: Graph, names: list[str]) -> list[str]:
    above = sorted({p for name in names for p in graph.blocks[name].parents if p in graph.blocks})
    return names + _with_ancestors(graph, above) if above else names


def _check_growth(name: str, shape: torch.Size, held: torch.Size) -> None:
    if shape[1:] != held[1:] or shape[:1] < held[:1]:
        raise other_shape(name, shape, held)
