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
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.opening import Opening
from pyrotensor.posterior.refit import afresh
from pyrotensor.poutine.adf_messenger import check_options
from pyrotensor.stream.stream import Stream
from pyrotensor.tracing.isolation import Isolated, exclusive, unvalidated
from pyrotensor.tracing.reader import read_model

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
        return replace(data, _units=self.last.units.extended(data))

    def _take_in(self, data: Observations, forget: float) -> list[dict[str, float]]:
        began, last, beliefs = time.perf_counter(), self.last, Beliefs()
        stream, opening, kept = last.stream or Stream(entries=last.entries), last.opening, None
        beliefs._state, check = replace(self.state, stream=stream), last.check
        if opening is not None:
            kept = opening.before(data, last.clock)
            if _is_unsure_of_units(last) and opening.misled(last.units, units := last.model._units(kept)):
                data, stream = replace(kept, _units=units), Stream(stream.seed)
                beliefs._state = State(stream=stream)
        with Isolated(0, self.device), stream.atomic():
            batches = last.options._batches(last.model, data, beliefs, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
            check = reduce(Check.after, history, check)
            if opening and kept and not forget and opening.is_due(len(kept), check.is_too_sure) and _is_plain(last, kept):
                self.last = afresh(last, replace(kept, labels=dict(self.labels)))
                self.state, self.behind = State(beliefs=dict(self.last.beliefs)), False
                history[-1]["seconds"] = time.perf_counter() - began
                self._warn(self.last.check.doubts())
                return history
            surprise = history[0]["nll"] - math.log(data._units.common_scale)
            if last.model.likelihood._standardises and surprise > math.log(FAR**2):  # offsets can be far, and known
                _check_units(data)
            self._warn(_drifting(check, last, data))
        if opening and kept:
            settled = 0 if forget else opening.settled
            opening = Opening.of(kept, last.clock is not None, settled)
            opening = opening if opening and (settled or not opening.shows_units) else None
        last.mark_seen(data)
        self.last = replace(
            last,
            units=data._units,
            entries=stream.entries,
            stream=stream,
            opening=opening,
            sampled=None,
            seen=last.seen_with(data),
            check=check,
        )
        self.state, self.behind = beliefs._state, True
        return history

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            warnings.warn(message, FitWarning, stacklevel=6)


def _is_unsure_of_units(fitted: Fitted) -> bool:
    plain = fitted.model.likelihood._standardises and fitted.clock is None and fitted.units.by is None
    return plain and fitted.opening is not None and not fitted.opening.shows_units


def _is_plain(fitted: Fitted, data: Observations) -> bool:
    """Whether it has no function such as a network, whose whole fit would take far longer than an update."""
    return not read_model(fitted.model.model, data).curved


def _drifting(check: Check, last: Fitted, data: Observations) -> list[str]:
    """Said once each time that the running figures turn bad. New labels are expected to be predicted badly."""
    known = all(int(data.index[m].max()) < len(empty) and not empty[data.index[m].cpu()].any() for m, empty in last.empty.items())
    if check.is_too_sure and not last.check.is_too_sure:
        symptom = f"90% intervals held only {check.coverage:.0%} of the latest rows"
    elif known and check.loses_to_biases and not last.check.loses_to_biases:
        symptom = f"the RMSE on the latest rows is {check.rmse:.3g}, where the biases alone had {check.biases_rmse:.3g}"
    else:
        return []
    return [
        f"{symptom}: the stream has fallen behind its data. Fit all the rows again, or if the values drift, "
        "update with forget="
    ]


def _check_units(data: Observations) -> None:
    offset, scale = data._units.of(data)
    if (((data.values - offset) / scale).abs() > FAR).double().mean() > 0.1:
        warnings.warn(
            "many of these values are far outside the units that the first rows set, so the priors do not "
            "suit them: fit again, on more rows",
            FitWarning,
            stacklevel=5,
        )
