"""Whether the columns of a matrix with gaps share one noise, beside a few components.

Factor analysis gives each column its own noise, and probabilistic PCA gives all the same. Both are fitted
by EM with the rows' scores integrated out, so that no column's noise can pass for a component for free.
"""

from typing import NamedTuple

import numpy as np

MOST_RANK, MOST_STEPS = 8, 60
SETTLED = 0.05  # nats that a step gains, below which EM ends
SURE = 3.0  # nats, which are odds of 20 to 1
LEAST_NOISE = 1e-10  # as a share of a column's variance


class Analysis(NamedTuple):
    """The `loadings` have the columns' means in their last column. `noise` has their variances."""

    loadings: np.ndarray
    noise: np.ndarray
    log_likelihood: float = -np.inf


def has_one_noise(matrix: np.ndarray) -> bool:
    """Whether BIC prefers that to a noise for each, at the rank which it prefers with those. NaN is a gap.

    A column's noise may be too hard to tell from a component to show either. So one noise must also clearly
    beat one that grows with each column's spread, and one that grows from the narrow columns to the wide.
    """
    std, (rows, columns) = np.nanstd(matrix, axis=0), matrix.shape
    values, known = np.nan_to_num((matrix - np.nanmean(matrix, axis=0)) / std), np.isfinite(matrix)
    price, (_, sizes, axes) = np.log(rows) / 2, np.linalg.svd(values, full_matrices=False)
    best, best_score = None, -np.inf
    for rank in range(min(MOST_RANK, columns - 2, rows // 3) + 1):
        loadings = np.c_[axes[:rank].T * sizes[:rank] / np.sqrt(rows), np.zeros(columns)]
        found = _fitted(values, known, Analysis(loadings, np.full(columns, 0.5)), None)
        if (score := found.log_likelihood - price * rank * (columns - (rank - 1) / 2)) < best_score:
            break
        best, best_score = found, score
    if best is None:
        return False
    is_wide = std > np.sqrt(std.min() * std.max())
    sizes = np.where(is_wide, np.median(std[is_wide]), np.median(std[~is_wide])) if is_wide.any() else std
    shared, *scaled = (
        _fitted(values, known, best, (std / x) ** 2).log_likelihood for x in (std.max(), std, sizes)
    )
    return bool(shared > max(best.log_likelihood - price * (columns - 1), max(scaled) + SURE))


def _fitted(values: np.ndarray, known: np.ndarray, start: Analysis, units: np.ndarray | None) -> Analysis:
    """With `units`, each column's noise times its own one of those is the same."""
    (loadings, noise, _), last, counts = start, -np.inf, known.sum(0)
    rank = loadings.shape[1] - 1
    for step in range(MOST_STEPS):
        if units is not None:
            noise = (
                np.average(noise * units, weights=counts) / units
                if step
                else np.median(noise * units) / units
            )
        scores, covariance, log_likelihood = _scores(values, known, loadings, noise)
        if log_likelihood - last < SETTLED:
            break
        last, regressors = log_likelihood, np.c_[scores, np.ones(len(scores))]
        doubt = np.tensordot(known.T, np.pad(covariance, ((0, 0), (0, 1), (0, 1))), 1)
        gram = doubt + np.tensordot(known.T, regressors[:, :, None] * regressors[:, None], 1)
        loadings = np.linalg.solve(gram + LEAST_NOISE * np.eye(rank + 1), (values.T @ regressors)[..., None])[
            ..., 0
        ]
        squares = (known * (values - regressors @ loadings.T) ** 2).sum(0)
        noise = ((squares + np.einsum("ca,cab,cb->c", loadings, doubt, loadings)) / counts).clip(LEAST_NOISE)
        # Giving the scores their prior's mean and spread saves the many steps that little noise would need.
        centre = scores.mean(0)
        spread = covariance.mean(0) + (scores - centre).T @ (scores - centre) / len(scores)
        loadings = np.c_[loadings[:, :rank] @ np.linalg.cholesky(spread), loadings @ np.r_[centre, 1]]
    return Analysis(loadings, noise, max(last, log_likelihood))


def _scores(
    values: np.ndarray, known: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each row's posterior mean and covariance, and the log likelihood of all, less a constant."""
    slopes, centred, weights = loadings[:, :-1], values - loadings[:, -1], known / noise
    precision = np.eye(slopes.shape[1]) + np.tensordot(weights, slopes[:, :, None] * slopes[:, None], 1)
    covariance = np.linalg.inv(precision)
    scores = np.einsum("nab,nb->na", covariance, (weights * centred) @ slopes)
    squares = (weights * (centred - scores @ slopes.T) ** 2).sum() + (scores**2).sum()
    log_dets = known.sum(0) @ np.log(noise) + np.linalg.slogdet(precision)[1].sum()
    return scores, covariance, -float(squares + log_dets) / 2
