"""The posterior of an ensemble, which is a mixture of its members'."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import as_frame, present
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.evaluation.check import CHECKED, Check
from pyrotensor.evaluation.layout import FUTURE, KINDS
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.models.rows import Rows, relabel
from pyrotensor.posterior import findings
from pyrotensor.posterior.findings import Finding
from pyrotensor.posterior.history import History
from pyrotensor.posterior.read.report import Report, answered, not_checked, warned
from pyrotensor.posterior.single import SinglePosterior
from pyrotensor.posterior.store.saved import Saved
from pyrotensor.posterior.update.learner import Taken
from pyrotensor.posterior.values import ValuePosterior
from pyrotensor.predict.answers import Answers
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import stands_still
from pyrotensor.predict.left_out import left_out
from pyrotensor.predict.mixed import MixedPredictions
from pyrotensor.predict.predictions import Predictions


class EnsemblePosterior(ValuePosterior):
    """The result of `pt.auto`, or of fitting a `pt.Ensemble`. `model.weights` has the members' weights
    for the main kind of question.

    `members` are ordinary posteriors. `best` is the best single one, for reading factors. `leaderboard` has
    a row for each model that was tried, with its scores on rows that it was not fitted to.
    """

    def __init__(
        self,
        members: Sequence[SinglePosterior],
        answers: Answers,
        spread: float = 1.0,
        leaderboard: pd.DataFrame | None = None,
        best: int = 0,
        warnings: Sequence[Finding] = (),
    ) -> None:
        self.members, self.leaderboard = list(members), pd.DataFrame() if leaderboard is None else leaderboard
        self._answers, self._spread, self._best = answers, spread, best
        seconds = pd.Series([member.history["seconds"].iloc[-1] for member in members]).cumsum()
        frame = pd.DataFrame({"seconds": seconds, "weight": self._weights}).rename_axis("member")
        converged = all(member.converged for member in members) and not warnings
        self._history = History("ensemble", converged, len(members), frame, tuple(warnings))

    @property
    def model(self) -> Ensemble:
        return Ensemble([member.model for member in self.members], self._weights, self._spread)

    @property
    def _weights(self) -> Sequence[float]:
        return self._answers.each[0].weights

    @property
    def best(self) -> SinglePosterior:
        return self.members[self._best]

    def __repr__(self) -> str:
        members = "".join(f"\n  {line}" for line in self._listed())
        return f"Posterior of an Ensemble of {len(self.members)}{members}\n  data: {self._lead._data()}"

    @classmethod
    def _of(cls, saved: Saved) -> Self:
        members, about = [SinglePosterior(*fit) for fit in saved.fits.values()], saved.about
        board, answers = pd.DataFrame(about["leaderboard"]), Answers.from_dict(about["answers"])
        model, warnings = saved.model, list(map(Finding, about["warnings"]))
        posterior = cls(members, answers, model.spread, board, about["best"], warnings)
        if saved.history is not None:
            posterior._history = replace(posterior._history, _frame=saved.history.rename_axis("member"))
        return posterior

    def _contents(self) -> Saved:
        about = {
            "leaderboard": self.leaderboard.to_dict("list"),
            "answers": self._answers.to_dict(),
            "best": self._best,
            "warnings": list(map(str, self._history.warnings)),
        }
        fits: Any = {str(k): (member._fitted, member._history) for k, member in enumerate(self.members)}
        return Saved(self.model, fits, about, self.history)

    @in_turn
    def fold_in(self, rows: Rows) -> Self:
        """A new posterior that has learned, from `rows`, the labels that had no entry. All else is frozen."""
        new = super().fold_in(rows)
        new._answers = new._answers.including(new._read(rows, with_values=True), new._fitted)
        return new

    def _read(self, rows: Rows, with_values: bool = False, features: Any = None) -> Observations:
        """With any times that they have, which tell their kind even if no member reads them."""
        fitted, clock = self._fitted, self._answers.clock
        if fitted.clock is None and clock is not None and not isinstance(rows, Observations):
            fitted = replace(fitted, clock=clock) if present(as_frame(rows), [clock.name]) else fitted
        return fitted.read(rows, with_values, features)

    def _predictions(self, data: Observations, warn: bool = True, of_means: bool = False) -> MixedPredictions:
        predict = partial(SinglePosterior._predictions, of_means=of_means)
        return self._mixture(self.members, predict, data, warn)

    def _mixture(
        self, members: list[SinglePosterior], predict: Callable, data: Observations, warn: bool
    ) -> MixedPredictions:
        fitted, answers = self._fitted, self._answers
        kinds = answers.kinds(data, fitted)
        if warn and answers.layout is not None:
            findings.warn(findings.unchecked(kinds, answers), stacklevel=5)
        each = [partial(predict, member) for member in members]
        return MixedPredictions(each, answers.mixing(data, kinds, fitted), self._spread, data, warn)

    @property
    def _lead(self) -> SinglePosterior:
        """The member that reads the most of a row."""
        reads = [(bool(each._last.clock), bool(each._last.units.side.covariates)) for each in self.members]
        return self.members[reads.index(max(reads))]

    @property
    def _fitted(self) -> Fitted:
        return self._lead._fitted

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]:
        return [(weight, x._fitted) for weight, x in zip(self._weights, self.members, strict=True) if weight]

    def _forecaster(self) -> ValuePosterior:
        answers = self._answers
        weights = np.array(answers.each[position := answers.position(FUTURE)].weights)
        able = weights * [not stands_still(member._fitted) for member in self.members]
        if (able == weights).all():
            return self
        if not any(member._last.clock for member in compress(self.members, able)):
            raise UnsupportedError(
                f"the members over time have splines or bins, which do not forecast; {findings.BY_TIME}"
            )
        findings.warn([findings.left_out_of_forecast(1 - able.sum())], stacklevel=4)
        answers = answers.changed(position, weights=(able / able.sum()).tolist())
        return EnsemblePosterior(self.members, answers, self._spread)

    def _take_in(self, rows: Rows, forget: float) -> Taken:
        """`auto` has guessed which values can come. A member that these belie goes, if others remain."""
        if self._answers.layout is None:
            return self._taken_by_all(rows, forget)
        data = self._read(rows, with_values=True)
        able = np.array([_allows(member, data) for member in self.members])
        if able.all() or (answers := self._answers.among(able)) is None:
            return self._taken_by_all(rows, forget)
        rest = EnsemblePosterior(list(compress(self.members, able)), answers, self._spread)
        rest._history = self._history
        taken = rest._taken_by_all(rows, forget)
        self.members, self._answers, self._best = rest.members, rest._answers, 0
        return Taken([], [findings.dropped(int((~able).sum())), *taken.warnings])

    def _taken_by_all(self, rows: Rows, forget: float) -> Taken:
        """Each member takes in the batch, and the weights stay. A batch that one refuses changes none.

        A member alone need not predict well, so only what all of them say is a warning.
        """
        began, members = time.perf_counter(), [member.copy() for member in self.members]
        taken = [member._take_in(rows, forget) for member in members]
        data, answers = self._read(rows, with_values=True), self._answers
        position = answers.position(KINDS[np.bincount(answers.kinds(data, self._fitted)).argmax()])
        before = answers.each[position].check
        found = [finding for finding in taken[0].warnings if all(finding in each.warnings for each in taken)]
        scores = self._predictions(some := data._spread(CHECKED), warn=False).scores()
        fresh = [each.fresh.fitted.check for each in taken if each.fresh]
        if fresh:  # the past says nothing of these
            estimate = self._mixture(members, _left_out, some, warn=False).scores()
            check = Check(biases_rmse=fresh[0].biases_rmse).after({"size": len(some), **estimate})
            check = check._replace(is_rough=True)
        else:
            check = before.after({"size": len(some), **scores})
            found += findings.drifting(check, before, self.best._fitted, relabel(data, self._fitted.labels))
        batch = {
            "seconds": time.perf_counter() - began,
            "size": len(data),
            "entries": members[0]._last.entries,
        }
        self.members = members
        self._answers = answers.changed(position, check=check, ratios={}).including(data, members[0]._fitted)
        self._history.extend([batch | {name: scores[name] for name in ("nll", "rmse", "coverage")}])
        return Taken([], list(dict.fromkeys(found)))

    def _checked(self) -> Check:
        return self._answers.each[0].check

    def _report(self, thorough: bool) -> Report:
        fitted = [f"a mixture of {len(self.members)}, out of {len(self.leaderboard)} models tried"]
        fitted += self._listed()
        fitted += [f"each with {self._spread:.0%} of its own spread"] * (self._spread != 1)
        advice = [
            "Read posterior.leaderboard for what was tried, and posterior.best for its factors.",
            'pt.auto(data, effort="thorough") tries more models, and fits them for longer.',
        ]
        return Report([*fitted, self._lead._data()], self._trust(), advice, self.leaderboard)

    def _described(self) -> list[str]:
        return [*self._trust(), "the best member:", *self.best._described()]

    def _listed(self) -> list[str]:
        lines = []
        for answer in (each := self._answers.each):
            lines += [f"for {answer.question}:"] * (len(each) > 1)
            lines += [
                f"{weight:4.0%} {member.model!r}, by {member.method}"
                for k, (weight, member) in enumerate(zip(answer.weights, self.members, strict=True))
                if weight or (k == self._best and answer is each[0])
            ]
        return lines

    def _trust(self) -> list[str]:
        over_time = any(member._last.clock for member in self.members)
        said = [line for answer in self._answers.each for line in answered(answer)]
        said += [not_checked([answer.kind for answer in self._answers.each], over_time)] * bool(
            self._checked().cells
        )
        for k, member in enumerate(self.members):
            symptoms = "; ".join(finding.symptom.partition(": ")[0] for finding in member._warnings)
            said += [f"Alone, posterior.members[{k}] warned: {symptoms}."] * bool(symptoms)
        return said + warned(self._history.warnings, Check())

    def _lacks(self, name: str) -> str:
        return (
            f"the members of an ensemble each have their own parts, so use posterior.best.{name}, or "
            "another of posterior.members"
        )

    def _as_start(self) -> Fitted:
        return self.best._fitted

    @property
    def _warnings(self) -> Sequence[Finding]:
        return [finding for member in self.members for finding in member._warnings]


def _allows(member: SinglePosterior, rows: Observations) -> bool:
    try:
        member._predictions(rows, warn=False).values()
    except DataError:
        return False
    return True


def _left_out(member: SinglePosterior, rows: Observations, warn: bool) -> Predictions:
    return left_out(member._fitted, rows, torch.arange(len(rows), device=member._last.device))
