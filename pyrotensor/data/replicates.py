"""Entries that share a cell."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyrotensor.ops.operands import hashed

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
    counts, weights = (
        cells.bincount(),
        torch.ones_like(data.values) if data.weights is None else data.weights,
    )
    first, totals = cells.argsort(stable=True)[counts.cumsum(0) - counts], cells.bincount(weights)
    return replace(
        data._take(first),
        values=cells.bincount(weights * data.values) / totals,
        weights=None if data.weights is None else totals / counts,
    )
