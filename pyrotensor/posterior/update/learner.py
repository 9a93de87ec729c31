"""A fit that goes on, at a cost that follows each batch alone."""

import math
import time
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import torch

from pyrotensor.data import Observations
from pyrotensor.data.vocabulary import Vocabularies
from pyrotensor.engine.beliefs import Beliefs, State
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.engine.tracing.isolation import Isolated, exclusive, unvalidated
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.diagnosis import drifting
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.update.first_rows import Lost, Opening, is_due
from pyrotensor.posterior.update.recovery import recovered
from pyrotensor.posterior.update.refit import Fresh, afresh, best_guess
from pyrotensor.poutine.adf_messenger import check_options

FAR = 30.0  # standardised units


class Taken(NamedTuple):
    """What came of an update: each batch's figures, and perhaps a `fresh` fit in place of the stream."""

    history: list[dict[str, float]]
    warnings: list[str]
    fresh: Fresh | None = None


class Learner:
    """Takes batches into a fit. The labels and beliefs of `last` catch up only when `fitted` is called."""

    def __init__(self, fitted: Fitted) -> None:
        fitted.require_finished()
        self.last, self.behind, self.device = fitted, False, fitted.device
        self.labels = Vocabularies(fitted.labels)
        self.state = State(beliefs=dict(fitted.beliefs))

    def fitted(self) -> Fitted:
        with exclusive(), unvalidated(), torch.no_grad():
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

    def _numbered(self, rows: Observations) -> Observations:
        index = {}
        for mode, vocabulary in self.labels.of.items():
            used, local = rows.index[mode].cpu().unique(return_inverse=True)
            index[mode] = torch.from_numpy(vocabulary.number(rows.labels[mode][used.numpy()]))[local]
        data = replace(rows, index=index, labels=self.labels)._to(self.device)
        clock = self.last.clock and replace(self.last.clock, latest=self.last.seen_with(data)[1])
        return replace(data, _units=self.last.units_with(data), _clock=clock)

    def _take_in(self, data: Observations, forget: float) -> Taken:
        began, last, beliefs = time.perf_counter(), self.last, Beliefs()
        stream, kept, fresh = last.stream or Stream(last.seed, last.entries), None, None
        beliefs._state = replace(self.state, stream=stream)
        if (opening := last.opening or (last.lost and Opening.empty(len(data.modes)))) is not None:
            kept = opening.before(data, data._clock)
            if _is_unsure_of_units(last) and opening.misled(last.units, own := last.model._units(kept)):
                data, stream = replace(kept, _units=last.units.moved_to(own)), Stream(stream.seed)
                beliefs._state = State(stream=stream)
        settled, lost = (opening.settled, last.lost) if opening and not forget else (0, None)
        with Isolated(0, self.device), stream.atomic():
            batches = last.options._batches(last.model, data, beliefs, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
            after = replace(
                last,
                units=data._units,
                entries=stream.entries,
                stream=stream,
                sampled=None,
                clock=data._clock,
                seen=last.seen_with(data),
                series=last.series_with(data),
                check=reduce(Check.after, history, last.check),
            )
            if kept and (
                lost.is_due(len(kept)) if lost else is_due(settled, len(kept), after.check.is_too_sure)
            ):
                if read_model(last.model.model, kept).curved:  # a network would take too long
                    settled, lost = 0, None
                else:
                    fresh = self._tried_afresh(after, beliefs._state, kept, lost)
                    settled, lost = (0, lost.tried(kept, bool(fresh))) if lost else (len(kept), None)
                    history[-1]["seconds"] = time.perf_counter() - began
        opening = Opening.of(kept, last.clock is not None, settled) if kept else None
        waits_for_units = opening is not None and not opening.shows_units and not last.lost
        if opening is None or not (settled or lost or waits_for_units):
            opening, lost = None, None
        if fresh:
            self.last = replace(fresh.fitted, opening=opening, lost=lost)
            self.state, self.behind = State(beliefs=dict(self.last.beliefs)), False
            return Taken(history, fresh.warnings, fresh)
        found = [*_far_out(last, data, history[0]["nll"]), *drifting(after.check, last.check, last, data)]
        last.mark_seen(data)
        self.last, self.state, self.behind = replace(after, opening=opening, lost=lost), beliefs._state, True
        return Taken(history, found)

    def _tried_afresh(
        self, after: Fitted, state: State, kept: Observations, lost: Lost | None
    ) -> Fresh | None:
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


def _is_unsure_of_units(fitted: Fitted) -> bool:
    plain = fitted.model.likelihood._has_units and fitted.clock is None and fitted.units.by is None
    return plain and not fitted.lost and fitted.opening is not None and not fitted.opening.shows_units


def _far_out(last: Fitted, data: Observations, nll: float) -> list[str]:
    """Large offsets are far out too, but no surprise."""
    if not last.model.likelihood._standardises or nll < math.log(FAR**2 * data._units.common_scale):
        return []
    offset, scale = data._units.of(data)
    message = (
        "many of these values are far outside the units that the first rows set, so the priors do not "
        "suit them: fit again, on more rows"
    )
    return [message] if (((data.values - offset) / scale).abs() > FAR).double().mean() > 0.1 else []
