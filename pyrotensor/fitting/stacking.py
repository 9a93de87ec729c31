"""Rows that are held out of some fits, to score those and to weigh them."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyrotensor.data.time.periods import seasons_of
from pyrotensor.errors import DataError
from pyrotensor.evaluation.imitation import Fold
from pyrotensor.evaluation.layout import FUTURE
from pyrotensor.evaluation.naive import distinct, naive_means
from pyrotensor.evaluation.questions import Question
from pyrotensor.evaluation.scores import Outcomes, errors
from pyrotensor.ops.stacking import stack
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.predict.answers import Answers
from pyrotensor.predict.combined import comparable

NEARLY = 0.998  # of the best ranking's score, which an average of more members may have and still be taken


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
        self.groups = self.numbered([fold.groups for fold in folds])

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        """From a model's fit to each fold."""
        each = [self.predictions(posterior, k).outcomes() for k, posterior in enumerate(posteriors)]
        if not np.isfinite((outcomes := Outcomes.joined(each)).mean).all():
            raise DataError("its predictions are not all finite")
        scores = outcomes.scores(yes_no=set(np.unique(outcomes.value)) == {0, 1})
        del scores["mae"]
        return Trial(posteriors, scores | self.scaled(outcomes, outcomes.mean), outcomes)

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
            | self.scaled(like, mean.to_numpy())
            for name, mean in distinct(means).items()
        }

    def losses(self, trial: Trial) -> list[float]:
        """Each way in which one trial may be better than another, in nats."""
        return [math.log(error_of(trial.scores) or 1e-300), trial.scores["nll"]]

    def is_closer(self, trial: Trial, other: Trial, by: float) -> bool:
        """Whether its squared error is lower `by` so many standard errors."""
        ours, theirs = (self._errors(each.outcomes, each.outcomes.mean) for each in (trial, other))
        gains = np.bincount(self.groups, trial.outcomes.weight * (theirs**2 - ours**2))
        return bool(gains.mean() > by * gains.std() / len(gains) ** 0.5)

    def weights(self, trials: Sequence[Trial], least: float = 0.0, rows: Any = slice(None)) -> np.ndarray:
        each = stacked(trials)
        misses = self._errors(each, each.mean)[:, rows]
        groups = self.fold if self.question.kind == FUTURE and len(self.folds) > 1 else self.groups  # origins
        return stack(misses, each.log_prob[:, rows], each.weight[0, rows], groups[rows], least)

    def predictions(self, posterior: Any, k: int) -> Any:
        return posterior._predictions(
            posterior._fitted.read(self.folds[k].test, with_values=True), warn=False
        )

    def _errors(self, outcomes: Outcomes, mean: np.ndarray) -> np.ndarray:
        return (mean - outcomes.value) / (1.0 if self.scales is None else self.scales)

    def scaled(self, outcomes: Outcomes, mean: np.ndarray) -> dict[str, float]:
        error = np.average(self._errors(outcomes, mean) ** 2, weights=outcomes.weight) ** 0.5
        return {} if self.scales is None else {"scaled_rmse": float(error)}

    def numbered(self, keys: list[np.ndarray]) -> np.ndarray:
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

    def _ranked(self, posterior: Posterior) -> dict[str, float]:
        train, test, _ = self.folds[0]
        return posterior.score_top(test, train.modes[-1], exclude=train)


def error_of(scores: dict[str, float]) -> float:
    """In the rows' own scales, where they have those."""
    return scores.get("scaled_rmse", scores["rmse"])


def stacked(trials: Sequence[Trial]) -> Outcomes:
    """(trials, rows), with log densities that can be compared."""
    each = Outcomes(*np.stack([trial.outcomes for trial in trials], 1))
    return each._replace(
        log_prob=comparable(torch.tensor(each.log_prob), torch.tensor(each.has_mass > 0)).numpy()
    )
