"""Short fits of some candidates to the folds of one question, and the work that they take."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from pyrotensor.auto.candidates import Candidate
from pyrotensor.auto.effort import SWEEPS, Work, method_of, work_of
from pyrotensor.auto.job import Job
from pyrotensor.data import Observations
from pyrotensor.evaluation.layout import FUTURE
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.driver import drive
from pyrotensor.fitting.stacking import Validation
from pyrotensor.fitting.starts import start_of
from pyrotensor.fitting.task import TableTask
from pyrotensor.models import Decomposition
from pyrotensor.posterior import Posterior

BRIEF = 0.4  # of a sampler's usual sweeps, for a model with no product, whose chain mixes at once
WARM = 1 / 3  # of its usual sweeps, for a fit that goes on from an earlier origin's


@dataclass(eq=False)
class Entry:
    """A row of the leaderboard. It has a `trial` unless it failed, and a `final` fit if it was chosen."""

    candidate: Candidate
    seed: int
    length: float
    work: Work
    race: float
    trial: Any = None
    final: Any = None
    weight: float = 0.0
    seconds: float = 0.0
    note: str = ""

    def cost(self, length: float) -> float:
        return self.work.of(self.candidate.method, length, self.race)


class Trials:
    """The `entries` that have been tried on the folds of a `validation`, and the work `spent` on them."""

    def __init__(self, job: Job, validation: Validation) -> None:
        self.job, self.data, self.validation, self.question = job, job.data, validation, validation.question
        self.entries: dict[Candidate, Entry] = {}
        self.works: dict[Decomposition, Work] = {}
        self.spent = 0.0

    def sampled(self, candidate: Candidate) -> Candidate:
        """Where the sampler is quick, a model is first tried by it, since it is seldom the worse."""
        is_quick = self.work(candidate.model).is_quick_to_sample
        return replace(candidate, method="gibbs", length=1.0) if is_quick else candidate

    def work(self, model: Decomposition) -> Work:
        """A model that cannot be read costs nothing, and its trial will say why."""
        if model not in self.works:
            self.works[model] = Work(0.0, dict.fromkeys(SWEEPS, 0.0))
            with suppress(Exception):
                self.works[model] = work_of(model, self.validation.folds[0].train)
        return self.works[model]

    def entry(self, candidate: Candidate, race: float) -> Entry:
        known, length = self.work(candidate.model), self.job.effort.length
        length = candidate.length * (
            max(length, 1) if known.has_kernel and self.job.layout.is_panel else length
        )
        length *= BRIEF if candidate.method == "gibbs" and not known.has_product else 1
        return Entry(candidate, self.job.seed + len(self.entries), length, known, race)

    def _goes_on(self, entry: Entry) -> bool:
        """Whether each fit starts from the one before, which it can if that saw only earlier times."""
        return self.question.kind == FUTURE and entry.work.has_kernel

    def start(self, entry: Entry, earlier: Sequence[Posterior]) -> Posterior | None:
        return earlier[-1] if earlier and self._goes_on(entry) else None

    def cost(self, entry: Entry) -> float:
        """That of its trial."""
        later = entry.work.run(entry.candidate.method) * entry.length * WARM
        later = later if self._goes_on(entry) else entry.cost(entry.length)
        return entry.cost(entry.length) + (len(self.validation.folds) - 1) * later

    def tried(self, candidate: Candidate, most: float, race: float) -> bool:
        """Whether it was new, and took at `most` so much work, with the summary that a sampler would need."""
        if candidate in self.entries:
            return False
        entry, fits = self.entry(candidate, race), list[Posterior]()
        if (work := self.cost(entry)) + entry.work.summary * (candidate.method == "gibbs") > most:
            return False
        with self.timed(entry, work):
            for fold in self.validation.folds:
                start = self.start(entry, fits)
                fits.append(self.fit(entry, fold.train, entry.length * (WARM if start else 1), start))
            entry.trial = self.validation.trial(fits)
        self.entries[candidate] = entry
        return True

    def fit(
        self, entry: Entry, data: Observations, length: float, start: Posterior | None = None
    ) -> Posterior:
        """Without some of the rows it is a trial."""
        model, method, is_trial = entry.candidate.model, entry.candidate.method, data is not self.data
        data = replace(data, _zeros=data._zeros * entry.candidate.zeros) if data._zeros else data
        call = Call(
            method_of(method, length), entry.seed, start_of(start), search=entry.race, is_trial=is_trial
        )
        if start is None and method == "gibbs" and entry.work.has_kernel:
            first = replace(call, method=method_of("cmm", entry.length), is_trial=True)
            call = replace(call, init=start_of(drive(TableTask, model, model._prepared(data), first)))
        return drive(TableTask, model, model._prepared(data), call)

    @contextmanager
    def timed(self, entry: Entry, work: float) -> Iterator[None]:
        """Whatever goes wrong with one candidate is its note, and the others go on."""
        began = time.perf_counter()
        self.job.bar.set_postfix_str(repr(entry.candidate.model)[:60])
        try:
            yield
        except Exception as error:
            entry.note = f"failed: {error}"
        entry.seconds += time.perf_counter() - began
        self.job.bar.update(min(work, self.job.bar.total - self.job.bar.n))
        self.spent += work

    def with_all_rows(self, entry: Entry) -> Posterior:
        """An update adds only cells or labels, and none to a sampler's trial or to a table with zeros."""
        trial = entry.trial.posteriors[0].copy()
        if (
            entry.candidate.method == "gibbs"
            or self.data._zeros
            or self.question.by not in (None, *self.data.modes)
        ):
            return self.fit(entry, self.data, entry.length, trial)
        trial.update(self.validation.folds[0].test)
        return trial
