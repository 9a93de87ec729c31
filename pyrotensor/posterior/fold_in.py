"""Learning new labels, with all else frozen."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter, sub
from typing import cast

import torch
from torch import Tensor

from pyrotensor.beliefs import Sampled, State
from pyrotensor.data import Observations
from pyrotensor.graph.graph import Graph, Moments
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.latents.families import (
    AnyBelief,
    Belief,
    ChainBelief,
    GaussianBelief,
    drawn,
    map_tensors,
    stacked,
)
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.row_evidence import Page
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.query import extended, new_rows
from pyrotensor.posterior.rows import relabel
from pyrotensor.stream.batch import Batch
from pyrotensor.stream.chain_filter import Track, smoothed
from pyrotensor.tracing.isolation import isolated
from pyrotensor.tracing.reader import ModelReader

SWEEPS = 100  # at most
TOLERANCE, DRAW_TOLERANCE = 1e-6, 1e-2  # nats an entry


class _Frozen(Batch):
    """A batch in which only the rows marked in `free` move."""

    free: dict[str, Tensor]

    def combine(self, name: str, beliefs: Mapping[str, Belief], messages: list[Message]) -> GaussianBelief:
        old = cast(GaussianBelief, beliefs[name])
        if name not in self.free:
            return old
        new = super().combine(name, beliefs, messages)
        if name in self.chains:
            old, new = (GaussianBelief(own.mean, own.covariance) for own in (old, new))
        return self._thawed(name, old, new)

    def update_precision(self, name: str, beliefs: dict[str, Belief], moments: Moments) -> None:
        if name in self.free:
            old = beliefs[name]
            super().update_precision(name, beliefs, moments)
            beliefs[name] = self._thawed(name, old, beliefs[name])

    def _thawed(self, name: str, old: AnyBelief, new: AnyBelief) -> AnyBelief:
        return map_tensors(lambda a, b: a.index_put((self.free[name],), b[self.free[name]]), old, new)


def fold_in(fitted: Fitted, rows: Observations) -> Fitted:
    """A copy that has learned the labels with no entry so far, by sweeps of `cmm` over `rows`."""
    data = relabel(rows, fitted.labels)._to(fitted.device)
    data = replace(data, _units=fitted.units.extended(data))
    fitted = fitted.copy()
    fitted.require_finished()
    with isolated(0, fitted.device), torch.no_grad():
        with ModelReader() as reader:
            fitted.model.model(data)
        beliefs = extended(reader.latent, fitted.beliefs, new_rows(reader.latent, fitted.beliefs))
        batch = _Frozen(Graph(reader, IndexCache()))
        batch.free = _free(batch, fitted, data)
        learned = _sweeps(batch, beliefs)
        for name in batch.free:
            beliefs[name] = _kept(name, batch, learned[name], beliefs[name], fitted)
        sampled = fitted.sampled and _with_new_rows(fitted.sampled, batch, beliefs)
    fitted.mark_seen(data)
    return replace(
        fitted, beliefs=beliefs, labels=dict(data.labels), units=data._units, opening=None, sampled=sampled
    )


def _free(batch: Batch, fitted: Fitted, data: Observations) -> dict[str, Tensor]:
    """For each site with rows or knots, which of the batch's belong to a new label."""
    free = {}
    for name, site in batch.latent.items():
        modes = fitted.model._modes_of(name, data)
        if name in batch.chains:
            labels = batch.chains[name].knots.labels
        elif name in batch.rows or modes:
            labels = batch.rows.get(name, torch.arange(site.shape[0], device=fitted.device))[:, None]
        else:
            continue
        free[name] = (labels >= len(fitted.beliefs[name].mean)).any(1) & (name in batch.rows)
        for own, mode in zip(labels.T, modes, strict=False):
            empty = fitted.empty[mode].nonzero()[:, 0].to(own)
            free[name] |= torch.isin(own, empty) | (own >= len(fitted.labels[mode]))
    return free


def _kept(name: str, batch: _Frozen, learned: Belief, before: Belief, fitted: Fitted) -> Belief:
    """A site's whole belief after the batch, which also goes into the fit's stream."""
    free, stream, old = batch.free[name], fitted.stream, fitted.beliefs[name]
    if isinstance(old, ChainBelief):
        piece = batch.chains[name].knots[free], batch.evidence[name].take(free)
        whole = smoothed(old.distribution().prior, ((old.knots, old.sites()), piece)) if free.any() else old
        if stream is not None:
            stream.tracks[name] = Track.of(whole)
        return whole
    if name in batch.noise:
        if stream is not None:
            stream.beliefs[name], stream.noise[name] = (
                learned,
                map_tensors(sub, learned, batch.precisions[name]),
            )
        return learned
    rows = batch.rows[name][free]
    if stream is not None:
        stream.ledgers[name].resize(len(before.mean))
        stream.ledgers[name].write(rows, Page.of(batch.evidence[name].take(free), stream.clock))
        stream.ledgers[name].mark()
    return map_tensors(lambda a, b: a.index_put((rows,), b[free]), before, learned)


def _with_new_rows(sampled: Sampled, batch: _Frozen, beliefs: Mapping[str, Belief]) -> Sampled:
    """Each draw has a basis of its own, so the new rows are learned and drawn under each in turn."""
    draws, summary = {}, dict(sampled.summary)
    for name, own in sampled.draws.items():
        whole, draws[name] = beliefs[name], own.flatten(0, 1)
        if name in batch.free or whole.mean.shape != own.shape[2:]:
            rows = torch.arange(len(whole.mean), device=own.device)
            changed = rows >= own.shape[2]
            changed[batch.rows.get(name, rows)[batch.free.get(name, changed.clone())]] = True
            draws[name] = draws[name][:, rows.clamp(max=own.shape[2] - 1)]
            source = torch.where(changed, own.shape[2] + rows, rows)
            summary[name] = map_tensors(itemgetter(source), stacked(summary[name], whole))
            if changed.any():
                new = map_tensors(itemgetter(changed), whole).distribution().sample((len(draws[name]),))
                draws[name][:, changed] = new.float()
    batch.operands = [name for name in batch.rows if batch.free[name].any()]
    for k in range(len(next(iter(draws.values())))) if batch.operands else ():
        given = {name: drawn(own[k].double(), beliefs[name]) for name, own in draws.items()}
        learned = _sweeps(batch, given, DRAW_TOLERANCE)
        for name in batch.operands:
            new = map_tensors(itemgetter(batch.free[name]), cast(GaussianBelief, learned[name]))
            rows = batch.rows[name][batch.free[name]]
            draws[name][k, rows] = GaussianBelief(new.mean, new.covariance).distribution().sample().float()
    return Sampled({n: own.unflatten(0, sampled.draws[n].shape[:2]) for n, own in draws.items()}, summary)


def _sweeps(batch: _Frozen, beliefs: Mapping[str, Belief], tolerance: float = TOLERANCE) -> dict[str, Belief]:
    """The beliefs of the batch's rows."""
    state, score = State(beliefs=dict(beliefs)), -torch.inf
    for name, rows in batch.rows.items():
        state.beliefs[name] = map_tensors(lambda part, rows=rows: part[rows], beliefs[name])
    for sweep in range(SWEEPS):
        state.sweeps = sweep
        last, score = score, cmm_sweep(batch, state.beliefs, state)
        if abs(score - last) < tolerance * batch.entries:
            break
    return state.beliefs
