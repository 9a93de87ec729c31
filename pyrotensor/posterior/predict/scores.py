"""Scores of predictions against held-out values."""

from functools import partial

import numpy as np
import pandas as pd


def scores(
    predictions: pd.DataFrame, values: np.ndarray, log_prob: np.ndarray, weights: np.ndarray, yes_no: bool
) -> dict[str, float]:
    mean, lower, upper = (predictions[name].to_numpy() for name in ("mean", "lower", "upper"))
    average = partial(np.average, weights=weights)
    result = {
        "rmse": float(np.sqrt(average((values - mean) ** 2))),
        "mae": float(average(np.abs(values - mean))),
        "nll": float(-average(log_prob)),
        "coverage": float(average((lower <= values) & (values <= upper))),
    }
    return result | {"auc": auc(mean, values == 1, weights)} if yes_no else result


def auc(score: np.ndarray, yes: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """The chance that a yes outranks a no, with ties as halves. NaN where there is one class only."""
    if yes.all() or not yes.any():
        return float("nan")
    rank = np.unique(score, return_inverse=True)[1]
    ones, zeros = np.bincount(rank, weights * yes), np.bincount(rank, weights * ~yes)
    return float(ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum()))
