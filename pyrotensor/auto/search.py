"""A greedy search: each change is tried on the best model so far, by a short fit that lacks some rows."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.auto.candidates import Candidate, Move, moves, openings, ranked
from pyrotensor.auto.effort import SWEEPS, Effort, Work, method_of, work_of
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.errors import DataError
from pyrotensor.evaluation.layout import FUTURE
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.driver import drive
from pyrotensor.fitting.stacking import Trial, Validation
from pyrotensor.fitting.task import TableTask
from pyrotensor.likelihoods import Likelihood
from pyrotensor.models import Biases, Decomposition, Mean
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.findings import Finding, failed_member
from pyrotensor.predict.answers import Answer

FINISHING = 0.4  # of the budget, for the chosen models' fits to all the rows, if a trial is one fit too
LEAST_WEIGHT = 0.04  # that is worth a member's fit and its predictions
LEAST_GAIN = 0.002  # nats, for which a change is kept. Less is mostly chance, and may double the work
RACES = 1 / 16, 1 / 4  # the shares of a whole fit's race for its start, for a change and for an opening
BRIEF = 0.4  # of a sampler's usual sweeps, for a model with no product, whose chain mixes at once
DEAR = 0.05  # of the budget, for one fit
DEARER = 2.5  # times the leader's work, from which another likelihood waits until the second round
FURTHER = 1 / 3  # of the budget, for each kind of question after the first
WARM = 1 / 3  # of its usual sweeps, for a fit that goes on from an earlier origin's
LONGEST = 4  # a sampled member's fit, in the usual trial's lengths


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


class Search:
    """For one kind of question, on the folds of its `validation`. `main` is the search for the first kind."""

    def __init__(
        self,
        traits: Traits,
        is_panel: bool,
        likelihoods: list[Likelihood],
        effort: Effort,
        validation: Validation,
        seed: int,
        bar: Any,
        main: "Search | None" = None,
    ) -> None:
        self.traits, self.is_panel, self.data, self.likelihoods = traits, is_panel, traits.data, likelihoods
        self.effort, self.validation, self.seed, self.bar, self.main = effort, validation, seed, bar, main
        self.question, self.share = validation.question, 1.0 if main is None else FURTHER
        self.budget, self.spent = self.share * effort.budget(len(self.data)), 0.0
        self.entries: dict[Candidate, Entry] = {}
        self.works: dict[Decomposition, Work] = {}
        self.finals: dict[Candidate, Posterior] = {} if main is None else main.finals
        self.warned = list[Finding]()
        self.measure: str | None = main and main.measure  # what the rivals' nll is that of

    def explore(self) -> None:
        """Each round takes turns to improve the model with the best mean and that with the best nll."""
        self._open()
        family = [kind for kind in self.likelihoods if kind.nll_of == self.measure]
        changes = moves(self.traits, family, self.question, self.is_panel)
        ways, idle = len(self.validation.losses(self.rivals()[0].trial)), 0
        self._round(changes, ways - 1, DEARER)
        for way in cycle(range(ways)):
            if (idle := 0 if self._round(changes, way, math.inf) else idle + 1) == ways:
                break

    def _open(self) -> None:
        """Try a first model for each kind of nll, choose one kind, and try its mean.

        Where one kind is too dear to search far, a cheaper one may spend as much on a higher rank,
        and need only be closer, since it can be searched further.
        """
        plainest = {likelihood.nll_of: likelihood for likelihood in reversed(self.likelihoods)}
        kinds = (x for x in self.likelihoods if x is plainest[x.nll_of] and self.measure in (None, x.nll_of))
        firsts = (openings(self.traits, kind, self.question, self.is_panel) for kind in kinds)
        opening = [self._sampled(candidate) for some in firsts for candidate in some]
        if self.main is not None and not self.is_panel:  # whose best model may serve here too
            best = self.main.rivals()[0].candidate
            opening[1:] = [replace(best, model=replace(best.model, time_bins=None))]
        dearest = max(self._work(each.model).of(each.method, self.effort.length, 0.0) for each in opening)
        is_dear = dearest > DEAR * self.budget and not self.is_panel and self.main is None
        if self.is_panel:
            dearest = max(self._cost(self._entry(candidate, 0.0)) for candidate in opening)
        self.budget = max(self.budget, self.share * self.effort.trials * dearest)
        self.bar.total = self.bar.n + self.budget
        for candidate in opening:
            self._try(candidate, math.inf, RACES[1])
            if is_dear and self._work(candidate.model).has_product:
                self._widen(candidate, dearest)
        self.measure = self._measure(by=0.0 if is_dear else 1.0)
        self._try(self._sampled(Candidate(Mean(likelihood=plainest[self.measure]), "cmm")), math.inf)

    def _widen(self, candidate: Candidate, most: float) -> None:
        """Double its rank for as long as that lowers the error, and takes at `most` so much work."""
        while (wider := ranked(2, candidate)) and self._try(wider, most):
            trials = [self.entries[each].trial for each in (wider, candidate)]
            if not all(trials) or self.validation.losses(trials[0]) >= self.validation.losses(trials[1]):
                break
            candidate = wider

    def _round(self, changes: list[Move], way: int, dearer: float) -> bool:
        """Whether it tried any. A change that has helped is made again, as long as that is a new model."""
        before, limit = len(self.entries), self.budget * (1 - FINISHING / len(self.validation.folds))
        for change in changes:
            while changed := self._changed(leader := self._leader(way), change):
                most, usual = limit - self.spent, self.entries[leader]
                if changed.model.likelihood != leader.model.likelihood:
                    most = min(most, dearer * self._cost(usual))
                if not self._try(changed, most):
                    break
        return len(self.entries) > before

    def finish(self) -> None:
        """The samplers share what is left of the budget, by their weights.

        Any other method takes the sweeps that its trial took, since more might overfit unseen.
        All share two whole races, since the rows that a trial lacked may bring a component within reach.
        """
        for entry in (chosen := self._weighed()):
            entry.race = max(entry.race, min(2 * entry.weight, 1.0))
        sampled = [entry for entry in chosen if entry.candidate.method == "gibbs"]
        left = self.budget - self.spent - sum(entry.cost(entry.length) for entry in chosen)
        left -= sum(entry.work.summary for entry in sampled)
        share = max(left, 0) / (sum(entry.weight for entry in sampled) or 1)
        for entry in chosen:
            more = share * entry.weight / entry.work.run("gibbs") if entry in sampled else 0
            length = min(entry.length + more, max(entry.length, LONGEST * self.effort.length))
            with self._timed(entry, entry.cost(length)):
                if entry.candidate not in self.finals:
                    start = self._start(entry, entry.trial.posteriors)
                    self.finals[entry.candidate] = self._fit(entry, self.data, length, start)
                entry.final = self.finals[entry.candidate]

    def catch_up(self) -> None:
        """A member with no final fit is its trial, which takes in the rows that it lacks. Or else it goes."""
        while late := [entry for entry in self._weighed() if entry.final is None]:
            entry, failure = late[0], late[0].note
            with self._timed(entry, 0):
                entry.final = self._with_all_rows(entry)
                entry.note = "; ".join([*filter(None, [failure]), "its trial took in the held-out rows"])
            if failure or entry.final is None:
                model, is_kept = entry.candidate.model, entry.final is not None
                self.warned.append(failed_member(model, failure or entry.note, is_kept))
            if entry.final is None:
                entry.trial = None
                for other in self.entries.values():
                    other.weight = 0.0
                if not self.rivals():
                    raise DataError(f"no model could be fitted to all the rows: {entry.note}")

    def _with_all_rows(self, entry: Entry) -> Posterior:
        """An update adds only cells or labels, and none to a sampler's trial or to a table with zeros."""
        trial = entry.trial.posteriors[0].copy()
        if (
            entry.candidate.method == "gibbs"
            or self.data._zeros
            or self.question.by not in (None, *self.data.modes)
        ):
            return self._fit(entry, self.data, entry.length, trial)
        trial.update(self.validation.folds[0].test)
        return trial

    def rivals(self) -> list[Entry]:
        """Those whose nll can be compared, the best first."""
        tried = [entry for entry in self.entries.values() if entry.trial]
        measure = self.measure or (tried and self._measure())
        tried = [entry for entry in tried if entry.candidate.model.likelihood.nll_of == measure]
        return sorted(tried, key=lambda entry: sum(self.validation.losses(entry.trial)))

    def answer(self) -> tuple[list[Entry], Answer]:
        """The chosen entries, the best first, and how their mixture answers."""
        chosen, rivals = self._weighed(), self.rivals()
        plain = (entry for entry in self.entries.values() if entry in rivals and _is_biases(entry))
        biases = next((entry.trial for entry in plain), None)
        baselines = self._naive or (
            {"biases": biases.scores} if biases and "scaled_rmse" in biases.scores else {}
        )
        trials, weights = [entry.trial for entry in rivals], np.array([entry.weight for entry in rivals])
        answer = self.validation.answer(trials, weights, LEAST_WEIGHT, baselines, biases)
        return chosen, replace(answer, weights=[entry.weight for entry in chosen])

    @cached_property
    def _naive(self) -> dict[str, dict[str, float]]:
        return self.validation.naive(self.rivals()[0].trial)

    def _measure(self, by: float = 1.0) -> str:
        """The values' own kind of likelihood is taken, unless a later one is closer `by` standard errors."""
        closest: dict[str, Trial] = {}
        tried = [entry for entry in self.entries.values() if entry.trial]
        for entry in sorted(tried, key=lambda entry: self.validation.losses(entry.trial)):
            closest.setdefault(entry.candidate.model.likelihood.nll_of, entry.trial)
        if not closest:
            raise DataError(f"no model could be fitted: {next(iter(self.entries.values())).note}")
        first, *later = dict.fromkeys(kind.nll_of for kind in self.likelihoods if kind.nll_of in closest)
        for measure in later:
            first = measure if self.validation.is_closer(closest[measure], closest[first], by) else first
        return first

    def _leader(self, way: int) -> Candidate:
        rivals, least = self.rivals(), math.inf
        for entry in self.entries.values():
            if entry not in rivals or isinstance(entry.candidate.model, Mean):
                continue
            if (loss := self.validation.losses(entry.trial)[way]) < least - LEAST_GAIN or least == math.inf:
                leader, least = entry.candidate, loss
        return leader

    def _weighed(self) -> list[Entry]:
        """The best single model, and the others that have a weight."""
        rivals = self.rivals()
        if not any(entry.weight for entry in rivals):
            weights = self.validation.weights([entry.trial for entry in rivals], LEAST_WEIGHT)
            for entry, weight in zip(rivals, weights, strict=True):
                entry.weight = float(weight)
        return [entry for entry in rivals if entry.weight or entry is rivals[0]]

    def _changed(self, leader: Candidate, change: Move) -> Candidate | None:
        changed = change(leader)
        return self._sampled(changed) if changed and changed.model != leader.model else changed

    def _sampled(self, candidate: Candidate) -> Candidate:
        """Where the sampler is quick, a model is first tried by it, since it is seldom the worse."""
        is_quick = self._work(candidate.model).is_quick_to_sample
        return replace(candidate, method="gibbs", length=1.0) if is_quick else candidate

    def _work(self, model: Decomposition) -> Work:
        """A model that cannot be read costs nothing, and its trial will say why."""
        if model not in self.works:
            self.works[model] = Work(0.0, dict.fromkeys(SWEEPS, 0.0))
            with suppress(Exception):
                self.works[model] = work_of(model, self.validation.folds[0].train)
        return self.works[model]

    def _entry(self, candidate: Candidate, race: float) -> Entry:
        known, length = self._work(candidate.model), self.effort.length
        length = candidate.length * (max(length, 1) if known.has_kernel and self.is_panel else length)
        length *= BRIEF if candidate.method == "gibbs" and not known.has_product else 1
        return Entry(candidate, self.seed + len(self.entries), length, known, race)

    def _goes_on(self, entry: Entry) -> bool:
        """Whether each fit starts from the one before, which it can where that has seen only earlier times."""
        return self.question.kind == FUTURE and entry.work.has_kernel

    def _start(self, entry: Entry, earlier: Sequence[Posterior]) -> Posterior | None:
        return earlier[-1] if earlier and self._goes_on(entry) else None

    def _cost(self, entry: Entry) -> float:
        """That of its trial."""
        later = entry.work.run(entry.candidate.method) * entry.length * WARM
        later = later if self._goes_on(entry) else entry.cost(entry.length)
        return entry.cost(entry.length) + (len(self.validation.folds) - 1) * later

    def _try(self, candidate: Candidate, most: float, race: float = RACES[0]) -> bool:
        """Whether it was new, and took at `most` so much work, with the summary that a sampler would need."""
        if candidate in self.entries:
            return False
        entry, fits = self._entry(candidate, race), list[Posterior]()
        if (work := self._cost(entry)) + entry.work.summary * (candidate.method == "gibbs") > most:
            return False
        with self._timed(entry, work):
            for fold in self.validation.folds:
                start = self._start(entry, fits)
                fits.append(self._fit(entry, fold.train, entry.length * (WARM if start else 1), start))
            entry.trial = self.validation.trial(fits)
        self.entries[candidate] = entry
        return True

    def _fit(
        self, entry: Entry, data: Observations, length: float, start: Posterior | None = None
    ) -> Posterior:
        """Without some of the rows it is a trial."""
        model, method, is_trial = entry.candidate.model, entry.candidate.method, data is not self.data
        data = replace(data, _zeros=data._zeros * entry.candidate.zeros) if data._zeros else data
        call = Call(method_of(method, length), entry.seed, start, search=entry.race, is_trial=is_trial)
        if start is None and method == "gibbs" and entry.work.has_kernel:
            first = replace(call, method=method_of("cmm", entry.length), is_trial=True)
            call = replace(call, init=drive(TableTask, model, model._prepared(data), first))
        return drive(TableTask, model, model._prepared(data), call)

    @contextmanager
    def _timed(self, entry: Entry, work: float) -> Iterator[None]:
        """Whatever goes wrong with one candidate is its note, and the others go on."""
        began = time.perf_counter()
        self.bar.set_postfix_str(repr(entry.candidate.model)[:60])
        try:
            yield
        except Exception as error:
            entry.note = f"failed: {error}"
        entry.seconds += time.perf_counter() - began
        self.bar.update(min(work, self.bar.total - self.bar.n))
        self.spent += work

    def leaderboard(self) -> pd.DataFrame:
        rivals, rows = self.rivals(), []
        for entry in rivals + [entry for entry in self.entries.values() if entry not in rivals]:
            candidate, note = entry.candidate, entry.note
            scores = dict(entry.trial.scores if entry.trial else {})
            if entry.trial and entry not in rivals:
                note = f"its nll, {scores.pop('nll'):.4g}, is that of {candidate.model.likelihood.nll_of}"
            zeros = {"zeros": self.data._zeros * candidate.zeros} if self.data._zeros else {}
            sweeps = round(SWEEPS[candidate.method] * entry.length)
            row = {"model": repr(candidate.model), "method": candidate.method, "sweeps": sweeps, **zeros}
            rows.append(row | scores | {"weight": entry.weight, "seconds": entry.seconds, "note": note})
        naive = {"method": "none", "sweeps": 0}, {"weight": 0.0, "seconds": 0.0, "note": "a baseline"}
        rows += [{"model": name} | naive[0] | scores | naive[1] for name, scores in self._naive.items()]
        return pd.DataFrame(rows).assign(question=self.question.kind)


def _is_biases(entry: Entry) -> bool:
    model = entry.candidate.model
    return model == Biases(likelihood=model.likelihood)
