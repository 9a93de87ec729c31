"""The observed entries of a tensor."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.files.formats import Source
from pyrotensor.data.files.parts import Part, read_parts
from pyrotensor.data.frames import arrays, columns
from pyrotensor.data.frames.columns import as_frame, listed, parse_labels, read_amounts, unused
from pyrotensor.data.frames.compact_dates import with_dates
from pyrotensor.data.frames.labels import Vocabularies
from pyrotensor.data.frames.levels import Levels, are_words, read_answers
from pyrotensor.data.frames.spelling import refuse
from pyrotensor.data.frames.wide import lengthened
from pyrotensor.data.kinds.kind import Kind, Kinds
from pyrotensor.data.kinds.words import read_column
from pyrotensor.data.log import in_full, is_log
from pyrotensor.data.side.features import Features, read_features
from pyrotensor.data.side.variables import Variables
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.zeros import usual_weight, with_negatives
from pyrotensor.errors import DataError, require_positive
from pyrotensor.evaluation import splits
from pyrotensor.ops import shards
from pyrotensor.ops.deferred import Positions
from pyrotensor.ops.operands import Index
from pyrotensor.ops.tiles import tiled_order

MANY, MANY_LABELS = 2**13, 2**11  # entries and labels, from which their order matters to the speed


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Entries, each with one label per mode, a value and perhaps a time. Build them with a class method.

    Entry n has the label `labels[mode][index[mode][n]]` in each of `modes`, the float64 `values[n]`,
    and `times[n]`: a number, or seconds since 1970. `times`, `weights` and `exposures` are None where the
    table has no such column.
    """

    modes: tuple[Hashable, ...]
    index: dict[Hashable, Tensor]
    labels: Mapping[Hashable, pd.Index]
    values: Tensor
    times: Tensor | None
    _value_name: Hashable
    _time_column: pd.Index | None  # the times as the user gave them, under the column's name
    _rows: pd.Index  # the entries' names in the user's table
    weights: Tensor | None = None  # how many rows each entry counts for
    exposures: Tensor | None = None
    _weight_name: Hashable | None = None
    _exposure_name: Hashable | None = None
    _levels: Levels | None = None  # of an ordered categorical, or of the table that was split
    _covariates: Variables | None = None
    _features: Mapping[Hashable, Features] = field(default_factory=dict)
    _zeros: float | None = None  # the weight of each absent cell, where those are zeros
    _log_of: str | None = None  # "values" or "events", if these are their totals in each step of a log
    _has_values: bool = False  # the user named their column, so even ones are no events
    _compact_format: str | None = None  # that of times which the table had as numbers, such as 202312
    _kinds: Kinds | None = None  # of the variables that hold words, or of all in the table that was split

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        modes: Sequence[Hashable],
        value: Hashable | None = None,
        time: Hashable | None = None,
        *,
        weight: Hashable | None = None,
        exposure: Hashable | None = None,
        covariates: Sequence[Hashable] | None = None,
        features: Mapping[Hashable, pd.DataFrame] | None = None,
    ) -> "Observations":
        """One entry for each row that has a value. With no `value`, each row is an event of value 1.

        A row whose `weight` is 2 is that row twice. `exposure` multiplies a count's rate, or is its trials.
        `covariates` are further columns to regress on. `features` has a frame by label for some modes.
        """
        frame, covariates = as_frame(frame), listed(covariates)
        names = columns.check_names(modes, value, time, weight, exposure, *covariates)
        columns.require_columns(frame, names)
        values, levels = (np.ones(len(frame)), None) if value is None else read_answers(frame[value])
        missing = np.isnan(values)
        if missing.all():
            with_value = f" with a value in column {value!r}" if len(frame) else ""
            raise DataError(f"the table has no rows{with_value}")
        frame, values = (frame[~missing], values[~missing]) if missing.any() else (frame, values)
        if (absent := _counts_for_nothing(frame, values, weight, exposure)).all():
            raise DataError("the table has no rows but those whose weight or exposure is 0")
        frame, values = (frame[~absent], values[~absent]) if absent.any() else (frame, values)
        has_values, value = value is not None, unused("value", names) if value is None else value
        data = with_dates(from_columns(frame, modes, values, value, time, weight, exposure), warn=True)
        data = replace(
            data,
            _has_values=has_values,
            _levels=levels,
            _covariates=Variables.read(frame, covariates) if covariates else None,
            _features=read_features(features, data.labels),
        )
        if missing.any():
            columns.warn_of_missing(int(missing.sum()), value)
        return data

    @classmethod
    def read(
        cls,
        path: Source,
        modes: Sequence[Hashable] | None = None,
        value: Hashable | None = None,
        time: Hashable | None = None,
        *,
        weight: Hashable | None = None,
        exposure: Hashable | None = None,
        covariates: Sequence[Hashable] | None = None,
        features: Mapping[Hashable, pd.DataFrame | Source] | None = None,
        decimal: str | None = None,
        dayfirst: bool | None = None,
        encoding: str = "utf-8-sig",
        names: Sequence[Hashable] | None = None,
        sep: str | None = None,
        missing: Any = None,
        time_format: str | None = None,
        sheet: str | int | None = None,
    ) -> "Observations":
        """Delimited text, which may be compressed, a workbook, Parquet, `.tns` or `.mtx`. It may be open.

        `decimal` and `dayfirst` settle 1,234 and 01/02/2024. `names` are the columns of a file that has no
        header, `sep` is what separates its cells, and `missing` lists more markers of a missing value.

        In a `.tns` or `.mtx` file, `modes`, `time`, `weight`, `exposure` and `covariates` name the columns
        in order, and the last is the value. A mode's `features` may be a file, with a column of its name.
        """
        (part,) = read_parts(
            path, modes, value, time, weight=weight, exposure=exposure, covariates=covariates,
            features=features,
            decimal=decimal, dayfirst=dayfirst, encoding=encoding, names=names, sep=sep, missing=missing,
            time_format=time_format, sheet=sheet,
        )  # fmt: skip
        return cls._of_part(part)

    @classmethod
    def _of_part(cls, part: Part) -> "Observations":
        """Where a file declares its shape, every position within that is a label, seen or not."""
        arguments = part._asdict()
        shape, words = arguments.pop("shape"), arguments.pop("words")
        data = replace(cls.from_frame(**arguments), _kinds=words)
        for mode, size in zip(data.modes, shape or (), strict=False):
            positions = arrays.positions_from_one(part.frame[mode], size)
            data = data._with_mode(mode, positions, pd.RangeIndex(1, size + 1))
        return data

    @classmethod
    def from_coo(cls, indices: Any, values: Any, shape: Sequence[int] | None = None) -> "Observations":
        """`indices` is entries x modes, from 0. Every position within `shape` is a label, seen or not."""
        frame, values, sizes = arrays.read_coo(indices, values, shape)
        modes = list(frame.columns)
        data = cls.from_frame(frame.astype(np.int64).assign(value=values), modes, "value")
        index = {mode: torch.tensor(data.labels[mode].to_numpy())[data.index[mode]] for mode in modes}
        labels = dict(zip(modes, map(pd.RangeIndex, sizes), strict=True))
        return replace(data, index=index, labels=labels, _has_values=False)

    @classmethod
    def from_dense(
        cls, array: Any, modes: Sequence[Hashable] | None = None, labels: Any = None
    ) -> "Observations":
        """Every cell that is not NaN. `labels` has a list for each axis, in order or by mode.

        A DataFrame or an xarray `DataArray` brings its own modes and labels.
        """
        index, named, values, name = arrays.read_dense(array, modes, labels)
        return cls(tuple(index), index, named, values, None, name, None, pd.RangeIndex(len(values)))

    @classmethod
    def from_sparse(
        cls, array: Any, modes: Sequence[Hashable] | None = None, labels: Any = None
    ) -> "Observations":
        """The stored entries of a SciPy, PyData or torch sparse array. Any other cell is unknown, not 0."""
        positions, values, named = arrays.read_sparse(array, modes, labels)
        data = cls.from_coo(positions, values, array.shape)
        index = dict(zip(named, data.index.values(), strict=True))
        return replace(data, modes=tuple(named), index=index, labels=named)

    @classmethod
    def from_wide(
        cls,
        frame: pd.DataFrame,
        labels: Sequence[Hashable] | None = None,
        time: Hashable | None = None,
        columns: Hashable = "series",
    ) -> "Observations":
        """Every column but the `labels` and the `time` holds values, and its heading is a label of `columns`.

        Where the headings are times, such as years, give `time` the same name as `columns`.
        A column of text or a categorical is a variable for `Mixed`. Its values are its words' positions.
        """
        kept = listed(labels)
        value = unused("value", [*kept, time, columns])
        named = kept if time in (None, columns) else [*kept, time]
        kinds: list[Kind | None] = []  # of each column

        def read(column: pd.Series) -> np.ndarray:
            values, kind = read_column(column)
            kinds.append(kind)
            return values

        long = lengthened(as_frame(frame), named, columns, value, read)
        if pd.api.types.is_string_dtype(long[columns]) and columns != time:  # pandas reads 1990 as text there
            long[columns] = parse_labels(long[columns]).array
        data = cls.from_frame(long.reset_index(drop=True), kept + [columns] * (columns != time), value, time)
        worded = {label: kind for label, kind in zip(long[columns], kinds, strict=False) if kind}
        if worded and columns == time:
            raise DataError(
                f"column {next(iter(worded))!r} holds words, and the values over time must be numbers"
            )
        return replace(data, _kinds=Kinds(columns, worded)) if worded else data

    @property
    def size(self) -> dict[Hashable, int]:
        """The number of labels in each mode."""
        labels = self.labels.of if isinstance(self.labels, Vocabularies) else self.labels
        return {mode: len(mode_labels) for mode, mode_labels in labels.items()}

    def split(
        self, test: float = 0.2, seed: int = 0, by: Hashable | list[Hashable] | None = None
    ) -> tuple["Observations", "Observations"]:
        """(train, test), which both keep all the labels.

        `test` is the share of rows to hold out at random, with no cell cut in two. `by` a mode holds out
        that share of its labels, whole, and `by` a list of modes that share of their combinations. `by` the
        time column holds out the latest rows. `by` the value column holds out that share of each count's
        events.
        """
        return splits.split(self, test, seed, by)

    def with_zeros(self, weight: float | None = None) -> "Observations":
        """These entries, and a 0 of that `weight` in every absent cell, for data such as clicks.

        The zeros are never listed, so a fit's cost follows the entries. With None, the weight is chosen.

        In a log of series over time, such as sales, the absent cells are times. Those zeros are listed, and
        each series has one entry, its total, in each step from the table's first time to its last.
        """
        if self._covariates is not None:
            raise DataError("an absent cell has no covariates; give features=, or use with_negatives()")
        weight = None if weight is None else require_positive("weight", weight)
        if weight in (None, 1) and is_log(self):
            return in_full(self)
        return replace(self, _zeros=weight or usual_weight(self))

    def with_negatives(self, ratio: float = 1, seed: int = 0) -> "Observations":
        """These entries, then `ratio` times as many zeros in cells that are absent, for data such as clicks.

        Each zero has the weight 1, and the time, the exposure and the covariates of a random entry.
        """
        return with_negatives(self, round(require_positive("ratio", ratio) * len(self)), seed)

    def to_frame(self) -> pd.DataFrame:
        """The columns that were read, on the index of the table that the entries came from."""
        table = {mode: self.labels[mode].array.take(self.index[mode].cpu().numpy()) for mode in self.modes}
        if self._time_column is not None:
            table[self._time_name] = self._time_column.array
        for name, amounts in ((self._weight_name, self.weights), (self._exposure_name, self.exposures)):
            table |= {} if amounts is None else {name: amounts.cpu().numpy()}
        if self._covariates is not None:
            table |= {name: column.array for name, column in self._covariates.to_frame().items()}
        values = self.values.cpu().numpy()
        if are_words(self._levels):
            values = pd.Categorical.from_codes(values.astype(int), self._levels, ordered=True)
        return pd.DataFrame(table | {self._value_name: values}, index=self._rows)

    def refuse(self, bad: Tensor, problem: str, exposure: bool = False) -> None:
        """Raise a `DataError` that names the row of the first entry whose value, or `exposure`, is `bad`."""
        if bad.any():
            shown = self.exposures if exposure and self.exposures is not None else self.values
            column = pd.Series(0, self._rows, name=self._exposure_name if exposure else self._value_name)
            refuse(column, bad.cpu().numpy(), f"{shown[int(bad.nonzero()[0])]:g} {problem}")

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        modes = " x ".join(f"{mode} ({size:,})" for mode, size in self.size.items())
        time = "" if self.times is None else f", over {self._time_name}"
        zeros = f", and zeros of weight {self._zeros:.3g}" if self._zeros else ""
        return f"Observations({len(self):,} entries of {self._value_name}: {modes}{time}{zeros})"

    @property
    def _time_name(self) -> Hashable | None:
        return None if self._time_column is None else self._time_column.name

    @property
    def _is_whole_array(self) -> bool:
        """Whether the entries are all the cells of a large array, in order."""
        return isinstance(self.index[self.modes[0]], Positions)

    @property
    def _are_events(self) -> bool:
        """Whether each row only says that something happened, so that a cell's count is what is observed."""
        return not (self._has_values or self._zeros) and bool((self.values == 1).all())

    def _cells(self) -> Tensor:
        """The index as one tensor, (entries, modes)."""
        return torch.stack([self.index[mode] for mode in self.modes], 1)

    def _weights_or_ones(self) -> Tensor:
        return torch.ones_like(self.values) if self.weights is None else self.weights

    def _with_mode(self, mode: Hashable, index: Tensor, labels: pd.Index) -> Self:
        return replace(self, index=self.index | {mode: index}, labels={**self.labels, mode: labels})

    def _required_times(self, reader: object) -> Tensor:
        if self.times is None:
            raise DataError(
                f"{reader} needs times, and the data have none: name their column with time=, or --time"
            )
        return self.times

    @cached_property
    def _clock(self) -> Clock:
        """That of these times alone."""
        return Clock.of(self._time_column, self._required_times("the model").cpu().numpy())

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """The values' mean and standard deviation."""
        largest = max(abs(float(end)) for end in self.values.aminmax())
        unit = max(shards.each(largest)) or 1.0  # keeps the squares within range
        mean, variance = shards.moments(self.values / unit, self.weights)
        return mean * unit, variance**0.5 * unit

    def _take(self, positions: Any) -> Self:
        on_device = torch.as_tensor(positions, device=self.values.device)
        on_host = on_device.cpu().numpy()
        return replace(
            self._map(lambda column: column[on_device]),
            _time_column=None if self._time_column is None else self._time_column[on_host],
            _rows=self._rows[on_host],
            _covariates=None if self._covariates is None else self._covariates.take(on_host),
        )

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With each tensor that has a number for every entry changed."""
        tensors = {name: getattr(self, name) for name in ("values", "times", "weights", "exposures")}
        changed: Any = {name: change(column) for name, column in tensors.items() if column is not None}
        return replace(self, index={mode: change(index) for mode, index in self.index.items()}, **changed)

    def _spread(self, count: int) -> Self:
        """At most `count` entries, evenly spaced."""
        return self._take(torch.linspace(0, len(self) - 1, min(len(self), count), dtype=torch.float64).long())

    def _for_sweeps(self) -> Self:
        """The same entries, which go in the order that is fastest to sweep if they are many."""
        if len(self) < MANY or sum(self.size.values()) < MANY_LABELS or self._is_whole_array:
            return self
        return self._take(tiled_order([Index(self.index[mode], self.size[mode]) for mode in self.modes]))

    def _to(self, device: Any) -> Self:
        return self._map(lambda column: column.to(device))

    def _require_counts(self) -> None:
        bad = (self.values < 0) | (self.values % 1 != 0)
        self.refuse(bad, "is not a count, which is a whole number from 0")


def from_columns(
    frame: pd.DataFrame,
    modes: Sequence[Hashable],
    values: np.ndarray,
    value: Hashable,
    time: Hashable | None,
    weight: Hashable | None = None,
    exposure: Hashable | None = None,
    known: Mapping[Hashable, pd.Index] | None = None,
) -> Observations:
    """An entry for every row of `frame`, which may be empty. A column of `known` labels takes those."""
    index, labels = {}, {}
    for mode in modes:
        codes, labels[mode] = columns.read_labels(frame[mode], known and known[mode])
        index[mode] = torch.from_numpy(codes)
    data = Observations(tuple(modes), index, labels, torch.tensor(values), None, value, None, frame.index)
    if time is not None:
        seconds, shown = columns.read_times(frame[time])
        data = replace(data, times=torch.tensor(seconds), _time_column=shown.rename(time))
    if weight is not None:
        data = replace(data, weights=torch.tensor(read_amounts(frame[weight], "weight")), _weight_name=weight)
    if exposure is not None:
        exposures = torch.tensor(read_amounts(frame[exposure], "exposure"))
        data = replace(data, exposures=exposures, _exposure_name=exposure)
    return data


def _counts_for_nothing(
    frame: pd.DataFrame, values: np.ndarray, weight: Hashable | None, exposure: Hashable | None
) -> np.ndarray:
    """The rows of weight 0, and those in which nothing could have happened."""
    absent = np.zeros(len(frame), bool) if weight is None else read_amounts(frame[weight], "weight") == 0
    if exposure is not None:
        column = frame[exposure][~absent]
        unexposed = read_amounts(column, "exposure") == 0
        refuse(column, unexposed & (values[~absent] != 0), "the exposure is 0, and the value is not")
        absent[~absent] = unexposed
    return absent
