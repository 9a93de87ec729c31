"""Rows that are held out of some fits, to score those and to weigh them."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.errors import DataError
from pyrotensor.ops.stacking import stack
from pyrotensor.posterior.check import LEVEL, Check
from pyrotensor.posterior.ensemble_posterior import EnsemblePosterior
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.predict.mixed import Member, comparable, is_stretchable
from pyrotensor.posterior.predict.scores import auc
from pyrotensor.posterior.rows import read_rows

PARTS, MOST_ROWS = (5, 10), 20_000  # a fold is one of so many parts of a small table and of a large one
STRETCH = 1.03  # between the spreads that are tried
NEARLY = 0.998  # of the best ranking's score, which an average of more members may have and still be taken


class Trial(NamedTuple):
    """One model's fit to the first fold, its `scores` over all the folds, and what those come from."""

    posterior: Posterior
    scores: dict[str, float]
    table: np.ndarray
    members: Sequence[Member] = ()  # one for each fold


def folds_of(data: Observations, by: Hashable | None, seed: int, rows: int, most: int) -> list[Any]:
    """At `most` so many pairs (train, test), until they hold out so many `rows`. No cell is cut in two."""
    parts = PARTS[len(data) >= PARTS[1] * rows]
    if by is not None and by not in data.modes:
        return [data.split(1 / parts, seed, by)]
    groups = cells_of(data, timed=True) if by is None else data.index[by].unique(return_inverse=True)[1]
    if (count := int(groups.max()) + 1) < 2:
        if by is not None or len(data) < 2:
            raise DataError(f"too few {'rows' if by is None else f'labels of {by!r}'} to hold any out")
        groups, count = torch.arange(len(data)), len(data)
    parts = min(max(parts, len(data) // MOST_ROWS), count)
    part, whole = (
        (np.random.default_rng(seed).permutation(count) % parts)[groups.cpu()],
        data._with_its_levels(),
    )
    return [
        (whole._take(np.flatnonzero(part != k)), whole._take(np.flatnonzero(part == k)))
        for k in range(min(most, parts, math.ceil(rows * parts / len(data))))
    ]


class Validation:
    """Of the values in the `folds`. A trial's table has the mean, log density, has_mass and two ranks."""

    def __init__(self, folds: Sequence[tuple[Observations, Observations]]) -> None:
        self.folds, self.each, self.values = folds, list[torch.Tensor](), np.empty(0)
        counts = [
            torch.ones(len(test)) if test._weights is None else test._weights.cpu() for _, test in folds
        ]
        self.counts = torch.cat(counts).double().numpy()

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        """From a model's fit to each fold."""
        members, self.each = [], []
        for posterior, (_, test) in zip(posteriors, self.folds, strict=True):
            predictions = posterior._predictions(
                read_rows(posterior._fitted, test, with_values=True), warn=False
            )
            members.append(Member(predictions))
            self.each.append(predictions.values(predictions.rows))
        self.values, table = torch.cat(self.each).cpu().numpy(), self._table(members)
        if not np.isfinite(table[0]).all():
            raise DataError("its predictions are not all finite")
        return Trial(posteriors[0], self._scores(table), table, members)

    def losses(self, trial: Trial) -> list[float]:
        """Each way in which one trial may be better than another, in nats."""
        return [math.log(trial.scores["rmse"] or 1e-300), trial.scores["nll"]]

    def is_surely_closer(self, trial: Trial, other: Trial) -> bool:
        """Whether its squared error is lower by a standard error."""
        gains = self.counts * ((other.table[0] - self.values) ** 2 - (trial.table[0] - self.values) ** 2)
        return bool(gains.mean() > gains.std() / len(gains) ** 0.5)

    def weights(self, trials: Sequence[Trial], least: float = 0.0) -> np.ndarray:
        means, logs, *_ = self._tables(trials)
        return stack(means - self.values, logs, self.counts, least)

    def spread(self, trials: Sequence[Trial], weights: np.ndarray, nll: float) -> float:
        """The stretch nearest to none at which the mixture's intervals hold what they should.

        A mixture of honest members is too wide, since their mean is better than each (Gneiting and Ranjan,
        2013). No stretch is taken that leaves the mixture a worse `nll` than this one.
        """
        if not any(is_stretchable(own.members[0].support) for own in compress(trials, weights)):
            return 1.0
        shares, spread = self.counts / self.counts.sum(), 1.0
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
        trials, weights = list(compress(trials, weights)), weights[weights > 0]
        if spread != 1:
            trials = [
                own._replace(table=self._table([m.stretched(spread) for m in own.members])) for own in trials
            ]
        tables = self._tables(trials)
        mixed = weights @ np.nan_to_num(tables)
        mixed[1] = np.logaddexp.reduce(tables[1] + np.log(weights)[:, None])
        ours, theirs = self.values - mixed[0], self.values - (biases.table[0] if biases else np.nan)
        columns = np.ones_like(ours), ours**2, theirs**2, theirs * (theirs - ours), -mixed[1], _inside(mixed)
        return Check.of(self.counts * np.stack(columns))

    def _table(self, members: Sequence[Member]) -> np.ndarray:
        each = zip(members, self.each, strict=True)
        tables = [torch.stack([own.mean, own.log_prob(y), own.has_mass(y), *own.ranks(y)]) for own, y in each]
        return torch.cat(tables, 1).cpu().numpy()

    def _tables(self, trials: Sequence[Trial]) -> np.ndarray:
        tables = np.stack([trial.table for trial in trials], 1)
        tables[1] = comparable(torch.tensor(tables[1]), torch.tensor(tables[2] > 0)).numpy()
        return tables

    def _scores(self, table: np.ndarray) -> dict[str, float]:
        squares, nll, coverage = np.average(
            [(table[0] - self.values) ** 2, -table[1], _inside(table)], 1, self.counts
        )
        scores = {"rmse": float(squares**0.5), "nll": float(nll), "coverage": float(coverage)}
        is_yes_no = set(np.unique(self.values)) == {0, 1}
        return scores | ({"auc": auc(table[0], self.values == 1, self.counts)} if is_yes_no else {})


def _inside(table: np.ndarray) -> np.ndarray:
    return (table[4] >= (1 - LEVEL) / 2) & (table[3] < (1 + LEVEL) / 2)


class RankValidation(Validation):
    """Of held-out events, by where the last mode's labels are ranked. It has one fold."""

    def trial(self, posteriors: Sequence[Posterior]) -> Trial:
        return Trial(posteriors[0], self._ranked(posteriors[0]), np.empty(0))

    def losses(self, trial: Trial) -> list[float]:
        return [-trial.scores["ndcg"]]

    def weights(self, trials: Sequence[Trial], least: float = 0.0) -> np.ndarray:
        """Equal ones for the best few. A rank has no slope, and is too noisy to set more than their count."""
        order = np.argsort([-trial.scores["ndcg"] for trial in trials], kind="stable")
        members = [trials[k].posterior for k in order]
        scores = np.array(
            [
                self._ranked(
                    EnsemblePosterior(members[:count], [1 / count] * count, pd.DataFrame(), Check())
                )["ndcg"]
                for count in range(1, len(order) + 1)
            ]
        )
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
