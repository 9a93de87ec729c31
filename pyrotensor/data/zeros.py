"""Tables of events, such as clicks, whose absent cells are zeros."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.data.memo import memoised
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import cell_numbers

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

MOST = 10**8  # cells that are drawn
MOST_SPELLED = 2**24  # cells of new labels


@memoised
def cell_shares(data: Observations) -> Tensor:
    """One over the number of entries in each entry's cell."""
    cells = cell_numbers([data.index[mode] for mode in data.modes])
    return 1 / cells.bincount().to(data.values)[cells]


def absent_count(data: Observations) -> float:
    return math.prod(data.size.values()) - round(float(cell_shares(data).sum()))


def _events(data: Observations) -> float:
    return len(data) if data.weights is None else float(data.weights.sum())


def total_weight(data: Observations) -> float:
    """That of the entries and the zeros together."""
    return _events(data) + (data._zeros or 0) * absent_count(data)


def usual_weight(data: Observations) -> float:
    """Such that the zeros outweigh the events by a fixed ratio, but one counts for less than an event."""
    events = _events(data)
    return min(settings.ZEROS_RATIO * events / max(absent_count(data), 1), events / len(data) / 2)


def root_mean_square(data: Observations) -> float:
    """That of the entries and the zeros together, by their weights."""
    return math.hypot(*data._moments) * math.sqrt(_events(data) / total_weight(data))


def with_negatives(data: Observations, count: int, seed: int) -> Observations:
    """These entries, and then a 0 in each of `count` random cells that are absent."""
    rng, present = np.random.default_rng(seed), data._cells()
    absent = torch.from_numpy(draw_absent(present.cpu().numpy(), list(data.size.values()), count, rng))
    return _with_zeros_in(data, absent.to(present), rng.integers(len(data), size=count), None)


def draw_absent(
    present: np.ndarray, shape: Sequence[int], count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` distinct cells, (count, modes), drawn uniformly from those that are not in `present`."""
    cells = _distinct(present)
    taken, total = len(cells), math.prod(shape)
    if count > total - taken:
        raise DataError(
            f"{count:,} zeros were asked for, but only {total - taken:,} cells are absent; lower the ratio"
        )
    if count > MOST:
        raise DataError(f"{count:,} zeros were asked for, and the limit is {MOST:,}; with_zeros() lists none")
    while len(cells) < taken + count:
        if total <= 4 * (taken + count):  # most draws would be rejected
            drawn = np.stack(np.unravel_index(rng.permutation(total), shape), axis=1)
        else:
            drawn = rng.integers(0, shape, size=(int(1.4 * (taken + count - len(cells))) + 10, len(shape)))
        cells = _distinct(np.concatenate([cells, drawn]))
    return cells[taken : taken + count]


def _distinct(cells: np.ndarray) -> np.ndarray:
    return cells[~pd.DataFrame(cells).duplicated().to_numpy()]


def spelled_out(data: Observations, new: dict[Hashable, Tensor], weight: float) -> Observations:
    """These entries, and then a 0 in each absent cell that has one of the `new` labels of some mode."""
    every, slabs = [torch.arange(size).to(data.values.device) for size in data.size.values()], []
    for k, mode in enumerate(data.size):
        slabs.append([*every[:k], new[mode], *every[k + 1 :]])
        every[k] = every[k][~torch.isin(every[k], new[mode])]
    if (count := sum(math.prod(map(len, slab)) for slab in slabs)) > MOST_SPELLED:
        raise DataError(
            f"the new labels have {count:,} cells, and the limit is {MOST_SPELLED:,}: take fewer at a time"
        )
    cells = torch.cat([data._cells(), *(torch.cartesian_prod(*slab) for slab in slabs)])
    numbers = cell_numbers(list(cells.T))
    zeros = cells[len(data) :][~torch.isin(numbers[len(data) :], numbers[: len(data)])]
    return _with_zeros_in(data, zeros, np.full(len(zeros), len(data) - 1), weight)


def _with_zeros_in(data: Observations, cells: Tensor, like: np.ndarray, weight: float | None) -> Observations:
    """A 0 in each of `cells`, whose other columns are those of the entries `like`. None is a weight of 1."""
    zeros = data.values.new_zeros(len(cells))
    weights = torch.cat([data._weights_or_ones(), zeros + (weight or 1.0)])
    return replace(
        data._take(np.r_[np.arange(len(data)), like]),
        index=dict(zip(data.modes, torch.cat([data._cells(), cells]).T.contiguous(), strict=True)),
        values=torch.cat([data.values, zeros]),
        weights=weights if weight or data.weights is not None else None,
        _rows=pd.RangeIndex(len(data) + len(cells)),
        _zeros=None,
    )
