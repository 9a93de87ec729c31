"""Continuous columns, as a density takes them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.data.frames import columns
from pyrotensor.data.frames.spelling import refuse
from pyrotensor.data.units import Units
from pyrotensor.errors import DataError, unknown

MARGIN = 10  # a bound lies as far outside the most extreme value as this many values lie inside it


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Samples(Entries):
    """Each column is a mode, whose labels number its basis functions. The `index` means nothing.

    `points` is (samples, columns), on the scale where each column's bounds are -1 and 1. Those are the
    `table` of the units.
    """

    points: Tensor

    def _to(self, device: Any) -> Self:
        return Entries._to(replace(self, points=self.points.to(device)), device)


def read_points(frame: pd.DataFrame, names: Sequence[Hashable]) -> np.ndarray:
    """(rows, columns), with NaN where a value is missing."""
    columns.require_columns(frame, names)
    for name in names:
        if frame[name].dtype.kind in "mM":
            raise DataError(f"column {name!r} holds times, and a density needs numbers")
    return np.stack([columns.read_values(frame[name]) for name in names], axis=1)


def rescaled(points: Tensor, bounds: Tensor) -> Tensor:
    return 2 * (points - bounds[:, 0]) / (bounds[:, 1] - bounds[:, 0]) - 1


def read_samples(frame: Any, bounds: Any, size: int) -> Samples:
    """The rows that have every value. `bounds` is None, one pair, or pairs by column."""
    if not isinstance(frame, pd.DataFrame) or not frame.shape[1]:
        raise DataError(f"a density takes a DataFrame of continuous columns, not {type(frame).__name__}")
    names = list(frame.columns)
    if len(set(map(str, names))) < len(names):
        raise DataError(f"the table has two columns of the same name, among {names}")
    points = read_points(frame, names)
    complete = ~np.isnan(points).any(1)
    if not complete.any():
        raise DataError("the table has no rows" + " with a value in every column" * bool(len(frame)))
    if not complete.all():
        columns.warn_of_missing(int((~complete).sum()), names[int(np.isnan(points).sum(0).argmax())])
    frame, points = frame[complete], points[complete]
    given = bounds if isinstance(bounds, Mapping) else dict.fromkeys(names, bounds)
    for name in given.keys() - set(names):
        raise unknown("column in bounds", name, names)
    ends = [_bounds(frame[name], points[:, k], given.get(name)) for k, name in enumerate(names)]
    pairs = torch.tensor(ends, dtype=torch.float64)
    labels, ones = dict.fromkeys(names, pd.RangeIndex(size)), pairs.new_ones(len(points))
    index = dict.fromkeys(names, torch.zeros((), dtype=torch.long).expand(len(points)))
    scaled, units = rescaled(torch.from_numpy(points), pairs), Units(table=pairs)
    return Samples(
        tuple(names), index, labels, ones, None, "density", None, frame.index, points=scaled, units=units
    )


def _bounds(column: pd.Series, values: np.ndarray, given: Any) -> tuple[float, float]:
    if given is not None:
        refuse(column, (values < given[0]) | (values > given[1]), f"the value is outside the bounds {given}")
        return given
    ordered, inner = np.sort(values), min(MARGIN, (len(values) - 1) // 2)
    if ordered[0] == ordered[-1]:
        raise DataError(f"column {column.name!r} has one value only, so it has no density; leave it out")
    low, high = ordered[0], ordered[-1]
    most = (high - low) / 10
    return low - min(ordered[inner] - low, most), high + min(high - ordered[-1 - inner], most)
