"""The weights of a mixture of models, from their predictions of rows that they did not fit.

Stacking (Yao, Vehtari, Simpson and Gelman, 2018) takes the weights with the best log score. A model with the
right spread can win that with a poor mean. So we take the least squared error among the mixtures whose log
score is surely no worse than any one model's. A Dirichlet(2) prior draws few rows' weights toward equal ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

LEAST_LOG = -50.0  # of a row's density under one model, beside the best for that row


def stack(
    errors: np.ndarray, log_densities: np.ndarray, counts: np.ndarray, least: float = 0.0
) -> np.ndarray:
    """Both tables are (models, rows), and a row stands for its count. A weight under `least` becomes 0."""
    weights, kept = np.zeros(len(errors)), np.arange(len(errors))
    logs = np.nan_to_num(log_densities, nan=-np.inf, neginf=-1e300)
    logs, shares = (logs - logs.max(0)).clip(min=LEAST_LOG), counts / counts.sum()
    best = logs[(logs @ shares).argmax()]
    while True:
        own = _weights(errors[kept], np.exp(logs[kept] - best), shares)
        if own.min() >= least or len(kept) == 1:
            weights[kept] = own
            return weights
        kept = kept[own > max(own.min(), min(least / 2, np.median(own)))] if np.ptp(own) else kept[:-1]


def _weights(errors: np.ndarray, ratios: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`ratios` are the densities over those of the best single model."""
    inverse_rows, products = shares @ shares, (errors * shares) @ errors.T
    products = products / (products.diagonal().min() or 1.0)

    def log_score(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ ratios
        return -shares @ np.log(mixed), -ratios @ (shares / mixed)

    def squared_error(weights: np.ndarray) -> tuple[float, np.ndarray]:
        square = weights @ products @ weights + 1e-300
        return np.log(square) / 2, products @ weights / square

    def sure_gain(weights: np.ndarray) -> float:
        """In the log score, less one standard error."""
        gains = np.log(weights @ ratios)
        return float(shares @ gains - np.sqrt(inverse_rows * shares @ (gains - shares @ gains) ** 2))

    equal = np.full(len(errors), 1 / len(errors))
    stacked = _least(log_score, equal, inverse_rows, [])
    floor = min(sure_gain(stacked), 0.0)
    found = _least(
        squared_error, stacked, inverse_rows, [{"type": "ineq", "fun": lambda w: sure_gain(w) - floor}]
    )
    return found if sure_gain(found) > floor - 1e-4 else stacked


def _least(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, prior: float, bounds: list[Any]
) -> np.ndarray:
    def shrunk(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(weights)
        return value - prior * np.log(weights).mean(), slope - prior / weights / len(weights)

    simplex = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    options: Any = {"bounds": [(1e-6, 1)] * len(start), "constraints": [simplex, *bounds], "tol": 1e-9}
    weights = minimize(shrunk, start, jac=True, method="SLSQP", **options).x.clip(min=1e-6)
    return weights / weights.sum()
