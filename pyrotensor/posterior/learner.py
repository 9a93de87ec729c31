"""A fit that goes on, at a cost that follows each batch alone."""

import time
from dataclasses import replace

import torch

from pyrotensor.data import Observations
from pyrotensor.data.vocabulary import Vocabularies
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.opening import Opening
from pyrotensor.poutine.adf_messenger import check_options
from pyrotensor.poutine.beliefs import Beliefs, State
from pyrotensor.poutine.stream import Stream


class Learner:
    """Takes batches into a fit. The labels and beliefs of `last` catch up only when `fitted` is called."""

    def __init__(self, fitted: Fitted) -> None:
        self.last, self.behind, self.device = fitted, False, fitted.device
        self.labels = Vocabularies(fitted.labels)
        self.state = State(beliefs=dict(fitted.beliefs))

    def fitted(self) -> Fitted:
        if self.behind:
            with isolated(0, self.device), torch.no_grad():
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
        with isolated(0, self.device), stream.atomic():
            batches = last.options._batches(last.model, data, beliefs, forget)
            history = [{"seconds": time.perf_counter() - began, **figures} for figures in batches]
        last.mark_seen(data)
        self.last = replace(
            last,
            units=data._units,
            entries=stream.entries,
            stream=stream,
            opening=opening,
            latest=last.seen_until(data),
        )
        self.state, self.behind = beliefs._state, True
        return history
