"""Several tables, whose modes of the same name have the same labels."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data.frames.labels import example, united
from pyrotensor.data.observations import Observations
from pyrotensor.data.side.features import Features, FittedFeatures
from pyrotensor.data.side.side import Side
from pyrotensor.errors import DataError


@dataclass(frozen=True, eq=False)
class Tables:
    """To a method they are one table, in which the entries of each follow those of the one before."""

    each: dict[str, Any]  # Observations, which are `Entries` once they have their units
    shared: tuple[Hashable, ...]  # the modes
    _zeros = times = None

    @classmethod
    def joined(cls, tables: Mapping[str, Observations]) -> "Tables":
        """Each with all the labels of its shared modes, and the features that any has of those."""
        each, counts = dict(tables), Counter(mode for data in tables.values() for mode in data.modes)
        shared = tuple(mode for mode, count in counts.items() if count > 1)
        for name, data in tables.items():
            if len(tables) > 1 and set(shared).isdisjoint(data.modes):
                raise DataError(
                    f"table {name!r} shares no mode: give a column the same name as another table's"
                )
        for mode in shared:
            each |= _with_all_labels({name: data for name, data in each.items() if mode in data.modes}, mode)
        return cls(each, shared)

    def with_features(self, name: str, side: Side, bends: int) -> Side:
        """A table's `side`, with its features. Those of a shared mode are encoded alike for all."""
        data = self.each[name]
        features = {
            mode: FittedFeatures.of(mode, given, data.labels[mode][~self.empty(mode).numpy()], bends)
            for mode, given in data._features.items()
        }
        return replace(side, features=features) if features else side

    def empty(self, mode: Hashable) -> Tensor:
        """Which labels have no entry in any table."""
        having = (data for data in self.each.values() if mode in data.modes)
        counts = [data.index[mode].bincount(minlength=data.size[mode]) for data in having]
        return torch.stack(counts).sum(0).cpu() == 0

    def positions(self, of_all: Tensor) -> Iterator[tuple[str, Tensor]]:
        """For each table, those of some positions in the whole that lie in it, counted from its start."""
        first = 0
        for name, data in self.each.items():
            yield name, of_all[(first <= of_all) & (of_all < first + len(data))] - first
            first += len(data)

    def map(self, change: Callable[[Observations], Observations]) -> "Tables":
        return replace(self, each={name: change(data) for name, data in self.each.items()})

    def __len__(self) -> int:
        return sum(map(len, self.each.values()))

    @property
    def size(self) -> dict[Hashable, int]:
        return {mode: size for data in self.each.values() for mode, size in data.size.items()}

    @property
    def values(self) -> Tensor:
        return torch.cat([data.values for data in self.each.values()])

    def _take(self, positions: Any) -> "Tables":
        each = {name: self.each[name]._take(rows) for name, rows in self.positions(positions) if len(rows)}
        return replace(self, each=each)

    def _to(self, device: Any) -> "Tables":
        return self.map(lambda data: data._to(device))

    def _for_sweeps(self) -> "Tables":
        return self.map(Observations._for_sweeps)


def _with_all_labels(tables: dict[str, Observations], mode: Hashable) -> dict[str, Observations]:
    positions, labels = united([data.labels[mode] for data in tables.values()])
    tables_of = np.bincount(np.concatenate(positions))
    for (name, data), places in zip(tables.items(), positions, strict=True):
        if tables_of[places].max() < 2:
            raise DataError(
                f"no other table has any label of {name!r} in mode {mode!r}, such as "
                f"{example(data.labels[mode])}: write the labels alike, or rename the column"
            )
    given = [data._features[mode] for data in tables.values() if mode in data._features]
    if len({frozenset(features.variables.columns) for features in given}) > 1:
        raise DataError(f"the tables have different features of {mode!r}: give one frame, to one of them")
    features = {mode: reduce(Features.joined, given)} if given else {}
    changed = {}
    for (name, data), places in zip(tables.items(), positions, strict=True):
        index = torch.from_numpy(places).to(data.values.device)[data.index[mode]]
        changed[name] = replace(
            data._with_mode(mode, index, labels), _features={**data._features, **features}
        )
    return changed
