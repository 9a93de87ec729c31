"""A user's rows, read as a bound model knows its columns and its labels."""

import warnings
from collections.abc import Container, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.answers import Data, in_known_words, in_levels, with_words_read
from pyrotensor.data.entries import Entries
from pyrotensor.data.frames import columns
from pyrotensor.data.frames.arrays import as_array
from pyrotensor.data.frames.compact_dates import as_dates, with_dates, with_numbers
from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.frames.levels import are_words, as_levels
from pyrotensor.data.kinds.kind import Kinds
from pyrotensor.data.kinds.words import words_of
from pyrotensor.data.observations import from_columns
from pyrotensor.data.side.features import read_features
from pyrotensor.data.side.variables import Variables
from pyrotensor.engine.tracing.inference_tensors import differentiable
from pyrotensor.errors import DataError

if TYPE_CHECKING:
    from pyrotensor.models.bound import Bound

Rows: TypeAlias = pd.DataFrame | Observations


def read_rows(bound: "Bound", rows: Rows, with_values: bool, features: Any) -> Observations:
    """Entries with the fit's modes, and any times and covariates that it has. They keep their own labels."""
    modes, clock = list(bound.labels), bound.clock
    time = clock and clock.name
    if not isinstance(rows, Observations):
        rows = _read_frame(bound, columns.as_frame(rows), with_values)
    for mode in modes:
        if mode not in rows.modes:
            raise DataError(f"the fit has the mode {mode!r}, and these rows have only {list(rows.modes)}")
    rows = _with_side(bound, differentiable(rows), features)
    if with_values:
        rows = in_known_words(in_levels(rows, bound.units.levels), _worded(bound))
        if bound.exposure is not None and rows.exposures is None:
            raise DataError(f"the fit has exposures, in column {bound.exposure!r}, and these rows have none")
    if clock is not None:
        if rows.times is None:
            raise DataError(f"the fit has times, in column {time!r}, and these rows have none")
        rows = with_numbers(rows) if clock.kind == "numbers" else with_dates(rows)
        clock.check(rows._time_column)
        rows = replace(rows, _time_column=pd.Index(rows._time_column, name=time))
    return replace(rows, modes=tuple(modes), _zeros=None)


def _with_side(bound: "Bound", rows: Observations, features: Any) -> Observations:
    """With no side information but the kinds that the fit had."""
    side = bound.units.side
    for name in side.covariates.columns if side.covariates else ():
        if rows._covariates is None or name not in rows._covariates.columns:
            raise DataError(f"the fit has the covariate {name!r}, and these rows do not")
    more = {}
    if features is not None:
        like = {mode: encoded.features.variables for mode, encoded in side.features.items()}
        more = read_features(features, {mode: rows.labels[mode] for mode in bound.labels}, like)
    for mode in side.features.keys() & rows._features:
        more[mode] = rows._features[mode].joined(more[mode]) if mode in more else rows._features[mode]
    return replace(rows, _covariates=rows._covariates if side.covariates else None, _features=more)


def _read_frame(bound: "Bound", frame: pd.DataFrame, with_values: bool) -> Observations:
    """With the fit's weight and exposure, where the frame has those. Beside zeros, a bare row is an event."""
    modes, time, levels = list(bound.labels), bound.clock and bound.clock.name, bound.units.levels
    takes_events = bound.units.zeros or bound.log_of == "events"
    if with_values and takes_events and isinstance(frame, pd.DataFrame) and bound.value not in frame:
        frame = frame.copy(deep=False)
        frame[bound.value] = 1.0
    columns.require_columns(frame, [*modes, *([time] if bound.clock else []), *[bound.value] * with_values])
    weight, exposure = (
        name if name is not None and columns.present(frame, [name]) else None
        for name in (bound.weight, bound.exposure)
    )
    encoding = bound.units.side.covariates
    for name in encoding.columns if encoding else ():
        if name not in frame.columns:
            raise DataError(f"the fit has the covariate {name!r}, and these rows have no such column")
    if time is not None and (near := middle_year(bound)) is not None and frame[time].dtype.kind == "O":
        frame = frame.copy(deep=False)
        with suppress(DataError):  # the bad time may be in a row with no value; if not, it is refused below
            frame[time] = columns.read_times(frame[time], near)[1]
    if not with_values:
        zeros = np.zeros(len(frame))
        rows = from_columns(frame, modes, zeros, bound.value, time, weight, exposure, bound.labels)
        variables = Variables.read(frame, encoding.columns, encoding.levels) if encoding else None
        return replace(rows, _covariates=variables)
    if levels is not None and are_words(levels):
        frame = frame.copy(deep=False)
        frame[bound.value] = as_levels(frame[bound.value], levels)
    frame, said = with_words_read(frame, bound.value, _worded(bound))
    if encoding is not None and encoding.levels:
        frame = frame.astype(dict.fromkeys(encoding.levels, "category"))
    covariates = encoding.columns if encoding else None
    if is_alone := len(modes) == 1 and time is None:  # its table had times, which the fit ignores
        frame = frame.assign(**{(time := columns.unused("time", list(frame))): 0})
    rows = Observations.from_frame(
        frame, modes, bound.value, time, weight=weight, exposure=exposure, covariates=covariates
    )
    return replace(replace(rows, times=None, _time_column=None) if is_alone else rows, _kinds=said)


def _worded(bound: "Bound") -> Kinds | None:
    """The fit's variables that hold words."""
    if (by := bound.units.by) is None:
        return None
    pairs = zip(bound.labels[by], bound.units.kinds, strict=False)
    of = {label: kind for label, kind in pairs if kind and words_of(kind)}
    return Kinds(by, of) if bound.units.kinds else None


def read_target(data: Observations, rows: Rows) -> Observations:
    """The labels and the times of some rows that a fit of `data` will be asked about, in its numbering."""
    time = data._time_name
    if not isinstance(rows, Observations):
        frame = columns.as_frame(rows)
        columns.require_columns(frame, [*data.modes, *[time] * (time is not None)])
        rows = from_columns(frame, data.modes, np.zeros(len(frame)), data._value_name, time)
    if not len(rows) or not set(data.modes) <= set(rows.modes) or (time is not None and rows.times is None):
        needed = [*data.modes, *[time] * (time is not None)]
        raise DataError(f"target must have at least one row, and the columns {needed}")
    if time is not None:
        rows = with_numbers(rows) if data._clock.kind == "numbers" else with_dates(rows)
        data._clock.check(rows._time_column)
    return relabel(rows, data.labels)._to(data.values.device)


def read_times(bound: "Bound", times: Any) -> Tensor:
    """One time or several, of the kind that the fit had."""
    if np.ndim(times) > 1:
        raise DataError(f"times must be one time or a list of them, not an array of shape {np.shape(times)}")
    times = [times] if np.ndim(times) == 0 else as_array(times) if torch.is_tensor(times) else times
    seconds, shown = columns.read_times(pd.Series(times, name="times"), near := middle_year(bound))
    if near is not None:
        seconds, shown = columns.read_times(pd.Series(as_dates(shown)[0]))
    if bound.clock is not None:
        bound.clock.check(shown)
    return torch.tensor(seconds, device=bound.device)


def middle_year(bound: "Bound") -> int | None:
    """That of the fit's times, if they are dates. It gives later years of two digits their century."""
    if bound.clock is None or not bound.clock.kind.startswith("datetimes"):
        return None
    return 1970 + round((bound.clock.start + bound.clock.end) / 2 / (365.25 * 86_400))


def numbered(bound: "Bound", rows: Observations, warn: bool) -> Entries:
    """`rows` in the fit's numbering and units. A label with features and no entry gets a new row.

    Its old one lacks the features that have come since, and the doubt about their coefficients.
    """
    units = bound.units.beside(rows)
    featured = units.side.features
    plain = [mode for mode in bound.labels if mode not in featured and not bound.interpolates(mode)]
    rows = relabel(rows, bound.labels, plain if warn else ())
    index, labels = dict(rows.index), dict(rows.labels)
    for mode, encoded in featured.items():
        used, local = index[mode].cpu().unique(return_inverse=True)
        fresh = torch.isin(used, bound.empty[mode].nonzero()[:, 0])
        asked = labels[mode][used.numpy()]
        if warn and len(used) and used[0] >= len(bound.labels[mode]):
            _warn_of_unknown(mode, asked, locate(encoded.features.labels, asked) < 0, bound.labels[mode])
        if fresh.any():
            used[fresh] = len(labels[mode]) + torch.arange(int(fresh.sum()))
            index[mode], labels[mode] = used[local], as_index([*labels[mode], *asked[fresh.numpy()]])
    return Entries.of(replace(rows, index=index, labels=labels), units, bound.clock)._to(bound.device)


def _warn_of_unknown(mode: Hashable, asked: pd.Index, new: np.ndarray, known: pd.Index) -> None:
    if len(asked) and new.all():
        examples = f"{asked[:1].tolist()[0]!r}, where the fit had labels such as {known[:1].tolist()[0]!r}"
        warnings.warn(
            f"no label in column {mode!r} is known, so each gets the prior: {examples}", stacklevel=3
        )


def relabel(rows: Data, known: Mapping[Hashable, pd.Index], warn: Container[Hashable] = ()) -> Data:
    """`rows` indexed by the known labels, followed by any new ones. A mode in `warn` needs a known one."""
    index, labels = {}, {}
    for mode in known:
        if rows.labels[mode] is known[mode]:
            index[mode], labels[mode] = rows.index[mode], known[mode]
            continue
        used, local = rows.index[mode].unique(return_inverse=True)
        asked = rows.labels[mode][used.cpu().numpy()]
        position = locate(known[mode], asked).copy()
        new = position < 0
        if mode in warn:
            _warn_of_unknown(mode, asked, new, known[mode])
        position[new] = len(known[mode]) + np.arange(new.sum())
        labels[mode] = as_index([*known[mode], *asked[new]]) if new.any() else known[mode]
        index[mode] = torch.tensor(position, device=local.device)[local]
    return replace(rows, modes=tuple(known), index=index, labels=labels)


def has_values(bound: "Bound", rows: Rows) -> bool:
    rows = columns.as_frame(rows)
    return not isinstance(rows, pd.DataFrame) or bool(columns.present(rows, [bound.value]))
