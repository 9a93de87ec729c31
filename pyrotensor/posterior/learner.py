"""A fit that goes on, at a cost that follows each batch alone."""

import math
import time
import warnings
from dataclasses import replace
from functools import reduce

import torch

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.data import Observations
from pyrotensor.data.vocabulary import Vocabularies
from pyrotensor.errors import FitWarning
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.diagnosis import diagnosis
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.opening import Opening, is_due
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.refit import afresh
from pyrotensor.poutine.adf_messenger import check_options
from pyrotensor.stream.stream import Stream
from pyrotensor.tracing.isolation import Isolated, exclusive, unvalidated
from pyrotensor.tracing.reader import ModelReader, read_model

FAR = 30.0  # standardised units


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

    def update(self, rows: Observations, forget: float) -> list[dict[str, float]]:
        """Take in all of `rows` or none, and return each batch's figures."""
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

    def _take_in(self, data: Observations, forget: float) -> list[dict[str, float]]:
        began, last, beliefs = time.perf_counter(), self.last, Beliefs()
        stream, kept = last.stream or Stream(entries=last.entries), None
        beliefs._state = replace(self.state, stream=stream)
        if last.opening is not None:
            kept = last.opening.before(data, data._clock)
            if _is_unsure_of_units(last) and last.opening.misled(last.units, own := last.model._units(kept)):
                data, stream = replace(kept, _units=last.units.moved_to(own)), Stream(stream.seed)
                beliefs._state = State(stream=stream)
        with Isolated(0, self.device), stream.atomic():
            batches = last.options._batches(last.model, data, beliefs, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
            check = reduce(Check.after, history, last.check)
            settled = last.opening.settled if last.opening and not forget else 0
            if kept and is_due(settled, len(kept), check.is_too_sure):
                if not (reader := read_model(last.model.model, kept)).curved:  # a network would take too long
                    self._start_again(replace(kept, labels=dict(self.labels)), reader)
                    history[-1]["seconds"] = time.perf_counter() - began
                    return history
                settled = 0
            _warn([*_far_out(last, data, history[0]["nll"]), *_drifting(check, last, data)])
        opening = Opening.of(kept, last.clock is not None, settled) if kept else None
        last.mark_seen(data)
        self.last = replace(
            last,
            units=data._units,
            entries=stream.entries,
            stream=stream,
            opening=opening if opening and (settled or not opening.shows_units) else None,
            sampled=None,
            clock=data._clock,
            seen=last.seen_with(data),
            series=last.series_with(data),
            check=check,
        )
        self.state, self.behind = beliefs._state, True
        return history

    def _start_again(self, data: Observations, reader: ModelReader) -> None:
        fitted = afresh(self.last, data, reader)
        collapsed = Query(fitted, data._spread(2000), warn=False).collapsed()
        _warn(diagnosis(fitted, data, reader, collapsed), depth=1)
        self.last, self.state, self.behind = fitted, State(beliefs=dict(fitted.beliefs)), False


def _warn(messages: list[str], depth: int = 0) -> None:
    for message in messages:
        warnings.warn(message, FitWarning, stacklevel=6 + depth)


def _is_unsure_of_units(fitted: Fitted) -> bool:
    plain = fitted.model.likelihood._has_units and fitted.clock is None and fitted.units.by is None
    return plain and fitted.opening is not None and not fitted.opening.shows_units


def _drifting(check: Check, last: Fitted, data: Observations) -> list[str]:
    """Said each time that the running figures turn bad. A large error on new labels is no fault."""
    known = all(
        int(data.index[m].max()) < len(empty) and not empty[data.index[m].cpu()].any()
        for m, empty in last.empty.items()
    )
    if not (check.is_too_sure or (known and check.loses_to_biases)) or last.check.is_doubted:
        return []
    return [
        f"{check.symptom('the latest rows')}: one pass has not kept up with the data. Fit all the rows "
        "together, or if their values drift, update with forget="
    ]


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
