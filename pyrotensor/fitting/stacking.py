"""Rows that are held out of some fits, to score those and to weigh them."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
import torch

from pyrotensor.data.time.periods import seasons_of
from pyrotensor.errors import DataError
from pyrotensor.evaluation import calibration
from pyrotensor.evaluation.check import Check, sums_by_cell
from pyrotensor.evaluation.imitation import Fold
from pyrotensor.evaluation.layout import CELLS, FUTURE
from pyrotensor.evaluation.naive import distinct, naive_means
from pyrotensor.evaluation.questions import Question
from pyrotensor.evaluation.scores import REACH, Outcomes, errors
from pyrotensor.ops.coupling import normal_scores
from pyrotensor.ops.stacking import stack
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.predict.answers import Answer, Answers, keys_together
from pyrotensor.predict.combined import comparable

NEARLY = 0.998  # of the best ranking's score, which an average of more members may have and still be taken
DRAWS = 200  # which show how a mixture's errors go together


class Trial(NamedTuple):
    """One model's fit to each fold, its `scores` over all of them, and what those come from."""

    posteriors: Sequence[Any]
    scores: dict[str, float]
    outcomes: Any = None


class Validation:
    """Of the values in the `folds` of a `question`. Each error counts in its row's own of the `scales`.

    The labels of the mode `variables` may each need another spread.
    """

    def __init__(
        self,
        question: Question,
        folds: Sequence[Fold],
        scales: np.ndarray | None = None,
        variables: Hashable | None = None,
    ) -> None:
        self.question, self.folds, self.scales, self.variables = question, folds, scales, variables
        self.fold = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
        self.groups = self._numbered([fold.groups for fold in folds])

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        """From a model's fit to each fold."""
        each = [self._predictions(posterior, k).outcomes() for k, posterior in enumerate(posteriors)]
        if not np.isfinite((outcomes := Outcomes.joined(each)).mean).all():
            raise DataError("its predictions are not all finite")
        scores = outcomes.scores(yes_no=set(np.unique(outcomes.value)) == {0, 1})
        del scores["mae"]
        return Trial(posteriors, scores | self._scaled(outcomes, outcomes.mean), outcomes)

    def naive(self, trial: Trial) -> dict[str, dict[str, float]]:
        """The scores of the naive forecasts, where the future is held out."""
        if self.question.kind != FUTURE:
            return {}
        periods = seasons_of(self.folds[-1].train)
        means, like = (
            pd.concat([naive_means(train, test, periods) for train, test, _ in self.folds]),
            trial.outcomes,
        )
        return {
            str(name): {"rmse": errors(like.value, mean.to_numpy(), like.weight)["rmse"]}
            | self._scaled(like, mean.to_numpy())
            for name, mean in distinct(means).items()
        }

    def losses(self, trial: Trial) -> list[float]:
        """Each way in which one trial may be better than another, in nats."""
        return [math.log(_error(trial.scores) or 1e-300), trial.scores["nll"]]

    def is_closer(self, trial: Trial, other: Trial, by: float) -> bool:
        """Whether its squared error is lower `by` so many standard errors."""
        ours, theirs = (self._errors(each.outcomes, each.outcomes.mean) for each in (trial, other))
        gains = np.bincount(self.groups, trial.outcomes.weight * (theirs**2 - ours**2))
        return bool(gains.mean() > by * gains.std() / len(gains) ** 0.5)

    def weights(self, trials: Sequence[Trial], least: float = 0.0, rows: Any = slice(None)) -> np.ndarray:
        each = _stacked(trials)
        misses = self._errors(each, each.mean)[:, rows]
        groups = self.fold if self.question.kind == FUTURE and len(self.folds) > 1 else self.groups  # origins
        return stack(misses, each.log_prob[:, rows], each.weight[0, rows], groups[rows], least)

    def answer(
        self,
        trials: Sequence[Trial],
        weights: np.ndarray,
        least: float = 0.0,
        baselines: dict[str, dict[str, float]] | None = None,
        biases: Trial | None = None,
        calibrates: bool = True,
    ) -> Answer:
        """That of their mixture. Each half of the rows checks the weights and spread of the other half."""
        each, every = _stacked(trials), np.ones(len(self.fold), bool)
        best = each.log_prob[np.argmin([trial.scores["nll"] for trial in trials])]

        def spreads(mixed: Outcomes, rows: np.ndarray) -> np.ndarray:
            nll = np.average(-best[rows], weights=mixed.weight[rows])
            return self._spreads(mixed, rows, nll) if calibrates else np.ones(1)

        half = (self.fold if len(self.folds) > 1 else self.groups) % 2 == 0
        halves, checked = [half, ~half] if not half.all() else [], _mixed(each, weights)
        for rows in halves:
            mixed = _mixed(each, self.weights(trials, least, ~rows))
            mixed = calibration.stretched(mixed, self._at_labels(spreads(mixed, ~rows)))
            checked = Outcomes(*(np.where(rows, new, old) for new, old in zip(mixed, checked, strict=True)))
        check = Check.of(
            sums_by_cell(checked, biases.outcomes.mean if biases else np.nan, every.cumsum() - 1)
        )
        check = check._replace(together=calibration.chance_of(checked, self.groups))
        error = _error({"rmse": check.rmse} | self._scaled(checked, checked.mean))
        ratios = {
            name: error / _error(scores) for name, scores in (baselines or {}).items() if _error(scores)
        }
        found = spreads(_mixed(each, weights), every).tolist()
        shared = self._shared(trials, weights, checked, halves) if calibrates else {}
        kind, asked = self.question.kind, str(self.question)
        return Answer(weights.tolist(), check, kind, asked, found, ratios=ratios, **shared)

    def _spreads(self, mixed: Outcomes, rows: np.ndarray, nll: float) -> np.ndarray:
        """That of each variable, which stays near the last, that of all."""
        usual = calibration.spread_of(mixed.take(rows), self.groups[rows], nll)
        if self.variables is None:
            return np.array([usual])
        labels = self._at_labels(np.arange(count := self.folds[0].test.size[self.variables]))
        each = (rows & (labels == label) for label in range(count))
        return np.array(
            [*(calibration.spread_of(mixed.take(x), self.groups[x], near=usual) for x in each), usual]
        )

    def _at_labels(self, spreads: np.ndarray) -> np.ndarray:
        if self.variables is None:
            return spreads
        labels = torch.cat([fold.test.index[self.variables] for fold in self.folds]).cpu().numpy()
        return spreads.take(labels, mode="clip")

    def _shared(
        self, trials: Sequence[Trial], weights: np.ndarray, checked: Outcomes, halves: list[np.ndarray]
    ) -> dict[str, Any]:
        """What the rows that were held out together have in common, and how their totals have then done."""
        if (kind := self.question.kind) == CELLS:
            return {}
        modes, rng = self.folds[0].test.modes, np.random.default_rng(0)
        together = [k for k, mode in enumerate(modes) if mode in self.question.modes]
        keys = self._numbered([keys_together(fold.test, kind, together) for fold in self.folds])
        if keys.max() + 1 == len(keys):
            return {}
        members = [
            (trial, math.ceil(DRAWS * weight))
            for trial, weight in zip(trials, weights, strict=True)
            if weight
        ]
        draws = [
            np.concatenate(
                [self._predictions(x.posteriors[k], k).joint(count, True, k) for x, count in members]
            )
            for k in range(len(self.folds))
        ]
        drawn = normal_scores(np.hstack(draws), rng)
        expected = np.mean([calibration.means_by(keys, scores) ** 2 for scores in drawn], 0)
        means, held = (
            calibration.means_by(keys, calibration.scores_of(checked)),
            np.full(len(expected), np.nan),
        )
        independent = len(self.folds) if kind == FUTURE else len(means)
        for rows in halves:
            own = calibration.means_by(keys, rows) > 0.5
            share = calibration.shared_of(means[~own], expected[~own], independent)
            held[own] = means[own] ** 2 <= REACH**2 * (share + (1 - share) * expected[own])
        shared = calibration.shared_of(means, expected, independent)
        return {"shared": round(shared, 3), "together": together, "totals": float(held.mean())}

    def _predictions(self, posterior: Any, k: int) -> Any:
        return posterior._predictions(
            posterior._fitted.read(self.folds[k].test, with_values=True), warn=False
        )

    def _errors(self, outcomes: Outcomes, mean: np.ndarray) -> np.ndarray:
        return (mean - outcomes.value) / (1.0 if self.scales is None else self.scales)

    def _scaled(self, outcomes: Outcomes, mean: np.ndarray) -> dict[str, float]:
        error = np.average(self._errors(outcomes, mean) ** 2, weights=outcomes.weight) ** 0.5
        return {} if self.scales is None else {"scaled_rmse": float(error)}

    def _numbered(self, keys: list[np.ndarray]) -> np.ndarray:
        """From 0, with no number in two folds."""
        return pd.MultiIndex.from_arrays([self.fold, np.concatenate(keys)]).factorize()[0]


class RankValidation(Validation):
    """Of held-out events, by where the last mode's labels are ranked. It has one fold."""

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        return Trial(posteriors, self._ranked(posteriors[0]))

    def naive(self, trial: Trial) -> dict[str, dict[str, float]]:
        return {}

    def losses(self, trial: Trial) -> list[float]:
        return [-trial.scores["ndcg"]]

    def weights(self, trials: Sequence[Trial], least: float = 0.0, rows: Any = None) -> np.ndarray:
        """Equal ones for the best few. A rank has no slope, and is too noisy to set more than their count."""
        order = np.argsort([-trial.scores["ndcg"] for trial in trials], kind="stable")
        members = [trials[k].posteriors[0] for k in order]
        mixtures = (
            EnsemblePosterior(members[:n], Answers.plain([1 / n] * n)) for n in range(1, len(order) + 1)
        )
        scores = np.array([self._ranked(mixture)["ndcg"] for mixture in mixtures])
        count = np.flatnonzero(scores >= NEARLY * scores.max())[-1] + 1
        return np.isin(np.arange(len(order)), order[:count]) / count

    def answer(self, trials: Sequence[Trial], weights: np.ndarray, *given: Any, **more: Any) -> Answer:
        return Answer(weights.tolist())

    def _ranked(self, posterior: Posterior) -> dict[str, float]:
        train, test, _ = self.folds[0]
        return posterior.score_top(test, train.modes[-1], exclude=train)


def _error(scores: dict[str, float]) -> float:
    return scores.get("scaled_rmse", scores["rmse"])


def _stacked(trials: Sequence[Trial]) -> Outcomes:
    """(trials, rows), with log densities that can be compared."""
    each = Outcomes(*np.stack([trial.outcomes for trial in trials], 1))
    return each._replace(
        log_prob=comparable(torch.tensor(each.log_prob), torch.tensor(each.has_mass > 0)).numpy()
    )


def _mixed(each: Outcomes, weights: np.ndarray) -> Outcomes:
    """Those of the mixture."""
    each, weights = each.take(weights > 0), weights[weights > 0]
    mean, log_prob = weights @ each.mean, scipy.special.logsumexp(each.log_prob, 0, weights[:, None])
    std = np.sqrt(weights @ (each.std**2 + (each.mean - mean) ** 2))
    ranks = weights @ each.below, weights @ each.through
    return Outcomes(
        each.value[0],
        each.weight[0],
        mean,
        log_prob,
        *ranks,
        each.has_mass.max(0),
        std,
        each.is_coarse.min(0),
    )
