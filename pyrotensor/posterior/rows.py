"""The rows that a fit is asked about, or given."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations, columns
from pyrotensor.data.labels import as_index, locate
from pyrotensor.data.levels import are_words, as_levels
from pyrotensor.data.observations import from_columns
from pyrotensor.errors import DataError
from pyrotensor.posterior.fitted import Fitted

Rows: TypeAlias = pd.DataFrame | Observations


def read_rows(fitted: Fitted, rows: Rows, with_values: bool = False) -> Observations:
    """Entries with the fit's modes, and its times if it has any. They keep their own labels."""
    modes, clock = list(fitted.labels), fitted.clock
    time = clock and clock.name
    if not isinstance(rows, Observations):
        rows = _read_frame(fitted, rows, with_values)
    if with_values:
        rows = rows._in_levels(fitted.units.levels)
        if fitted.exposure is not None and rows._exposures is None:
            raise DataError(f"the fit has exposures, in column {fitted.exposure!r}, and these rows have none")
    for mode in modes:
        if mode not in rows.modes:
            raise DataError(f"the fit has the mode {mode!r}, and these rows have only {list(rows.modes)}")
    if clock is not None:
        if rows.times is None:
            raise DataError(f"the fit has times, in column {time!r}, and these rows have none")
        clock.check(rows._time_column)
        rows = replace(rows, _time_column=pd.Index(rows._time_column, name=time))
    return replace(rows, modes=tuple(modes), _clock=clock)


def _read_frame(fitted: Fitted, frame: pd.DataFrame, with_values: bool) -> Observations:
    """With the fit's weight and exposure, where the frame has those columns."""
    modes, time, levels = list(fitted.labels), fitted.clock and fitted.clock.name, fitted.units.levels
    columns.require_columns(frame, [*modes, *([time] if fitted.clock else []), *[fitted.value] * with_values])
    weight, exposure = (
        name if name is not None and columns.present(frame, [name]) else None
        for name in (fitted.weight, fitted.exposure)
    )
    if not with_values:
        return from_columns(frame, modes, np.zeros(len(frame)), fitted.value, time, weight, exposure)
    if levels is not None and are_words(levels):
        frame = frame.copy(deep=False)
        frame[fitted.value] = as_levels(frame[fitted.value], levels)
    return Observations.from_frame(frame, modes, fitted.value, time, weight=weight, exposure=exposure)


def read_times(fitted: Fitted, times: Any) -> Tensor:
    """One time or several, of the kind that the fit had."""
    if np.ndim(times) > 1:
        raise DataError(f"times must be one time or a list of them, not an array of shape {np.shape(times)}")
    column = pd.Series(
        [times] if np.ndim(times) == 0 else np.asarray(times) if torch.is_tensor(times) else times
    )
    seconds, shown = columns.read_times(column.rename("times"))
    if fitted.clock is not None:
        fitted.clock.check(shown)
    return torch.tensor(seconds, device=fitted.device)


def grid(fitted: Fitted, labels: Mapping[Hashable, pd.Index], times: Tensor | None) -> Observations:
    """Every combination of `labels`, at each of `times` in turn."""
    shape = (1 if times is None else len(times), *map(len, labels.values()))
    when, *cells = torch.unravel_index(torch.arange(int(np.prod(shape)), device=fitted.device), shape)
    index, values = dict(zip(labels, cells, strict=True)), torch.zeros_like(when, dtype=torch.float64)
    data = Observations(tuple(labels), index, labels, values, None, "", None, pd.RangeIndex(len(when)))
    if times is None or fitted.clock is None:
        return data
    return replace(
        data, times=times[when], _time_column=fitted.clock.show(times[when].cpu()), _clock=fitted.clock
    )


def relabel(rows: Observations, known: Mapping[Hashable, pd.Index], warn: bool = False) -> Observations:
    """`rows` indexed by the known labels, followed by any new ones."""
    index, labels = {}, {}
    for mode in known:
        used, local = rows.index[mode].unique(return_inverse=True)
        asked = rows.labels[mode][used.cpu().numpy()]
        position = locate(known[mode], asked).copy()
        new = position < 0
        if warn and len(asked) and new.all():
            examples = (
                f"{asked[:1].tolist()[0]!r}, where the fit had labels such as {known[mode][:1].tolist()[0]!r}"
            )
            warnings.warn(
                f"no label in column {mode!r} is known, so each gets the prior: {examples}", stacklevel=2
            )
        position[new] = len(known[mode]) + np.arange(new.sum())
        labels[mode] = as_index([*known[mode], *asked[new]]) if new.any() else known[mode]
        index[mode] = torch.tensor(position, device=local.device)[local]
    return replace(rows, modes=tuple(known), index=index, labels=labels)
