"""Tables of events, such as clicks, whose absent cells are zeros."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import cell_numbers

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

MOST_SPELLED = 2**24  # cells of new labels


def cell_shares(data: "Observations") -> Tensor:
    """One over the number of entries in each entry's cell."""
    if "shares" not in data._derived:
        cells = cell_numbers([data.index[mode] for mode in data.modes])
        data._derived["shares"] = 1 / cells.bincount().to(data.values)[cells]
    return data._derived["shares"]


def absent_count(data: "Observations") -> float:
    return math.prod(data.size.values()) - round(float(cell_shares(data).sum()))


def _events(data: "Observations") -> float:
    return len(data) if data._weights is None else float(data._weights.sum())


def total_weight(data: "Observations") -> float:
    """That of the entries and the zeros together."""
    return _events(data) + (data._zeros or 0) * absent_count(data)


def usual_weight(data: "Observations") -> float:
    """Such that the zeros outweigh the events by a fixed ratio, but one counts for less than an event."""
    events = _events(data)
    return min(settings.ZEROS_RATIO * events / max(absent_count(data), 1), events / len(data) / 2)


def root_mean_square(data: "Observations") -> float:
    """That of the entries and the zeros together, by their weights."""
    return math.hypot(*data._moments) * math.sqrt(_events(data) / total_weight(data))


def spelled_out(data: "Observations", new: dict[Hashable, Tensor], weight: float) -> "Observations":
    """These entries, and then a 0 in each absent cell that has one of the `new` labels of some mode."""
    every, slabs = [torch.arange(size).to(data.values.device) for size in data.size.values()], []
    for k, mode in enumerate(data.size):
        slabs.append([*every[:k], new[mode], *every[k + 1 :]])
        every[k] = every[k][~torch.isin(every[k], new[mode])]
    if (count := sum(math.prod(map(len, slab)) for slab in slabs)) > MOST_SPELLED:
        raise DataError(
            f"the new labels have {count:,} cells, and the limit is {MOST_SPELLED:,}: take fewer at a time"
        )
    present = torch.stack([data.index[mode] for mode in data.size], 1)
    cells = torch.cat([present, *(torch.cartesian_prod(*slab) for slab in slabs)])
    numbers = cell_numbers(list(cells.T))
    zeros = cells[len(data) :][~torch.isin(numbers[len(data) :], numbers[: len(data)])]
    weights, none = (
        torch.ones_like(data.values) if data._weights is None else data._weights,
        zeros[:, 0] * 0.0,
    )
    return replace(
        data._take(torch.arange(len(data) + len(zeros)).clamp(max=len(data) - 1)),
        index=dict(zip(data.size, torch.cat([present, zeros]).T.contiguous(), strict=True)),
        values=torch.cat([data.values, none.double()]),
        _weights=torch.cat([weights, none.double() + weight]),
        _rows=pd.RangeIndex(len(data) + len(zeros)),
        _zeros=None,
    )
