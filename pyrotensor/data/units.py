"""Between a user's values and the standardised ones that a model sees."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data.frames.levels import Levels
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.repeats import Repeats
from pyrotensor.data.side.side import NOTHING, Side
from pyrotensor.ops import shards
from pyrotensor.ops.dense import MANY
from pyrotensor.ops.offsets import overwhelming_slopes, working_scale

_IN_USE: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()


def standardised(values: Tensor, offset: Any, scale: Any) -> Tensor:
    """Each run of a model on a large table asks for these. They share one copy, while any holds it."""
    if len(values) < MANY or isinstance(offset, Tensor) or values.requires_grad:
        return (values - offset) / scale
    if (found := _IN_USE.get(key := (id(values), values._version, offset, scale))) is None:
        found = _IN_USE[key] = (values - offset).div_(scale)
        vars(found)["source"] = values  # so that its id is not used again
    return found


@dataclass(frozen=True, eq=False)
class Units:
    """A user's value is `offset` + `scale` x the value that the model sees.

    Each label of the mode `by` has its own two numbers instead, in a row of `table`, unless it has had no
    entry: its row is then NaN, or missing. A third number is 1 while all of a label's values have been equal.
    `levels` are those of ordered answers. `repeats` is set where a weight is not so many equal rows.
    `side` has the units of the covariates and the features. `zeros` is the weight of an absent cell, if any.

    Where there are `kinds`, one for each label of `by` or one for all, the two numbers are those of a kind's
    hidden x. A label that has a likelihood of another sort has no kind, and its own units among the `parts`.
    """

    offset: float = 0.0
    scale: float = 1.0
    by: Hashable | None = None
    table: Tensor | None = None
    levels: Levels | None = None
    repeats: Repeats | None = None
    zeros: float | None = None
    side: Side = NOTHING
    kinds: tuple[Kind | None, ...] = ()
    parts: Mapping[int, "Units"] = field(default_factory=dict)

    def of(self, data: Observations) -> tuple[Any, Any]:
        """The offset and the scale: numbers, or one of each for every entry."""
        if self.table is None:
            return self.offset, self.scale
        rows = self._rows(data)[data.index[self.by]]
        return rows[:, 0].nan_to_num(self.offset), rows[:, 1].nan_to_num(self.scale)

    def for_means(self) -> "Units":
        """Such that a row of weight w is predicted as the mean of w values."""
        return replace(self, repeats=self.repeats or Repeats())

    def moved_to(self, other: "Units") -> "Units":
        """For a stream that starts again."""
        repeats = self.repeats and self.repeats.again(self.scale / other.scale)
        moved = {name: getattr(other, name) for name in ("offset", "scale", "side", "kinds")}
        return replace(self, **moved, repeats=repeats)

    @property
    def common_scale(self) -> float:
        """What puts a bias, the core or an error into the user's units, where there is only one unit."""
        return self.scale if self.table is None else 1.0

    def beside(self, data: Observations) -> "Units":
        """With the side information that `data` add."""
        return replace(self, side=self.side.extended(data))

    def within_offsets(self, data: Observations) -> "Units":
        """With a finer scale, where the labels' offsets and the covariates are most of the spread."""
        if self.by is not None or self.kinds:
            return self
        scale, slopes = _finer_scale(data, self.scale, self.side)
        side = self.side if slopes is None else replace(self.side, slopes=slopes)
        return replace(self, scale=scale, side=side)

    def extended(self, data: Observations, centre: bool = True) -> "Units":
        """With rows from `data` for the labels that have none.

        One value shows no scale, and gets a wide one: too wide a scale does less harm than too narrow a one.
        Many equal ones get a narrow one. They are 0 on any scale, so it can widen once another value comes.
        A label has no offset unless it may `centre` the values.
        """
        if self.by is None:
            return self
        known, index = self._rows(data), data.index[self.by]

        def by_label(values: Tensor) -> Tensor:
            values = values if data.weights is None else values * data.weights
            return shards.total(known.new_zeros(len(known)).index_add_(0, index, values))[0]

        count = by_label(torch.ones_like(data.values))
        mean = by_label(data.values) / count
        std = (by_label((data.values - mean[index]) ** 2) / count).sqrt()
        equal, size = std <= 1e-14 * mean.abs(), torch.where(mean == 0, min(self.scale, 1.0), mean.abs())
        if data.weights is not None:  # whose scale must not matter
            count = by_label(data.weights.reciprocal().nan_to_num(posinf=0.0)).round()
        guess = torch.where(count > 1, size / count**2, mean.abs().clamp(min=self.scale))
        new = torch.stack([mean, torch.where(equal, guess, std), equal], 1)
        if not centre:
            new = torch.stack([0 * mean, torch.hypot(mean, std).where(~equal, size), 0 * mean], 1)
        away = torch.hypot(mean - known[:, 0], std)
        widened = torch.stack([known[:, 0], torch.maximum(known[:, 1], away), 0 * away], 1)
        known = torch.where(((known[:, 2] == 1) & (away > 1e-14 * mean.abs()))[:, None], widened, known)
        return replace(self, table=torch.where(known[:, :1].isnan(), new, known))

    def _rows(self, data: Observations) -> Tensor:
        table = data.values.new_empty(0, 3) if self.table is None else self.table.to(data.values)
        return torch.cat([table, table.new_full((max(data.size[self.by] - len(table), 0), 3), torch.nan)])


@memoised
def _finer_scale(data: Observations, scale: float, side: Side) -> tuple[float, np.ndarray | None]:
    """And the covariates' slopes that are far beyond it, if any."""
    indexes, values, slopes = [(data.index[m], size) for m, size in data.size.items()], data.values, None
    if side.covariates is not None:
        numbers, categories = side.encoded(data, centred=True)
        indexes += categories.values()
        slopes = overwhelming_slopes(values / scale, numbers, indexes) * scale
        values = values - numbers @ slopes
    if (weights := data.weights) is not None:  # whose scale must not matter
        weights = weights / shards.moments(weights, weights.sign())[0]
    finer = working_scale(values, scale, indexes, weights)
    return finer, (slopes / finer).cpu().numpy() if slopes is not None and slopes.any() else None
