"""Learning new labels, with all else frozen."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.time.timing import coordinates_of
from pyrotensor.data.zeros import spelled_out
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.graph import support
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.chain import ChainBelief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.chain_filter import ChainFilter, smoothed
from pyrotensor.engine.stream.stream import gained
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.errors import UnsupportedError
from pyrotensor.models.pooling import pooled_later
from pyrotensor.models.rows import relabel
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.row_evidence import Page
from pyrotensor.ops.statespace.knots import merged
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.new_rows import Extended

SWEEPS = 100  # at most
TOLERANCE, DRAW_TOLERANCE = 1e-6, 1e-2  # nats an entry


class _Frozen(Batch):
    """A batch in which only the rows marked in `free` move. `moved` has each block's whole last update."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.free, self.moved = dict[str, Tensor](), dict[str, Belief]()

    def combine(self, name: str, beliefs: Known, messages: list[Message]) -> Belief:
        new = self.moved[name] = super().combine(name, beliefs, messages)
        old = beliefs[name]
        if new.over_time:
            old = GaussianBelief.like(old, self.blocks[name].block_dims)
        return self._thawed(name, old, new)

    def updated(self, name: str, beliefs: Known, moments: Mapping[Link, Any]) -> Belief:
        return self._thawed(name, beliefs[name], super().updated(name, beliefs, moments))

    def _thawed(self, name: str, old: Belief, new: Belief) -> Belief:
        return old.map(lambda a, b: a.index_put((self.free[name],), b[self.free[name]]), new)


def fold_in(fitted: Fitted, rows: Observations) -> Fitted:
    """A copy that has learned the labels with no entry so far, by sweeps of `cmm` over `rows`."""
    data = given = relabel(rows, fitted.labels)._to(fitted.device)
    if fitted.units.zeros:
        used = {mode: index.unique() for mode, index in data.index.items()}
        new = {mode: labels[_is_new(fitted, mode, labels)] for mode, labels in used.items()}
        data = spelled_out(data, new, fitted.units.zeros)
    units = fitted.units_with(data)
    data = pooled_later(fitted.model, Entries.of(data, units, fitted.clock))
    fitted = fitted.copy()
    fitted.require_finished()
    with Isolated(0, fitted.device), torch.no_grad():
        reader = read_model(fitted.model.model, data)
        beliefs = Extended(reader, fitted.beliefs).beliefs
        try:
            graph = Graph(reader, IndexCache())
            batch = _Frozen(graph)
        except UnsupportedError as error:
            raise support.explained(error, "adf", reader) from None
        beliefs |= {name: graph.blocks[name].matching(beliefs[name], beliefs) for name in batch.rows}
        batch.free = {name: free for name, free in _free(batch, fitted, given).items() if free.any()}
        batch.operands = [name for name in batch.operands if name in batch.free]
        batch.parents = [name for name in batch.parents if name in batch.free]
        learned = _sweeps(batch, beliefs)
        beliefs |= {name: old for name, old in fitted.beliefs.items() if old.over_time}  # at their own times
        for name in batch.free:
            beliefs[name] = _kept(name, batch, learned[name], beliefs[name], fitted)
        sampled = fitted.sampled and _redrawn(_with_new_rows(fitted.sampled, batch, beliefs), batch, beliefs)
    fitted.mark_seen(given)
    grown = replace(fitted.grown(Entries.of(given, units)), seen=fitted.seen, labels=dict(data.labels))
    return replace(grown, beliefs=beliefs, sampled=sampled, first_rows=None, lost=None)


def _is_new(fitted: Fitted, mode: Hashable, labels: Tensor) -> Tensor:
    empty = fitted.empty[mode].nonzero()[:, 0].to(labels)
    return torch.isin(labels, empty) | (labels >= len(fitted.labels[mode]))


def _free(batch: Batch, fitted: Fitted, data: Observations) -> dict[str, Tensor]:
    """For each site with rows or knots, which of the batch's belong to a new label."""
    free = {}
    for name, site in batch.sites.items():
        modes = fitted.modes_of(name)
        if name in batch.chains and batch.chains[name].of_labels:
            (mode,), (knots, rows, _) = modes, coordinates_of(data, modes[0])
            labels = rows.new_empty(len(knots)).index_copy_(0, rows, data.index[mode])[:, None]
        elif name in batch.chains:
            labels = batch.chains[name].knots.labels
        elif name in batch.rows or (modes and not site.is_point):  # a new label keeps the shared kernel
            labels = batch.rows.get(name, torch.arange(site.shape[0], device=fitted.device))[:, None]
        else:
            continue
        free[name] = (labels >= len(fitted.beliefs[name].mean)).any(1) & (name in batch.rows)
        for column, mode in zip(labels.T, modes, strict=False):
            free[name] |= _is_new(fitted, mode, column) & torch.isin(column, data.index[mode])
    return free


def _kept(name: str, batch: _Frozen, learned: Belief, before: Belief, fitted: Fitted) -> Belief:
    """A site's whole belief after the batch, which also goes into the fit's stream."""
    free, stream, old = batch.free[name], fitted.stream, fitted.beliefs[name]
    if isinstance(old, ChainBelief):
        piece = batch.chains[name].knots[free], batch.evidence[name].take(free)
        whole = ChainBelief.of(smoothed(old.distribution().prior, ((old.knots, old.sites()), piece)))
        if batch.chains[name].of_labels:  # a new label would move its neighbours
            frozen = ~torch.isin(*merged(whole.knots, piece[0])[1])
            held = old.on(whole.knots[frozen])
            mean = whole.mean.index_put((frozen,), held.mean)
            covariance = whole.covariance.index_put((frozen,), held.covariance)
            whole = replace(whole, mean=mean, covariance=covariance)
        if stream is not None:
            stream.filters[name] = ChainFilter.of(whole)
        return whole
    if name in batch.parents:
        if stream is not None:
            latent = batch.shared[name]
            stream.beliefs[name] = learned
            stream.noise[name] = gained(latent, learned, latent.prior(fitted.beliefs))
        return learned
    rows = batch.rows[name][free]
    if stream is not None:
        stream.evidence[name].resize(len(before.mean))
        stream.evidence[name].write(rows, Page.of(batch.evidence[name].take(free), stream.clock))
        stream.evidence[name].mark()
    return before.map(lambda a, b: a.index_put((rows,), b[free]), learned)


def _with_new_rows(sampled: Sampled, batch: _Frozen, beliefs: Known) -> Sampled:
    """With a row for each new label in the summary, and in each draw."""
    draws, summary = {}, dict(sampled.summary)
    for name, stored in sampled.draws.items():
        whole, draws[name] = beliefs[name], stored.flatten(0, 1)
        if isinstance(whole, ChainBelief):
            draws[name] = _with_new_knots(cast(ChainBelief, summary[name]), whole, draws[name])
            summary[name] = summary[name] if draws[name].shape[1] == stored.shape[2] else whole
        elif name in batch.free or whole.mean.shape != stored.shape[2:]:
            rows = torch.arange(len(whole.mean), device=stored.device)
            changed = rows >= stored.shape[2]
            if name in batch.free:
                changed[batch.rows.get(name, rows)[batch.free[name]]] = True
            draws[name] = draws[name][:, rows.clamp(max=stored.shape[2] - 1)]
            source = torch.where(changed, stored.shape[2] + rows, rows)
            summary[name] = summary[name].extended(whole).take(source)
            if changed.any():
                new = whole.take(changed).distribution().sample((len(draws[name]),))
                draws[name][:, changed] = new.float()
    return replace(sampled.holding(draws), summary=summary)


def _with_new_knots(before: ChainBelief, whole: ChainBelief, draws: Tensor) -> Tensor:
    grown = whole.mean.to(draws).repeat(len(draws), *[1] * whole.mean.dim())
    return grown.index_copy_(1, merged(before.knots, whole.knots)[1][0], draws)


def _redrawn(sampled: Sampled, batch: _Frozen, beliefs: Known) -> Sampled:
    """Each draw has a basis of its own, so the new rows are learned and drawn under each, in place."""
    draws = sampled.flat()
    here = {name: beliefs[name].draws_at(batch.sites[name], table, True) for name, table in draws.items()}
    rows, local = dict(batch.rows), {name: beliefs[name].at(batch.sites[name]) for name in draws}
    for name, chain in batch.chains.items():
        if name in batch.free:
            knots, free = cast(ChainBelief, beliefs[name]).knots, batch.free[name]
            rows[name] = free.long().masked_scatter(free, merged(knots, chain.knots[free])[1][1])
    for k in range(sampled.shape.numel()) if batch.operands else ():
        drawn = {name: local[name].drawn(table[k].double()) for name, table in here.items()}
        _sweeps(batch, drawn, DRAW_TOLERANCE)
        for name in batch.operands:
            free = batch.free[name]
            draws[name][k, rows[name][free]] = batch.moved[name].distribution().sample()[free].float()
    return sampled.holding(draws)


def _sweeps(batch: _Frozen, known: Known, tolerance: float = TOLERANCE) -> dict[str, Belief]:
    """The beliefs of the batch's rows."""
    beliefs = dict(known) | {name: known[name].take(rows) for name, rows in batch.rows.items()}
    rule, score = ConditionalMoments(), -math.inf
    for _ in range(SWEEPS):
        last, score = score, rule.sweep(batch, beliefs)
        if abs(score - last) < tolerance * batch.entries:
            break
    return beliefs
