"""Where a table's entries lie, which says what kind of question a further row is."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import read_times
from pyrotensor.data.observations import Observations
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import hashed

CELLS, BLOCKS, ENDS, FUTURE = "cells", "blocks", "ends of series", "the future"
PAIRS, LABELS = "new pairs", "new labels"
KINDS = CELLS, BLOCKS, ENDS, PAIRS, LABELS, FUTURE
LONG_SERIES = 4  # entries, from which a series can have a process of its own
MOST = 2**16  # pairs or stretches that are kept
SELDOM, HARDLY = 0.01, 0.001  # chances of a cell at random: to be a new pair, and to begin a block
SHORTEST_BLOCK = 3  # times
YEARS = 1700, 2200  # the labels that are taken for such


def _none() -> pd.DataFrame:
    return pd.DataFrame({"series": np.empty(0, np.int64), "start": np.empty(0), "stop": np.empty(0)})


@dataclass(frozen=True, eq=False)
class Layout:
    """It holds no value. Rows must be numbered as the table's labels are.

    `pairs` are the combinations that have entries, of the modes at the positions `paired`. A *panel* has long
    series, whose entries usually lie a `spacing` apart. Its `stretches` of entries end at each gap that is
    `longest` or more. With no times, the labels of the mode at the position `axis` may be years or dates.
    """

    paired: Sequence[int] = ()
    pairs: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    latest: float | None = None
    spacing: float = 0.0
    longest: float = 0.0
    stretches: pd.DataFrame = field(default_factory=_none)
    axis: int | None = None

    @classmethod
    def of(cls, data: Observations) -> "Layout":
        layout = cls(_paired(data), latest=None if data.times is None else -math.inf, axis=_axis(data))
        if (timed := along(data, layout.axis)).times is not None:
            entries = _entries(timed).drop_duplicates().sort_values(["series", "start"])
            sizes, gaps = entries["series"].value_counts(), entries.groupby("series")["start"].diff().dropna()
            if sizes @ sizes >= LONG_SERIES * len(entries) and len(sizes) < MOST:
                spacing = float(gaps.median())
                broken = max(float((gaps > 1.5 * spacing).mean()), HARDLY)
                run = max(math.ceil(math.log(HARDLY) / math.log(broken)), SHORTEST_BLOCK)
                layout = replace(layout, spacing=spacing, longest=(run + 0.5) * spacing)
        return layout.including(data)

    @property
    def is_panel(self) -> bool:
        return self.spacing > 0 and self.axis is None

    def including(self, rows: Observations) -> "Layout":
        grown = replace(self, pairs=np.union1d(self.pairs, keys_of(rows, self.paired)))
        if self.latest is not None and rows.times is not None:
            grown = replace(grown, latest=max(self.latest, float(rows.times.max())))
        if not self.spacing or (rows := along(rows, self.axis)).times is None:
            return grown
        return replace(grown, stretches=joined(pd.concat([self.stretches, _entries(rows)]), self.longest))

    def kinds(self, rows: Observations, known: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Each row's position in `KINDS`. `known` has the positions of the labels that have entries."""
        marks = {LABELS: np.any([~np.isin(rows.index[mode].cpu(), known[mode]) for mode in known], 0)}
        if self.paired:
            marks[PAIRS] = ~np.isin(keys_of(rows, self.paired), self.pairs)
        if self.latest is not None and rows.times is not None:
            marks[FUTURE] = rows.times.cpu().numpy() > self.latest
        if self.spacing and (rows := along(rows, self.axis)).times is not None:
            marks[BLOCKS] = ~within(rows, self.stretches)
            marks[ENDS] = ~within(rows, joined(self.stretches, math.inf))
            marks[PAIRS] = marks.get(PAIRS, False) | ~np.isin(series_of(rows), self.stretches["series"])
        return np.max([KINDS.index(kind) * mark for kind, mark in marks.items()], 0)

    def gaps(self) -> pd.DataFrame:
        """The series, the start and the stop of what each block or end lacks, and its `kind`."""
        own, half = self.stretches, self.spacing / 2
        same, first, last = own.groupby("series"), own["start"].min(), own["stop"].max()
        before, after = same["stop"].shift(), own[same["start"].shift(-1).isna()]
        earlier = own.assign(start=before.fillna(first - 2 * half) + half, stop=own["start"] - half)
        later = after.assign(start=after["stop"] + half, stop=last + half, kind=ENDS)
        gaps = pd.concat([earlier.assign(kind=np.where(before.isna(), ENDS, BLOCKS)), later])
        return gaps[gaps["stop"] - gaps["start"] > half].reset_index(drop=True)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"pairs": self.pairs.tolist(), "stretches": self.stretches.to_dict("list")}

    @classmethod
    def from_dict(cls, saved: Any) -> "Layout":
        stretches = pd.DataFrame(saved["stretches"]).astype(_none().dtypes)
        return cls(**saved | {"pairs": np.array(saved["pairs"], np.int64), "stretches": stretches})


def along(rows: Observations, axis: int | None) -> Observations:
    """With the labels of the mode at that position as their times. One that is no time comes before all."""
    if axis is None:
        return rows
    mode, others = rows.modes[axis], rows.modes[:axis] + rows.modes[axis + 1 :]
    places = np.nan_to_num(_places(rows.labels[mode]), nan=-math.inf)
    index = {other: rows.index[other] for other in others}
    return replace(rows, modes=others, index=index, times=rows.values.new_tensor(places)[rows.index[mode]])


def keys_of(rows: Observations, positions: Sequence[int]) -> np.ndarray:
    """A number for each row's combination of labels, of the modes at those `positions`."""
    columns = [rows.index[rows.modes[k]] for k in positions]
    return hashed(columns).cpu().numpy() if columns else np.empty(0, np.int64)


def series_of(rows: Observations) -> np.ndarray:
    return keys_of(rows, range(len(rows.modes)))


def joined(intervals: pd.DataFrame, gap: float) -> pd.DataFrame:
    """Those of a series become one where they are less than a `gap` apart."""
    own = intervals.sort_values(["series", "start"], ignore_index=True)
    reached = own["stop"].groupby(own["series"]).cummax().groupby(own["series"]).shift()
    runs = own.groupby((~(own["start"] - reached < gap)).cumsum())
    return runs.agg({"series": "first", "start": "first", "stop": "max"}).reset_index(drop=True)


def interval_of(rows: Observations, intervals: pd.DataFrame) -> np.ndarray:
    """The position of the one that holds each row, or -1. Those of a series must not overlap."""
    asked = _entries(rows)[["series", "start"]].sort_values("start")
    numbered = intervals[["series", "start", "stop"]].assign(position=np.arange(len(intervals)))
    found = pd.merge_asof(asked, numbered.sort_values("start"), on="start", by="series").set_axis(asked.index)
    return found["position"].where(found["start"] <= found["stop"], -1).sort_index().to_numpy(np.int64)


def within(rows: Observations, intervals: pd.DataFrame) -> np.ndarray:
    return interval_of(rows, intervals) >= 0


def is_clustered(keys: np.ndarray) -> bool:
    """Whether an entry is seldom alone with its key. One more then seldom has a new one (Good, 1953)."""
    return bool((pd.Series(keys).value_counts() == 1).sum() < SELDOM * len(keys))


def _entries(rows: Observations) -> pd.DataFrame:
    times = rows._required_times("a panel").cpu().numpy()
    return pd.DataFrame({"series": series_of(rows), "start": times, "stop": times})


def _places(labels: pd.Index) -> np.ndarray:
    """Dates as seconds, and years as they are."""
    if labels.infer_objects().dtype.kind not in "iufb":
        with suppress(DataError):
            seconds, shown = read_times(pd.Series(labels))
            if shown.dtype.kind == "M":
                return seconds
    numbers = pd.to_numeric(pd.Series(labels.to_numpy(object)), errors="coerce")
    return numbers.where(numbers.between(*YEARS)).to_numpy(float)


def _axis(data: Observations) -> int | None:
    if data.times is not None or data._is_whole_array:
        return None
    modes = (k for k, mode in enumerate(data.modes) if np.isfinite(_places(data.labels[mode][:1])).all())
    return next((k for k in modes if np.isfinite(_places(data.labels[data.modes[k]])).all()), None)


def _paired(data: Observations) -> tuple[int, ...]:
    """The two modes that lack the largest share of their combinations, where chance would leave none out."""
    if len(data.modes) < 3 - (data.times is not None) or data._is_whole_array:
        return ()
    shares, seen = {}, [len(data.index[mode].unique()) for mode in data.modes]
    for positions in combinations(range(len(data.modes)), 2):
        count = len(pd.unique(keys := keys_of(data, positions)))
        if count < min(possible := math.prod(seen[k] for k in positions), MOST) and is_clustered(keys):
            shares[positions] = count / possible
    return min(shares, key=shares.__getitem__, default=())
