"""Entries that share a cell."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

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

SURE, LEAST_FREEDOM = 3.0, 30  # standard errors of a kurtosis, and values from which it shows an outlier
NEARLY_ALL = 0.9  # of the repeated cells. With more that differ, their scatter is there to be learned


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


class Shared(NamedTuple):
    """The `positions` of the entries that share a cell, in order, and their `cells`, numbered from 0."""

    positions: Tensor
    cells: Tensor

    def first(self) -> Tensor:
        """The position of each cell's first entry."""
        return _by_cell(self.positions, self.cells, "amin")


def shared_cells(data: Observations, timed: bool) -> Shared | None:
    """None where each entry has a cell of its own, which costs one sort to find out."""
    if data._is_whole_array:
        return None
    bits = hashed(cell_columns(data, timed))
    ordered = np.sort(bits.cpu().numpy())
    if not len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
        return None
    cells = torch.from_numpy(pd.Index(pd.unique(twice)).get_indexer(bits.cpu().numpy())).to(bits)
    positions = (cells >= 0).nonzero()[:, 0]
    return Shared(positions, cells[positions])


def without_copies(data: Entries, shared: Shared | None) -> tuple[Entries, Shared | None]:
    """Equal rows of a cell are copies, unless they may be values that happen to agree, as ratings do.

    They are taken for copies if the whole table is there several times, or if nearly all cells repeat so.
    """
    if shared is None:
        return data, None
    positions, cells = shared
    columns = [each[positions].view(torch.int64) for each in (data.values, data.weights) if each is not None]
    kinds = torch.from_numpy(pd.factorize(hashed([cells, *columns]).cpu().numpy())[0]).to(cells)
    counts = kinds.bincount()
    if len(counts) == len(kinds):
        return data, shared
    times = int(np.gcd.reduce(counts.cpu().numpy())) if len(positions) == len(data) else 1
    is_alike = _by_cell(kinds, cells, "amin") == _by_cell(kinds, cells, "amax")
    turn = kinds.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[kinds]  # among its equals
    if times > 1:
        is_copy = turn >= counts[kinds] // times
    elif is_alike.all() or _are_mostly_copies(data, shared, is_alike):
        is_copy = turn > 0
    else:
        return data, shared
    kept = torch.ones_like(data.values, dtype=torch.bool).index_fill_(0, positions[is_copy], False)
    data = data._take(kept.nonzero()[:, 0])
    shared = shared_cells(data, data.clock is not None)
    return without_copies(data, shared) if times > 1 else (data, shared)


def _are_mostly_copies(data: Observations, shared: Shared, is_alike: Tensor) -> bool:
    """Only a value that is in no other cell tells, since it would hardly come twice by chance."""
    values, (positions, cells) = pd.factorize(data.values.cpu().numpy())[0], shared
    everywhere = torch.from_numpy(values).to(cells)
    pairs = hashed([cells, everywhere[positions]]).unique(return_inverse=True)[1]
    tells = pairs.bincount()[pairs] == everywhere.bincount()[everywhere[positions]]
    return bool(is_alike[cells[tells].unique()].double().mean() > NEARLY_ALL)


def _by_cell(numbers: Tensor, cells: Tensor, how: str) -> Tensor:
    return numbers.new_empty(int(cells.max()) + 1).scatter_reduce_(0, cells, numbers, how, include_self=False)


def scatter_normally(values: Tensor, weights: Tensor, cells: Tensor) -> bool:
    """Whether enough values show, by their kurtosis, that none is an outlier in its cell."""
    totals, freedom = cells.bincount(weights), len(cells) - int(cells.max()) - 1
    deviations = values - (cells.bincount(weights * values) / totals)[cells]
    squares = deviations.square() / (1 / weights - 1 / totals[cells])
    kurtosis = float(squares.square().mean() / squares.mean() ** 2)
    return freedom >= LEAST_FREEDOM and kurtosis < 3 + SURE * (24 / freedom) ** 0.5


def means_and_squares(values: Tensor, weights: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's weighted mean, and its weighted sum of squares around that."""
    means = cells.bincount(weights * values) / cells.bincount(weights)
    return means, cells.bincount(weights * (values - means[cells]).square())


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
