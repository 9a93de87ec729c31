"""The rows that a fit is asked about, or given."""

import warnings
from collections.abc import Container, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.data.frames.arrays import as_array
from pyrotensor.data.frames.compact_dates import as_dates, with_dates, with_numbers
from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.frames.levels import are_words, as_levels
from pyrotensor.data.observations import from_columns
from pyrotensor.data.side.features import read_features
from pyrotensor.data.side.variables import Variables
from pyrotensor.engine.tracing.inference_tensors import differentiable
from pyrotensor.errors import DataError
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.priors.base import factor_site

Rows: TypeAlias = pd.DataFrame | Observations


def read_rows(fitted: Fitted, rows: Rows, with_values: bool = False, features: Any = None) -> Observations:
    """Entries with the fit's modes, and any times and covariates that it has. They keep their own labels."""
    modes, clock = list(fitted.labels), fitted.clock
    time = clock and clock.name
    if not isinstance(rows, Observations):
        rows = _read_frame(fitted, columns.as_frame(rows), with_values)
    for mode in modes:
        if mode not in rows.modes:
            raise DataError(f"the fit has the mode {mode!r}, and these rows have only {list(rows.modes)}")
    rows = _with_side(fitted, differentiable(rows), features)
    if with_values:
        rows = rows._in_levels(fitted.units.levels)
        if fitted.exposure is not None and rows._exposures is None:
            raise DataError(f"the fit has exposures, in column {fitted.exposure!r}, and these rows have none")
    if clock is not None:
        if rows.times is None:
            raise DataError(f"the fit has times, in column {time!r}, and these rows have none")
        rows = with_numbers(rows) if clock.kind == "numbers" else with_dates(rows)
        clock.check(rows._time_column)
        rows = replace(rows, _time_column=pd.Index(rows._time_column, name=time))
    return replace(rows, modes=tuple(modes), _clock=clock, _zeros=None)


def _with_side(fitted: Fitted, rows: Observations, features: Any) -> Observations:
    """With no side information but the kinds that the fit had."""
    side = fitted.units.side
    for name in side.covariates.columns if side.covariates else ():
        if rows._covariates is None or name not in rows._covariates.columns:
            raise DataError(f"the fit has the covariate {name!r}, and these rows do not")
    like = {mode: own.features.variables for mode, own in side.features.items()}
    more = (
        read_features(features, {mode: rows.labels[mode] for mode in fitted.labels}, like)
        if features is not None
        else {}
    )
    for mode in side.features.keys() & rows._features:
        more[mode] = rows._features[mode].joined(more[mode]) if mode in more else rows._features[mode]
    return replace(rows, _covariates=rows._covariates if side.covariates else None, _features=more)


def _read_frame(fitted: Fitted, frame: pd.DataFrame, with_values: bool) -> Observations:
    """With the fit's weight and exposure, where the frame has those. Beside zeros, a bare row is an event."""
    modes, time, levels = list(fitted.labels), fitted.clock and fitted.clock.name, fitted.units.levels
    if with_values and fitted.units.zeros and isinstance(frame, pd.DataFrame) and fitted.value not in frame:
        frame = frame.copy(deep=False)
        frame[fitted.value] = 1.0
    columns.require_columns(frame, [*modes, *([time] if fitted.clock else []), *[fitted.value] * with_values])
    weight, exposure = (
        name if name is not None and columns.present(frame, [name]) else None
        for name in (fitted.weight, fitted.exposure)
    )
    if (encoding := fitted.units.side.covariates) is not None:
        for name in (name for name in encoding.columns if name not in frame.columns):
            raise DataError(f"the fit has the covariate {name!r}, and these rows have no such column")
    if time is not None and (near := middle_year(fitted)) is not None and frame[time].dtype.kind == "O":
        frame = frame.copy(deep=False)
        with suppress(DataError):  # the bad time may be in a row with no value; if not, it is refused below
            frame[time] = columns.read_times(frame[time], near)[1]
    if not with_values:
        rows = from_columns(
            frame, modes, np.zeros(len(frame)), fitted.value, time, weight, exposure, fitted.labels
        )
        return replace(
            rows,
            _covariates=None
            if encoding is None
            else Variables.read(frame, encoding.columns, encoding.levels),
        )
    if levels is not None and are_words(levels):
        frame = frame.copy(deep=False)
        frame[fitted.value] = as_levels(frame[fitted.value], levels)
    if encoding is not None and encoding.levels:
        frame = frame.astype(dict.fromkeys(encoding.levels, "category"))
    named: dict[str, Any] = {
        "weight": weight,
        "exposure": exposure,
        "covariates": encoding and encoding.columns,
    }
    return Observations.from_frame(frame, modes, fitted.value, time, **named)


def read_times(fitted: Fitted, times: Any) -> Tensor:
    """One time or several, of the kind that the fit had."""
    if np.ndim(times) > 1:
        raise DataError(f"times must be one time or a list of them, not an array of shape {np.shape(times)}")
    column = pd.Series(
        [times] if np.ndim(times) == 0 else as_array(times) if torch.is_tensor(times) else times
    )
    seconds, shown = columns.read_times(column.rename("times"), near := middle_year(fitted))
    if near is not None:
        seconds, shown = columns.read_times(pd.Series(as_dates(shown)[0]))
    if fitted.clock is not None:
        fitted.clock.check(shown)
    return torch.tensor(seconds, device=fitted.device)


def middle_year(fitted: Fitted) -> int | None:
    """That of the fit's times, if they are dates. It gives later years of two digits their century."""
    if fitted.clock is None or not fitted.clock.kind.startswith("datetimes"):
        return None
    return 1970 + round((fitted.clock.start + fitted.clock.end) / 2 / (365.25 * 86_400))


def grid(fitted: Fitted, labels: Mapping[Hashable, pd.Index], times: Tensor | None) -> Observations:
    """Every combination of `labels`, at each of `times` in turn."""
    shape = (1 if times is None else len(times), *map(len, labels.values()))
    when, *cells = torch.unravel_index(torch.arange(int(np.prod(shape)), device=fitted.device), shape)
    return _cells(
        fitted, labels, dict(zip(labels, cells, strict=True)), None if times is None else times[when]
    )


def _cells(
    fitted: Fitted, labels: Mapping[Hashable, pd.Index], index: dict[Hashable, Tensor], times: Tensor | None
) -> Observations:
    values = torch.zeros_like(
        next(iter(index.values()), fitted.latest if times is None else times), dtype=torch.float64
    )
    data = Observations(tuple(labels), index, labels, values, None, "", None, pd.RangeIndex(len(values)))
    if times is None or fitted.clock is None:
        return data
    return replace(data, times=times, _time_column=fitted.clock.show(times.cpu()), _clock=fitted.clock)


def seen_labels(fitted: Fitted, mode: Hashable) -> np.ndarray:
    """The positions of those that have had an entry."""
    return np.setdiff1d(np.arange(len(fitted.labels[mode])), fitted.empty[mode].nonzero()[:, 0].numpy())


def random_cells(fitted: Fitted, count: int = 2**14) -> Observations:
    """Of the labels that have had an entry, at random times within those seen. They are always the same."""
    rng, index = np.random.default_rng(0), {}
    for mode in fitted.labels:
        seen = seen_labels(fitted, mode)
        index[mode] = torch.tensor(
            rng.permutation(np.resize(rng.permutation(seen), count)), device=fitted.device
        )
    times = torch.tensor(rng.uniform(*fitted.seen, count), device=fitted.device)
    return _cells(fitted, fitted.labels, index, times)


def as_asked(fitted: Fitted, rows: Observations, warn: bool) -> Observations:
    """`rows` in the fit's numbering and units. A label with features and no entry gets a new row.

    Its old one lacks the features that have come since, and the doubt about their coefficients.
    """
    units = fitted.units.beside(rows)
    featured = units.side.features
    rows = relabel(
        rows,
        fitted.labels,
        [m for m in fitted.labels if warn and m not in featured and not is_smooth(fitted, m)],
    )
    index, labels = dict(rows.index), dict(rows.labels)
    for mode, own in featured.items():
        used, local = index[mode].cpu().unique(return_inverse=True)
        fresh = torch.isin(used, fitted.empty[mode].nonzero()[:, 0])
        asked = labels[mode][used.numpy()]
        if warn and len(used) and used[0] >= len(fitted.labels[mode]):
            _warn_of_unknown(mode, asked, locate(own.features.labels, asked) < 0, fitted.labels[mode])
        if fresh.any():
            used[fresh] = len(labels[mode]) + torch.arange(int(fresh.sum()))
            index[mode], labels[mode] = used[local], as_index([*labels[mode], *asked[fresh.numpy()]])
    return replace(rows, index=index, labels=labels, _units=units, _clock=fitted.clock)._to(fitted.device)


def is_smooth(fitted: Fitted, mode: Hashable) -> bool:
    """Whether a mode's rows are a process over its labels, which says more of a new one than its prior."""
    return fitted.clock is None and getattr(fitted.beliefs.get(factor_site(mode)), "over_time", False)


def _warn_of_unknown(mode: Hashable, asked: pd.Index, new: np.ndarray, known: pd.Index) -> None:
    if len(asked) and new.all():
        examples = f"{asked[:1].tolist()[0]!r}, where the fit had labels such as {known[:1].tolist()[0]!r}"
        warnings.warn(
            f"no label in column {mode!r} is known, so each gets the prior: {examples}", stacklevel=3
        )


def relabel(
    rows: Observations, known: Mapping[Hashable, pd.Index], warn: Container[Hashable] = ()
) -> Observations:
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
