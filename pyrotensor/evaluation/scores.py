"""The one scorer: what some predictions said of the values that then came."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

LEVEL = 0.9  # of the intervals whose coverage is scored
REACH = NormalDist().inv_cdf((1 + LEVEL) / 2)  # of a Gaussian's, in its stds


class Outcomes(NamedTuple):
    """Arrays with a number for each row, in the user's units.

    `below` and `through` are the probabilities of a smaller value and of one that is no larger. Where a value
    `has_mass`, its `log_prob` is that of a probability and not of a density. A row `is_coarse` if it can
    have only a few values.
    """

    value: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    log_prob: np.ndarray
    below: np.ndarray
    through: np.ndarray
    has_mass: np.ndarray
    std: np.ndarray
    is_coarse: np.ndarray

    @classmethod
    def of(cls, predictive: Any, values: Tensor, weights: Tensor) -> "Outcomes":
        figures = predictive.log_prob(values), *predictive.ranks(values), predictive.has_mass(values)
        columns = values, weights, predictive.mean, *figures, predictive.variance.sqrt(), predictive.is_coarse
        return cls(*(torch.broadcast_to(column, values.shape).cpu().numpy() for column in columns))

    @classmethod
    def joined(cls, parts: list["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))

    def inside(self, level: float = LEVEL) -> np.ndarray:
        """Whether each value is in its central interval."""
        return (self.through >= (1 - level) / 2) & (self.below < (1 + level) / 2)

    def scores(self, yes_no: bool) -> dict[str, float]:
        nll, coverage = np.average([-self.log_prob, self.inside()], 1, self.weight).tolist()
        found = errors(self.value, self.mean, self.weight) | {"nll": nll, "coverage": coverage}
        return found | {"auc": auc(self.mean, self.value == 1, self.weight)} if yes_no else found


def errors(values: np.ndarray, mean: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """The scores that need only a point prediction."""
    squares, mae = np.average([(values - mean) ** 2, abs(values - mean)], 1, weights).tolist()
    return {"rmse": squares**0.5, "mae": mae}


def auc(score: np.ndarray, yes: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a yes outranks a no, with ties as halves. NaN where there is one class only."""
    if yes.all() or not yes.any():
        return float("nan")
    rank = np.unique(score, return_inverse=True)[1]
    ones, zeros = np.bincount(rank, weights * yes), np.bincount(rank, weights * ~yes)
    return float(ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum()))


def ranking_scores(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, float]:
    """The means over the contexts, from each one's hits in the order of rank and its count of events."""
    places, possible = np.arange(1, hits.shape[1] + 1), relevant.clip(max=k)
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    each = {
        "ndcg": hits @ (1 / np.log2(places + 1)) / ideal,
        "recall": hits.sum(1) / relevant,
        "precision": hits.sum(1) / k,
        "map": (hits * hits.cumsum(1) / places).sum(1) / possible,
    }
    return {name: float(values.mean()) for name, values in each.items()}
