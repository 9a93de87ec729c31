"""Draws that are put in another order, row by row, so that their rows go together (Iman and Conover, 1982).

Each row keeps its own values, and so its distribution and its range.
"""

import numpy as np
import scipy


def normal_scores(draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Those of the ranks of (draws, rows). Ties are broken by one random order."""
    order, scores = rng.permutation(len(draws)), np.empty_like(draws)
    grid = scipy.special.ndtri((np.arange(len(draws)) + 0.5) / len(draws))
    np.put_along_axis(scores, order[draws[order].argsort(0, kind="stable")], grid[:, None], 0)
    return scores


def coupled(
    draws: np.ndarray, loadings: np.ndarray, keys: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Rows of one key get the correlation of their `loadings`, (rows, factors), which have a norm up to 1.

    A factor's value at a key is the standardised sum of that key's rows in another draw. So it changes from
    one key to the next, as from one time to the next, just as the rows themselves do.
    """
    if len(draws) < 2 or not loadings.any():
        return draws
    scores, keys = normal_scores(draws, rng), np.unique(keys, return_inverse=True)[1]
    sums = scores @ scipy.sparse.csr_array((np.ones(len(keys)), (np.arange(len(keys)), keys)))
    sums /= sums.std(0).clip(min=1e-9)
    scores *= np.sqrt((1 - (loadings**2).sum(1)).clip(min=0))
    for loading in loadings.T:
        scores += loading * rng.permutation(sums)[:, keys]
    result = np.empty_like(draws)
    np.put_along_axis(result, scores.argsort(0), np.sort(draws, 0), 0)
    return result
