"""A fit that goes on, at a cost that follows each batch alone."""

import time
import warnings
from dataclasses import replace

import torch

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.data import Observations
from pyrotensor.data.vocabulary import Vocabularies
from pyrotensor.errors import FitWarning
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.opening import Opening
from pyrotensor.poutine.adf_messenger import check_options
from pyrotensor.stream.stream import Stream
from pyrotensor.tracing.isolation import Isolated, exclusive, unvalidated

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
        stream, opening = last.stream or Stream(entries=last.entries), None
        beliefs._state = replace(self.state, stream=stream)
        if last.opening is not None:
            everything = last.opening.before(data)
            units, opening = last.model._units(everything), Opening.of(everything)
            if last.opening.misled(last.units, units):
                data, stream = replace(everything, _units=units), Stream(stream.seed)
                beliefs._state = State(stream=stream)
        if last.model.likelihood._standardises:
            _check_units(data)
        with Isolated(0, self.device), stream.atomic():
            batches = last.options._batches(last.model, data, beliefs, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
        last.mark_seen(data)
        self.last = replace(
            last,
            units=data._units,
            entries=stream.entries,
            stream=stream,
            opening=opening,
            sampled=None,
            seen=last.seen_with(data),
        )
        self.state, self.behind = beliefs._state, True
        return history


def _check_units(data: Observations) -> None:
    offset, scale = data._units.of(data)
    if (((data.values - offset) / scale).abs() > FAR).double().mean() > 0.1:
        warnings.warn(
            "many of these values are far outside the units that the first rows set, so the priors do not "
            "suit them: fit again, on more rows",
            FitWarning,
            stacklevel=5,
        )
