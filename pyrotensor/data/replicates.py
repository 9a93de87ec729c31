"""Entries that share a cell."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.memo import memoised
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import cell_numbers, hashed

if TYPE_CHECKING:
    from pyrotensor.data.entries import Entries
    from pyrotensor.data.observations import Observations


def cell_columns(data: Observations, timed: bool) -> list[Tensor]:
    """Whole numbers that are equal within a cell. For a model that reads times, a cell has one time.

    Entries whose covariates differ are in different cells.
    """
    times = [data.times.contiguous().view(torch.int64)] if timed and data.times is not None else []
    keys = [] if data._covariates is None else data._covariates.keys(data.values.device)
    return [*data.index.values(), *times, *keys]


def cells_of(data: Observations, timed: bool) -> Tensor:
    """Each entry's cell, numbered from 0."""
    return hashed(cell_columns(data, timed)).unique(return_inverse=True)[1]


def averaged(data: Entries, cells: Tensor) -> Entries:
    """One entry for each cell, with the mean of its values and of its weights."""
    counts, weights = cells.bincount(), data._weights_or_ones()
    first, totals = cells.argsort(stable=True)[counts.cumsum(0) - counts], cells.bincount(weights)
    return replace(
        data._take(first),
        values=cells.bincount(weights * data.values) / totals,
        weights=None if data.weights is None else totals / counts,
    )


@memoised
def counted(data: Observations) -> Observations:
    """One entry for each cell whose counts add up to more than 0."""
    data._require_counts()
    if data.exposures is not None:
        raise DataError(f"a table of events takes no exposure, such as column {data._exposure_name!r}")
    if data.weights is not None:
        data = replace(data, values=data.values * data.weights, weights=None, _weight_name=None)
        data.refuse(data.values % 1 != 0, "is the count times its weight, which is not a whole number")
    if not data.values.any():
        raise DataError(f"every count in column {data._value_name!r} is 0")
    kept = data._take(data.values.nonzero()[:, 0])
    numbers = cell_numbers(list(kept.index.values()))
    _, first = np.unique(numbers.cpu().numpy(), return_index=True)
    counts = kept.values.new_zeros(len(first)).index_add_(0, numbers, kept.values)
    return replace(kept._take(first), values=counts, _rows=pd.RangeIndex(len(first)))
