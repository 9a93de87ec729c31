"""Rows that are held out of some fits, to score those and to weigh them."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.errors import DataError
from pyrotensor.evaluation.check import Check, sums_by_cell
from pyrotensor.evaluation.scores import LEVEL, Outcomes
from pyrotensor.evaluation.splits import Pair, dealt, groups_of
from pyrotensor.ops.stacking import stack
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.predict.combined import Blend, Joined, comparable, is_stretchable, stretched

PARTS, MOST_ROWS = (5, 10), 20_000  # a fold is one of so many parts of a small table and of a large one
STRETCH = 1.03  # between the spreads that are tried
NEARLY = 0.998  # of the best ranking's score, which an average of more members may have and still be taken


class Trial(NamedTuple):
    """One model's fit to the first fold, its `scores` over all the folds, and what those come from."""

    posterior: Any
    scores: dict[str, float]
    outcomes: Any = None
    predictives: Sequence[Joined] = ()  # one for each fold


def folds_of(data: Observations, by: Hashable | None, seed: int, rows: int, most: int) -> list[Pair]:
    """At `most` so many pairs (train, test), until they hold out so many `rows`. No cell is cut in two."""
    parts = PARTS[len(data) >= PARTS[1] * rows]
    if by is not None and by not in data.modes:
        return [data.split(1 / parts, seed, by)]
    groups = cells_of(data, timed=True).cpu().numpy() if by is None else groups_of(data, by)
    if groups.max() < 1:
        if by is not None or len(data) < 2:
            raise DataError(f"too few {'rows' if by is None else f'labels of {by!r}'} to hold any out")
        groups = np.arange(len(data))
    parts = min(max(parts, len(data) // MOST_ROWS), int(groups.max()) + 1)
    return dealt(data, groups, parts, min(most, parts, math.ceil(rows * parts / len(data))), seed)


class Validation:
    """Of the values in the `folds`."""

    def __init__(self, folds: Sequence[Pair]) -> None:
        self.folds = folds

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        """From a model's fit to each fold."""
        predictives, parts = [], []
        for posterior, (_, test) in zip(posteriors, self.folds, strict=True):
            predictions = posterior._predictions(posterior._fitted.read(test, with_values=True), warn=False)
            predictives.append(Joined(predictions.chunks(), predictions.support))
            weights = predictions.rows._weights_or_ones()
            parts.append(Outcomes.of(predictives[-1], predictions.values(), weights))
        if not np.isfinite((outcomes := Outcomes.joined(parts)).mean).all():
            raise DataError("its predictions are not all finite")
        scores = outcomes.scores(yes_no=set(np.unique(outcomes.value)) == {0, 1})
        del scores["mae"]
        return Trial(posteriors[0], scores, outcomes, predictives)

    def losses(self, trial: Trial) -> list[float]:
        """Each way in which one trial may be better than another, in nats."""
        return [math.log(trial.scores["rmse"] or 1e-300), trial.scores["nll"]]

    def is_closer(self, trial: Trial, other: Trial, by: float) -> bool:
        """Whether its squared error is lower `by` so many standard errors."""
        ours, theirs = trial.outcomes, other.outcomes
        gains = ours.weight * ((theirs.mean - ours.value) ** 2 - (ours.mean - ours.value) ** 2)
        return bool(gains.mean() > by * gains.std() / len(gains) ** 0.5)

    def weights(self, trials: Sequence[Trial], least: float = 0.0) -> np.ndarray:
        each = Outcomes(*np.stack([trial.outcomes for trial in trials], 1))
        logs = comparable(torch.tensor(each.log_prob), torch.tensor(each.has_mass > 0)).numpy()
        return stack(each.mean - each.value, logs, each.weight[0], least)

    def spread(self, trials: Sequence[Trial], weights: np.ndarray, nll: float) -> float:
        """The stretch nearest to none at which the mixture's intervals hold what they should.

        A mixture of honest members is too wide, since their mean is better than each (Gneiting and Ranjan,
        2013). No stretch is taken that leaves the mixture a worse `nll` than this one.
        """
        if not any(is_stretchable(trial.predictives[0].support) for trial in compress(trials, weights)):
            return 1.0
        shares, spread = trials[0].outcomes.weight / trials[0].outcomes.weight.sum(), 1.0
        chance, check = np.sqrt(LEVEL * (1 - LEVEL) * shares @ shares), self.check(trials, weights)
        side = np.sign(LEVEL - check.coverage)
        while side * (LEVEL - check.coverage) > chance and 0.5 < spread < 2:
            if (check := self.check(trials, weights, spread=spread * STRETCH**side)).nll > nll:
                break
            spread *= STRETCH**side
        return round(float(spread), 3)

    def check(
        self, trials: Sequence[Trial], weights: np.ndarray, biases: Trial | None = None, spread: float = 1.0
    ) -> Check:
        """That of their mixture."""
        parts, start, first = [], 0, trials[0].outcomes
        for members in zip(*(trial.predictives for trial in compress(trials, weights)), strict=True):
            tensor, rows = members[0].mean.new_tensor, slice(start, start := start + len(members[0].mean))
            blend = Blend([stretched(member, spread) for member in members], tensor(weights[weights > 0]))
            parts.append(Outcomes.of(blend, tensor(first.value[rows]), tensor(first.weight[rows])))
        additive = biases.outcomes.mean if biases else np.nan
        return Check.of(sums_by_cell(Outcomes.joined(parts), additive, np.arange(start)))


class RankValidation(Validation):
    """Of held-out events, by where the last mode's labels are ranked. It has one fold."""

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        return Trial(posteriors[0], self._ranked(posteriors[0]))

    def losses(self, trial: Trial) -> list[float]:
        return [-trial.scores["ndcg"]]

    def weights(self, trials: Sequence[Trial], least: float = 0.0) -> np.ndarray:
        """Equal ones for the best few. A rank has no slope, and is too noisy to set more than their count."""
        order = np.argsort([-trial.scores["ndcg"] for trial in trials], kind="stable")
        members = [trials[k].posterior for k in order]
        mixtures = (EnsemblePosterior(members[:n], [1 / n] * n) for n in range(1, len(order) + 1))
        scores = np.array([self._ranked(mixture)["ndcg"] for mixture in mixtures])
        count = np.flatnonzero(scores >= NEARLY * scores.max())[-1] + 1
        return np.isin(np.arange(len(order)), order[:count]) / count

    def check(
        self, trials: Sequence[Trial], weights: np.ndarray, biases: Trial | None = None, spread: float = 1.0
    ) -> Check:
        return Check()

    def spread(self, trials: Sequence[Trial], weights: np.ndarray, nll: float) -> float:
        return 1.0

    def _ranked(self, posterior: Posterior) -> dict[str, float]:
        train, test = self.folds[0]
        return posterior.score_top(test, train.modes[-1], exclude=train)


def validation_of(data: Observations, by: Hashable | None, seed: int, rows: int, most: int) -> Validation:
    if data._zeros:
        return RankValidation(folds_of(data, by, seed, rows, 1))
    return Validation(folds_of(data, by, seed, rows, most))
