"""Entries that share a cell."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.ops.operands import hashed

if TYPE_CHECKING:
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


def cells_in_order(data: Observations) -> np.ndarray:
    """Each entry's cell, with its time, numbered as the cells first come.

    Bare events are each their own, since there a cell's count is what is observed.
    """
    if not (data._has_values or data._zeros) and (data.values == 1).all():
        return np.arange(len(data))
    return pd.factorize(hashed(cell_columns(data, timed=True)).cpu().numpy())[0]


def some_cells(data: Observations, count: int, rng: np.random.Generator) -> np.ndarray:
    """Which entries are in random cells that hold `count` together, or as nearly as whole cells can."""
    cells = cells_in_order(data)
    sizes = np.bincount(cells)
    left, chosen = rng.permutation(len(sizes)), np.zeros(len(sizes), dtype=bool)
    while len(left):
        taken = max(int(sizes[left].cumsum().searchsorted(count, "right")), 1)
        chosen[left[:taken]], count = True, count - int(sizes[left[:taken]].sum())
        left = left[taken:][sizes[left[taken:]] <= count]
    return chosen[cells]


def averaged(data: Observations, cells: Tensor) -> Observations:
    """One entry for each cell, with the mean of its values and of its weights."""
    counts, weights = (
        cells.bincount(),
        torch.ones_like(data.values) if data._weights is None else data._weights,
    )
    first, totals = cells.argsort(stable=True)[counts.cumsum(0) - counts], cells.bincount(weights)
    return replace(
        data._take(first),
        values=cells.bincount(weights * data.values) / totals,
        _weights=None if data._weights is None else totals / counts,
    )
