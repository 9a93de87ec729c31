"""The weights of a mixture of models, from their predictions of rows that they did not fit.

Stacking (Yao, Vehtari, Simpson and Gelman, 2018) takes the weights with the best log score. A model with the
right spread can win that with a poor mean. So we take the least squared error among the mixtures whose log
score is surely no worse than any one model's. A prior worth one row draws the weights toward equal ones.
"""

import numpy as np
import scipy

HALVINGS = 6  # of the balance between the two scores
FAR_OFF = 3.0  # times the least error. Only that prior could give such a model over a tenth of the weight
LEAST_LOG = -50.0  # of a row's density under one model, beside the best for that row


def stack(
    errors: np.ndarray, log_densities: np.ndarray, counts: np.ndarray, groups: np.ndarray, least: float = 0.0
) -> np.ndarray:
    """Both tables are (models, rows), and a row stands for its count. The rows of one of the `groups`
    may say no more than one would. A weight under `least` becomes 0.
    """
    weights, squares = np.zeros(len(errors)), errors**2 @ counts
    kept = np.flatnonzero(squares <= FAR_OFF**2 * squares.min())
    logs = np.nan_to_num(log_densities, nan=-np.inf, neginf=-1e300)
    logs, shares = (logs - logs.max(0)).clip(min=LEAST_LOG), counts / counts.sum()
    best = logs[kept[(logs[kept] @ shares).argmax()]]
    while True:
        found = _weights(errors[kept], np.exp(logs[kept] - best), shares, np.bincount(groups, shares))
        if found.min() >= least or len(kept) == 1:
            weights[kept] = found
            return weights
        cut = max(found.min(), min(least / 2, np.median(found)))
        kept = kept[found > cut] if np.ptp(found) else kept[:-1]


def _weights(errors: np.ndarray, ratios: np.ndarray, shares: np.ndarray, of_groups: np.ndarray) -> np.ndarray:
    """`ratios` are the densities over those of the best single model."""
    inverse_rows, products = of_groups @ of_groups, (errors * shares) @ errors.T

    def optimum(emphasis: float) -> np.ndarray:
        """Of the log score, with that share of it replaced by the log of the RMSE."""

        def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scipy.special.softmax(logits)
            mixed, square = weights @ ratios + 1e-300, weights @ products @ weights + 1e-300
            value = emphasis * np.log(square) / 2 - (1 - emphasis) * shares @ np.log(mixed)
            slope = emphasis * products @ weights / square - (1 - emphasis) * ratios @ (shares / mixed)
            prior, prior_slope = scipy.special.log_softmax(logits).mean(), 1 / len(weights) - weights
            by_logits = weights * (slope - weights @ slope)
            return value - inverse_rows * prior, by_logits - inverse_rows * prior_slope

        start, options = np.zeros(len(errors)), {"ftol": 1e-12, "gtol": 1e-8}
        found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return scipy.special.softmax(found.x)

    def is_no_worse(weights: np.ndarray) -> bool:
        """Whether the log score gains at least its standard error. A large gain is no cause for doubt."""
        gains = np.log(weights @ ratios + 1e-300)
        spread = shares @ (gains - shares @ gains).clip(max=0) ** 2
        return bool(shares @ gains >= np.sqrt(2 * inverse_rows * spread) - 1e-9)

    if is_no_worse(weights := optimum(1.0)):
        return weights
    low, high, weights = 0.0, 1.0, optimum(0.0)
    for _ in range(HALVINGS):
        if is_no_worse(trial := optimum(middle := (low + high) / 2)):
            low, weights = middle, trial
        else:
            high = middle
    return weights
