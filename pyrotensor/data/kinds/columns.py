"""A table's entries, variable by variable."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.data.kinds.kind import grouped
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.ops import shards
from pyrotensor.ops.operands import cell_numbers

FEW = 10  # values, below which a variable cannot show its own kind


@dataclass(frozen=True, eq=False)
class Column:
    """One variable's values, in the order of their `times`, and the numbers of their other `labels`."""

    values: Tensor
    labels: Tensor  # (modes, values)
    times: Tensor | None

    def growth(self) -> tuple[float, float]:
        """By how much the later half of the values goes below the earlier half, and above it."""
        if self.times is None or len(self.values) < 2:
            return 0.0, 0.0
        early, late = self.values.tensor_split(2)
        return max(float(early.min() - late.min()), 0.0), max(float(late.max() - early.max()), 0.0)

    def surprise(self, hidden: Tensor) -> float:
        """The variance of a number for each value, beside the step before it or its other labels' means.

        With no times, any of several modes may be years, whose labels are in order.
        """
        steps = [hidden[later] - hidden[earlier] for earlier, later in self._neighbours]
        for index in self.labels:
            if 4 * len(index.unique()) <= len(index):
                hidden = hidden - (index.bincount(hidden) / index.bincount())[index]
        return min(float(left.var(correction=0)) for left in [hidden, *steps])

    @cached_property
    def _neighbours(self) -> list[tuple[Tensor, Tensor]]:
        """For each way to line most values up in series: the positions of some, and of the next of each."""
        labels, places, found = list(self.labels), torch.arange(len(self.values), device="cpu"), []
        ways = [(places, labels)] if self.times is not None else []
        if self.times is None and len(labels) > 1:
            ways = [(x.argsort(stable=True), labels[:k] + labels[k + 1 :]) for k, x in enumerate(labels)]
        for order, others in ways:
            series, within = cell_numbers([0 * places, *others])[order].sort(stable=True)
            order, goes_on = order[within], series.diff() == 0
            if 2 * goes_on.sum() >= len(places):
                found.append((order[:-1][goes_on], order[1:][goes_on]))
        return found


@memoised
def columns_of(data: Observations, by: Hashable | None) -> dict[int, Column]:
    """Those of the labels of `by` that have entries, in any process. With None, all values are one column."""
    index = torch.stack([torch.zeros_like(data.values, dtype=torch.long), *data.index.values()]).cpu()
    own = data.values.detach().cpu(), index, None if data.times is None else data.times.cpu()
    values, index, times = (x[0] if len(x) == 1 or x[0] is None else torch.cat(x, -1) for x in _of_all(own))
    if times is not None:
        times, order = times.sort(stable=True)
        values, index = values[order], index[:, order]
    at = 0 if by is None else 1 + list(data.index).index(by)
    others = index[[k for k in range(1, len(index)) if k != at]]
    return {
        k: Column(values[rows], others[:, rows], None if times is None else times[rows])
        for k, rows in grouped(range(1 if by is None else data.size[by]), index[at])
    }


def _of_all(own: tuple[Tensor | None, ...]) -> list[list[Tensor]]:
    return list(map(list, zip(*shards.each(own), strict=True)))
