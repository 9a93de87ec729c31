"""Scores of predictions against held-out values."""

import numpy as np
import pandas as pd


def scores(
    predictions: pd.DataFrame, values: np.ndarray, log_prob: np.ndarray, yes_no: bool
) -> dict[str, float]:
    mean, lower, upper = (predictions[name].to_numpy() for name in ("mean", "lower", "upper"))
    result = {
        "rmse": float(np.sqrt(np.mean((values - mean) ** 2))),
        "mae": float(np.mean(np.abs(values - mean))),
        "nll": float(-np.mean(log_prob)),
        "coverage": float(np.mean((lower <= values) & (values <= upper))),
    }
    return result | {"auc": auc(mean, values == 1)} if yes_no else result


def auc(score: np.ndarray, yes: np.ndarray) -> float:
    """The chance that a yes outranks a no, with ties as halves. NaN where there is one class only."""
    ones, zeros = int(yes.sum()), int((~yes).sum())
    if not ones or not zeros:
        return float("nan")
    return float((pd.Series(score).rank().to_numpy()[yes].sum() - ones * (ones + 1) / 2) / (ones * zeros))
