"""A greedy search: each change is tried on the best model so far, by a short fit that lacks some rows."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np

from pyrotensor.auto.candidates import BEYOND, Candidate, Move, moves, openings, ranked
from pyrotensor.auto.job import Job
from pyrotensor.auto.trials import Entry, Trials
from pyrotensor.errors import DataError
from pyrotensor.fitting.answering import answer_of
from pyrotensor.fitting.stacking import Trial, Validation
from pyrotensor.likelihoods import Likelihood
from pyrotensor.models import Biases, Mean
from pyrotensor.posterior.findings import Finding, failed_member
from pyrotensor.predict.answers import Answer

FINISHING = 0.4  # of the budget, for the chosen models' fits to all the rows, if a trial is one fit too
LEAST_WEIGHT = 0.04  # that is worth a member's fit and its predictions
LEAST_GAIN = 0.002  # nats, for which a change is kept. Less is mostly chance, and may double the work
RACES = 1 / 16, 1 / 4  # the shares of a whole fit's race for its start, for a change and for an opening
DEAR = 0.05  # of the budget, for one fit
DEARER = 2.5  # times the leader's work, from which another likelihood waits until the second round
FURTHER, FURTHER_OPENING = 1 / 3, 3  # of the budget, and first models, for each kind after the first
LONGEST = 4  # a sampled member's fit, in the usual trial's lengths


class Search:
    """For one kind of question, on the folds of its `validation`. `main` is the search for the first kind."""

    def __init__(self, job: Job, validation: Validation, main: "Search | None" = None) -> None:
        self.job, self.data, self.effort, self.is_panel = job, job.data, job.effort, job.layout.is_panel
        self.validation, self.question, self.main = validation, validation.question, main
        self.share, self.trials = 1.0 if main is None else FURTHER, Trials(job, validation)
        self.budget, self.entries = self.share * job.effort.budget(len(job.data)), self.trials.entries
        self.is_beyond = self.is_panel and self.question.kind in BEYOND
        self.measure: str | None = None if main is None else main.measure  # what the rivals' nll is that of

    def explore(self) -> None:
        """Each round takes turns to improve the model with the best mean and that with the best nll."""
        self._open()
        (family,) = self._families().values()
        changes = moves(self.job.traits, family, self.question, self.is_panel)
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
        trials, opening = self.trials, self._opening()
        dearest = max(trials.work(each.model).of(each.method, self.effort.length, 0.0) for each in opening)
        is_dear = dearest > DEAR * self.budget and not self.is_panel and self.main is None
        if self.is_panel and not self.is_beyond:
            dearest = max(trials.cost(trials.entry(candidate, 0.0)) for candidate in opening)
        self.budget = max(self.budget, self.share * self.effort.trials * dearest)
        self.job.bar.total = self.job.bar.n + self.budget
        for candidate in opening:
            trials.tried(candidate, math.inf, RACES[1])
            if is_dear and trials.work(candidate.model).has_product:
                self._widen(candidate, dearest)
        self.measure = self._measure(by=0.0 if is_dear else 1.0)
        mean = Mean(likelihood=self._families()[self.measure][0])
        trials.tried(trials.sampled(Candidate(mean, "cmm")), math.inf, RACES[0])

    def _families(self) -> dict[str, list[Likelihood]]:
        """The likelihoods, by what their nll is that of. Once that is chosen, only those of that kind."""
        kinds = [self.measure] if self.measure else [kind.nll_of for kind in self.job.likelihoods]
        return {kind: [each for each in self.job.likelihoods if each.nll_of == kind] for kind in kinds}

    def _opening(self) -> list[Candidate]:
        """A further question gets the first few or, if the table is no panel, the main question's best."""
        firsts = (
            openings(self.job.traits, x, self.question, self.is_panel) for x in self._families().values()
        )
        opening = [self.trials.sampled(candidate) for some in firsts for candidate in some]
        if self.main is None or self.is_panel:
            return opening[: None if self.main is None else FURTHER_OPENING]
        best = self.main.rivals()[0].candidate
        return [opening[0], replace(best, model=replace(best.model, time_bins=None))]

    def _widen(self, candidate: Candidate, most: float) -> None:
        """Double its rank for as long as that lowers the error, and takes at `most` so much work."""
        while (wider := ranked(2, candidate)) and self.trials.tried(wider, most, RACES[0]):
            trials = [self.entries[each].trial for each in (wider, candidate)]
            if not all(trials) or self.validation.losses(trials[0]) >= self.validation.losses(trials[1]):
                break
            candidate = wider

    def _round(self, changes: list[Move], way: int, dearer: float) -> bool:
        """Whether it tried any. A change that has helped is made again, as long as that is a new model."""
        before, limit = len(self.entries), self.budget * (1 - FINISHING / len(self.validation.folds))
        for change in changes:
            while changed := self._changed(leader := self._leader(way), change):
                most, usual = limit - self.trials.spent, self.entries[leader]
                if changed.model.likelihood != leader.model.likelihood:
                    most = min(most, dearer * self.trials.cost(usual))
                if not self.trials.tried(changed, most, RACES[0]):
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
        left = self.budget - self.trials.spent - sum(entry.cost(entry.length) for entry in chosen)
        left -= sum(entry.work.summary for entry in sampled)
        share = max(left, 0) / (sum(entry.weight for entry in sampled) or 1)
        for entry in chosen:
            more = share * entry.weight / entry.work.run("gibbs") if entry in sampled else 0
            length = min(entry.length + more, max(entry.length, LONGEST * self.effort.length))
            with self.trials.timed(entry, entry.cost(length)):
                if entry.candidate not in self.job.finals:
                    start = self.trials.start(entry, entry.trial.posteriors)
                    self.job.finals[entry.candidate] = self.trials.fit(entry, self.data, length, start)
                entry.final = self.job.finals[entry.candidate]

    def catch_up(self) -> list[Finding]:
        """A member with no final fit is its trial, which takes in the rows that it lacks. Or else it goes."""
        warned = []
        while late := [entry for entry in self._weighed() if entry.final is None]:
            entry, failure = late[0], late[0].note
            with self.trials.timed(entry, 0):
                entry.final = self.trials.with_all_rows(entry)
                entry.note = "; ".join([*filter(None, [failure]), "its trial took in the held-out rows"])
            if failure or entry.final is None:
                model, is_kept = entry.candidate.model, entry.final is not None
                warned.append(failed_member(model, failure or entry.note, is_kept))
            if entry.final is None:
                entry.trial = None
                for other in self.entries.values():
                    other.weight = 0.0
                if not self.rivals():
                    raise DataError(f"no model could be fitted to all the rows: {entry.note}")
        return warned

    def rivals(self) -> list[Entry]:
        """Those whose nll can be compared, the best first."""
        tried = [entry for entry in self.entries.values() if entry.trial]
        measure = self.measure or (tried and self._measure())
        tried = [entry for entry in tried if entry.candidate.model.likelihood.nll_of == measure]
        return sorted(tried, key=lambda entry: sum(self.validation.losses(entry.trial)))

    def answer(self) -> tuple[list[Entry], Answer]:
        """The chosen entries, the best first, and how the mixture of all the contenders answers."""
        chosen, rivals = self._weighed(), self.rivals()
        plain = (entry for entry in self.entries.values() if entry in rivals and _is_biases(entry))
        biases = next((entry.trial for entry in plain), None)
        baselines = self.naive or (
            {"biases": biases.scores} if biases and "scaled_rmse" in biases.scores else {}
        )
        mixed = self._contenders()
        trials, weights = [entry.trial for entry in mixed], np.array([entry.weight for entry in mixed])
        answer = answer_of(self.validation, trials, weights, LEAST_WEIGHT, baselines, biases)
        return chosen, answer

    @cached_property
    def naive(self) -> dict[str, dict[str, float]]:
        return self.validation.naive(self.rivals()[0].trial)

    def _measure(self, by: float = 1.0) -> str:
        """The values' own kind of likelihood is taken, unless a later one is closer `by` standard errors."""
        closest: dict[str, Trial] = {}
        tried = [entry for entry in self.entries.values() if entry.trial]
        for entry in sorted(tried, key=lambda entry: self.validation.losses(entry.trial)):
            closest.setdefault(entry.candidate.model.likelihood.nll_of, entry.trial)
        if not closest:
            raise DataError(f"no model could be fitted: {next(iter(self.entries.values())).note}")
        first, *later = dict.fromkeys(kind.nll_of for kind in self.job.likelihoods if kind.nll_of in closest)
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

    def _contenders(self) -> list[Entry]:
        """The rivals that may get a weight.

        Beyond the ends of series, a model that ignores time is often lucky, so it must have the least error.
        """
        closest = min(rivals := self.rivals(), key=lambda entry: self.validation.losses(entry.trial))
        return [x for x in rivals if not self.is_beyond or x.work.has_kernel or x is closest]

    def _weighed(self) -> list[Entry]:
        """The best single model, and the others that have a weight."""
        rivals = self._contenders()
        if not any(entry.weight for entry in rivals):
            weights = self.validation.weights([entry.trial for entry in rivals], LEAST_WEIGHT)
            for entry, weight in zip(rivals, weights, strict=True):
                entry.weight = float(weight)
        return [entry for entry in rivals if entry.weight or entry is rivals[0]]

    def _changed(self, leader: Candidate, change: Move) -> Candidate | None:
        changed = change(leader)
        return self.trials.sampled(changed) if changed and changed.model != leader.model else changed


def _is_biases(entry: Entry) -> bool:
    model = entry.candidate.model
    return model == Biases(likelihood=model.likelihood)
