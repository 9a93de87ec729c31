"""A model with its labels, units, clock and encodings frozen: rows go in, and its entries come out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.repeats import Repeats
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.units import Units
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import unknown
from pyrotensor.likelihoods.observing import outer_units
from pyrotensor.models.base import Decomposition
from pyrotensor.models.pooling import pooled
from pyrotensor.models.rows import Rows, numbered, read_rows
from pyrotensor.ops import shards
from pyrotensor.ops.operands import cell_numbers

MOST_SERIES = 2**12


def bind(model: Decomposition, data: Observations, keeps_units: bool = False) -> tuple[Entries, ModelReader]:
    """`data` with the model's units and, if it reads their times, a clock; and the sites of one run.

    Where the likelihood learns its noise, the rows of each cell are `pooled`. Their means then set the
    units, unless it `keeps_units`.
    """
    rows, reader = with_clock(model, data)
    if not model.likelihood.has_units or rows.units.repeats is not None:
        return rows, reader
    entries = pooled(model, rows, reader.observed["y"].base, keeps_units)
    repeats = entries.units.repeats
    is_same = repeats is None or (repeats == Repeats(is_power=repeats.is_power) and rows.weights is None)
    return entries, reader if is_same else read_model(model.model, entries)


def with_clock(model: Decomposition, data: Observations) -> tuple[Entries, ModelReader]:
    """The same with no pooling."""
    rows = model._entries(data)
    with ModelReader() as reader:
        is_timed = model._reads_times(rows)
    return replace(rows, clock=(rows.clock or data._clock) if is_timed else None), reader


@dataclass(frozen=True, eq=False, kw_only=True)
class Bound:
    """What so many `entries` have settled about a model, before any method has run.

    `empty` marks the labels that have had no entry, of those that the first fit was given. A model that reads
    times has a `clock`, and `seen` is the first and the last time that it has seen.
    """

    model: Decomposition
    labels: dict[Hashable, pd.Index]
    empty: dict[Hashable, Tensor]
    entries: int
    units: Units
    value: Hashable  # the names of three columns
    weight: Hashable | None
    exposure: Hashable | None
    clock: Clock | None
    seen: tuple[float, float]
    series: Tensor | None  # the combinations of labels that have entries, over time and while few
    log_of: str | None  # as the data had it. A time that later rows of a log lack is a 0
    device: torch.device

    @classmethod
    def of(cls, model: Decomposition, data: Entries, **more: Any) -> Self:
        counts = [data.index[mode].bincount(minlength=size) for mode, size in data.size.items()]
        empty = [count.cpu() == 0 for count in shards.total(*counts)]
        return cls(
            model=model,
            labels=dict(data.labels),
            empty=dict(zip(data.size, empty, strict=True)),
            entries=shards.count(len(data)),
            units=data.units,
            value=data._value_name,
            weight=data._weight_name,
            exposure=data._exposure_name,
            clock=data.clock,
            seen=(data.clock.start, data.clock.end) if data.clock else (0.0, 0.0),
            series=_series_of(data) if data.clock else None,
            log_of=data._log_of,
            device=data.values.device,
            **more,
        )

    @property
    def rows(self) -> int:
        """Those that its entries were made from."""
        return self.entries + (self.units.repeats.merged if self.units.repeats else 0)

    def read(self, rows: Rows, with_values: bool = False, features: Any = None) -> Observations:
        """A user's rows, with its modes and any times and covariates that it has. They keep their labels."""
        return read_rows(self, rows, with_values, features)

    def asked(self, rows: Observations, warn: bool = True) -> Entries:
        """Rows that have been `read`, in its numbering and its units. A new label comes after the known."""
        return numbered(self, rows, warn)

    def units_with(self, data: Observations) -> Units:
        """Its own, and those of the labels and the levels that are new in `data`."""
        return self.model.likelihood.units_with(self.units, data).beside(data)

    def grown(self, data: Entries) -> Self:
        """With the units and the times of some further entries. `mark_seen` does the rest, in place."""
        if self.clock is None or data.times is None:
            return replace(self, units=data.units)
        seen = min(self.seen[0], float(data.times.min())), max(self.seen[1], float(data.times.max()))
        series = None if self.series is None else _series_of(data, self.series)
        clock = replace(self.clock, latest=seen[1])
        return replace(self, units=data.units, clock=clock, seen=seen, series=series)

    def mark_seen(self, data: Observations) -> None:
        for mode, empty in self.empty.items():
            index = data.index[mode].cpu()
            empty[index[index < len(empty)]] = False

    def require_mode(self, mode: Hashable) -> None:
        if mode not in self.labels:
            raise unknown("mode", mode, self.labels)

    def modes_of(self, site: str) -> tuple[Hashable, ...]:
        """The modes whose labels a site's rows, or its trajectories, belong to."""
        return self.model._modes_of(site, list(self.labels), self.units)

    def interpolates(self, mode: Hashable) -> bool:
        """Whether a mode's rows are a process over its labels, which says something of a new one."""
        return self.model._factor_prior(mode, binned=False).interpolates

    def seen_labels(self, mode: Hashable) -> np.ndarray:
        """The positions of those that have had an entry."""
        return np.setdiff1d(np.arange(len(self.labels[mode])), self.empty[mode].nonzero()[:, 0].numpy())

    @property
    def outer_units(self) -> Units:
        """Those between a user's values and the likelihood's."""
        return outer_units(self.model.likelihood, self.units)

    @property
    def latest(self) -> Tensor:
        """The last time seen, as a tensor of one."""
        return torch.tensor(self.seen[1:], dtype=torch.float64, device=self.device)

    def grid(self, labels: Mapping[Hashable, pd.Index], times: Tensor | None) -> Entries:
        """Every combination of `labels`, at each of `times` in turn."""
        shape = (1 if times is None else len(times), *map(len, labels.values()))
        when, *cells = torch.from_numpy(np.indices(shape).reshape(len(shape), -1)).to(self.device)
        index = dict(zip(labels, cells, strict=True))
        return self._cells(labels, index, len(when), None if times is None else times[when])

    def one_cell(self) -> Entries:
        """Any cell at the latest time, which is enough to show the model's structure."""
        return self.grid({mode: labels[:1] for mode, labels in self.labels.items()}, self.latest)

    def random_cells(self, count: int = 2**14) -> Entries:
        """Of the labels that have had an entry, at times within those seen. They are always the same."""
        rng, index = np.random.default_rng(0), {}
        for mode in self.labels:
            positions = rng.permutation(np.resize(rng.permutation(self.seen_labels(mode)), count))
            index[mode] = torch.tensor(positions, device=self.device)
        times = torch.tensor(rng.uniform(*self.seen, count), device=self.device)
        return self._cells(self.labels, index, count, times)

    def _cells(
        self,
        labels: Mapping[Hashable, pd.Index],
        index: dict[Hashable, Tensor],
        count: int,
        times: Tensor | None,
    ) -> Entries:
        values = torch.zeros(count, dtype=torch.float64, device=self.device)
        data = Entries(
            tuple(labels), index, labels, values, None, "", None, pd.RangeIndex(count), units=self.units
        )
        if times is None or self.clock is None:
            return data
        return replace(data, times=times, _time_column=self.clock.show(times.cpu()), clock=self.clock)


def _series_of(data: Observations, *known: Tensor) -> Tensor | None:
    """The distinct combinations of labels, (series, modes), unless they are too many to keep."""
    if max(data.size.values()) > MOST_SERIES or shards.active():
        return None
    every = torch.cat([*known, data._cells().cpu()])
    numbers = cell_numbers(list(every.T))
    if (count := int(numbers.max()) + 1) > MOST_SERIES:
        return None
    return every.new_empty(count, every.shape[1]).index_copy_(0, numbers, every)
