"""Weighted sums of some rows' values: totals, means and contrasts."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.frames.columns import read_values, require_columns
from pyrotensor.errors import DataError, require_draws
from pyrotensor.predict.predictions import Predictions

COLUMNS = ["mean", "std", "lower", "upper"]
DRAWS, FEWEST, AT_ONCE = 4000, 200, 2**23  # for a few rows and for very many, and numbers that are held


def summing(frame: pd.DataFrame, by: Any, weights: Any) -> tuple[Any, pd.Index]:
    """The sparse matrix of the `weights`, (rows, groups), and the groups."""
    keys = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    names = (key for key in keys if not isinstance(key, pd.Series | pd.Grouper | np.ndarray))
    require_columns(frame, [name for name in names if name not in frame.index.names])
    groups, index = np.zeros(len(frame), int), pd.RangeIndex(min(len(frame), 1))
    if keys:
        grouped = frame.groupby(keys, observed=True, dropna=False)
        groups, index = grouped.ngroup().to_numpy(), grouped.size().index
    entries = _weights(frame, weights), (np.arange(len(frame)), groups)
    return scipy.sparse.csr_array(entries, (len(frame), len(index))), index


def totals(predictions: Predictions, matrix: Any, level: float) -> np.ndarray:
    """(groups, `COLUMNS`). The mean is the sum of the rows' means, and the rest come from seeded draws."""
    require_draws(FEWEST, rows := len(predictions.rows))
    count = min(max(AT_ONCE // rows, FEWEST), DRAWS)
    batches = range(min(DRAWS // count, 4))
    sums = np.concatenate([predictions.joint(count, True, seed) @ matrix for seed in batches])
    ends = np.quantile(sums, [(1 - level) / 2, (1 + level) / 2], 0, method="inverted_cdf")
    ends = np.where(matrix.min(0).toarray() < 0, ends, ends.clip(min=predictions.floor))
    return np.stack([predictions.means()[0] @ matrix, sums.std(0), *ends], 1)


def _weights(frame: pd.DataFrame, weights: Any) -> np.ndarray:
    if weights is None or (isinstance(weights, Real) and weights not in frame.columns):
        weights = np.full(len(frame), 1.0 if weights is None else weights)
    elif np.ndim(weights) == 0:
        require_columns(frame, [weights])
        weights = frame[weights]
    elif isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        raise DataError(
            "weights is a Series on another index than the rows'; give its values, in their order"
        )
    if np.shape(weights) != (len(frame),):
        raise DataError(f"weights must be a column's name, or a number for each of the {len(frame):,} rows")
    numbers = read_values(pd.Series(weights, frame.index, name=getattr(weights, "name", None) or "weights"))
    if np.isnan(numbers).any():
        raise DataError(f"row {frame.index[np.isnan(numbers).argmax()]!r} has no weight")
    return numbers
