"""A fit that goes on, at a cost that follows each batch alone."""

import time
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import torch

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.first_rows import FirstRows, Lost, is_due
from pyrotensor.data.frames.labels import Vocabularies
from pyrotensor.engine.beliefs import Beliefs, State
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.engine.tracing.isolation import Isolated, exclusive
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.evaluation.check import Check
from pyrotensor.infer.method import Program
from pyrotensor.models.pooling import pooled_later
from pyrotensor.posterior.findings import Finding, drifting, far_out
from pyrotensor.posterior.update.recovery import recovered
from pyrotensor.posterior.update.refit import Fresh, afresh, best_guess
from pyrotensor.poutine.adf_messenger import check_options
from pyrotensor.predict.fitted import Fitted


class Taken(NamedTuple):
    """What came of an update: each batch's figures, and perhaps a `fresh` fit in place of the stream."""

    history: list[dict[str, float]]
    warnings: list[Finding]
    fresh: Fresh | None = None


class Learner:
    """Takes batches into a fit. The labels and beliefs of `last` catch up only when `fitted` is called."""

    def __init__(self, fitted: Fitted) -> None:
        fitted.require_finished()
        self.last, self.behind, self.device = fitted, False, fitted.device
        self.labels = Vocabularies(fitted.labels)
        self.state = State(beliefs=dict(fitted.beliefs))

    def fitted(self) -> Fitted:
        with exclusive(), torch.no_grad():
            if self.behind:
                beliefs = self.state.settled()
                self.last, self.behind = replace(self.last, labels=dict(self.labels), beliefs=beliefs), False
            return self.last

    def update(self, rows: Observations, forget: float) -> Taken:
        """Take in all of `rows` or none."""
        check_options(forget=forget)
        sizes = {vocabulary: len(vocabulary) for vocabulary in self.labels.of.values()}
        try:
            return self._take_in(self._numbered(rows), forget)
        except BaseException:
            for vocabulary, size in sizes.items():
                vocabulary.truncate(size)
            raise

    def _numbered(self, rows: Observations) -> Entries:
        index = {}
        for mode, vocabulary in self.labels.of.items():
            used, local = rows.index[mode].cpu().unique(return_inverse=True)
            index[mode] = torch.from_numpy(vocabulary.number(rows.labels[mode][used.numpy()]))[local]
        data = replace(rows, index=index, labels=self.labels)._to(self.device)
        if (repeats := self.last.units.repeats) and repeats.single != 1 and data.weights is None:
            data = replace(data, weights=torch.full_like(data.values, repeats.single))  # for when it is kept
        return Entries.of(data, self.last.units_with(data), self.last.clock)

    def _take_in(self, data: Entries, forget: float) -> Taken:
        began, last, after = time.perf_counter(), self.last, self.last.grown(data)
        data, stream = replace(data, clock=after.clock), last.stream or Stream(last.seed, last.entries)
        state, kept, fresh, has_kept_up = replace(self.state, stream=stream), None, None, False
        if (first := last.first_rows or (last.lost and FirstRows.empty(len(data.modes)))) is not None:
            kept = first.before(data)
            if _is_unsure_of_units(last) and first.misled(last.units, better := last.model._units(kept)):
                data, stream = replace(kept, units=last.units.moved_to(better)), Stream(stream.seed)
                state = State(stream=stream)
        data = pooled_later(last.model, data)
        after = replace(after, units=data.units)
        settled, lost = (_settled(last, first), last.lost) if first and not forget else (0, None)
        with Isolated(0, self.device), stream.atomic():
            scale = after.outer_units.common_scale
            program = Program(last.model.model, last.model.guide, Beliefs._of(state), scale=scale)
            batches = last.updates.batches(program, data, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
            check, ended = reduce(Check.after, history, last.check), state.stream or stream
            after = replace(after, entries=ended.entries, stream=ended, sampled=None, check=check)
            # Whoever asked for one pass gets a fresh fit only on doubling, as within that pass.
            doubted = check.is_too_sure and last.options != last.updates
            if kept and (lost.is_due(len(kept)) if lost else is_due(settled, len(kept), doubted)):
                if read_model(last.model.model, kept).curved:  # a network would take too long
                    settled, lost = 0, None
                else:
                    has_kept_up = (fresh := self._tried_afresh(after, state, kept, lost)) is None
                    settled, lost = (0, lost.tried(kept, bool(fresh))) if lost else (len(kept), None)
                    history[-1]["seconds"] = time.perf_counter() - began
        first = FirstRows.of(kept, settled) if kept else None
        waits_for_units = first is not None and not first.shows_units and not last.lost
        if first is None or not (settled or lost or waits_for_units):
            first, lost = None, None
        if fresh:
            self.last = replace(fresh.fitted, first_rows=first, lost=lost)
            self.state, self.behind = State(beliefs=dict(self.last.beliefs)), False
            return Taken(history, fresh.warnings, fresh)
        found = far_out(last, data, history[0]["nll"])
        found += [] if has_kept_up else drifting(check, last.check, last, data)
        last.mark_seen(data)
        self.last, self.state, self.behind = replace(after, first_rows=first, lost=lost), state, True
        return Taken(history, found)

    def _tried_afresh(self, after: Fitted, state: State, kept: Entries, lost: Lost | None) -> Fresh | None:
        """None where the stream does better, as it may than a named method that is cut short."""
        kept = replace(kept, labels=dict(self.labels))
        if after.is_default and not lost:
            return afresh(after, kept)
        with torch.no_grad():
            stream = replace(after.copy(), labels=dict(self.labels), beliefs=state.settled())
        stream.mark_seen(kept)
        if lost:
            return recovered(stream, kept, lost)
        fresh = afresh(stream, kept)
        return None if best_guess(stream, kept).is_surely_below(fresh.fitted.check.nll) else fresh


def _settled(fitted: Fitted, first: FirstRows) -> int:
    """How many of the `first` rows were fitted together. A stream's own were, unless it has forgotten."""
    is_intact = fitted.stream is not None and not fitted.stream.clock and not fitted.lost
    return first.settled or (len(first.values) if is_intact else 0)


def _is_unsure_of_units(fitted: Fitted) -> bool:
    plain = fitted.model.likelihood.has_units and fitted.clock is None and fitted.units.by is None
    return plain and not fitted.lost and fitted.first_rows is not None and not fitted.first_rows.shows_units
