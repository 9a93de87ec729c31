"""The covariates of the times to come."""

import warnings
from collections.abc import Hashable
from typing import Any, cast

import pandas as pd

from pyrotensor.data.frames.columns import as_frame, present, read_labels, require_columns
from pyrotensor.data.frames.labels import locate
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError
from pyrotensor.models.rows import read_times
from pyrotensor.predict.fitted import Fitted


def with_covariates(fitted: Fitted, rows: pd.DataFrame, covariates: Any) -> pd.DataFrame:
    """The `future` rows, with the fit's covariates and any exposure from the frame `covariates`.

    That has the time column, and those of the modes by which the covariates differ.
    """
    encoding, time = fitted.units.side.covariates, cast(Clock, fitted.clock).name
    names = list(encoding.columns) if encoding else []
    if covariates is None:
        if names:
            raise DataError(
                f"the fit has the covariates {names}, so a forecast needs their values at the times to come: "
                f"give covariates=, or --covariates, a table of them by {time!r}, or use predict"
            )
        return rows
    frame = as_frame(covariates)
    if isinstance(frame, pd.DataFrame):
        indexed = {time, *fitted.labels} & set(frame.index.names) - set(frame.columns)
        frame = frame.reset_index(list(indexed)) if indexed else frame
    require_columns(frame, [time, *names])
    names += present(frame, [fitted.exposure] if fitted.exposure is not None else [])
    if not names:
        warnings.warn("the fit has no covariates, so the forecast does not use those given", stacklevel=4)
        return rows
    modes = present(frame, list(fitted.labels))
    wanted, given = (_keys(fitted, table, modes) for table in (rows, frame))
    is_repeat = pd.MultiIndex.from_arrays(
        [given.factorize()[0], *(frame[name] for name in names)]
    ).duplicated()
    is_first = given.isin(wanted) & ~is_repeat
    frame, given = frame[is_first], given[is_first]
    if given.has_duplicates:
        others = [mode for mode in fitted.labels if mode not in modes]
        raise DataError(
            f"the covariates have rows that disagree for {_named(frame[[*modes, time]][given.duplicated()])}"
            + (f"; if they differ by series, add the columns {others}" if others else "")
        )
    if (absent := (places := given.get_indexer(wanted)) < 0).any():
        raise DataError(
            f"the covariates have no row for {_named(rows[[*modes, time]][absent])}; they lack "
            f"{absent.sum():,} of the forecast's {len(rows):,} rows"
        )
    return pd.concat([rows, frame[names].iloc[places].set_axis(rows.index)], axis=1)


def _keys(fitted: Fitted, frame: pd.DataFrame, modes: list[Hashable]) -> pd.MultiIndex:
    """Each row's labels and time, in the fit's terms."""
    codes = []
    for mode in modes:
        local, labels = read_labels(frame[mode])
        codes.append(locate(fitted.labels[mode], labels)[local])
    clock = cast(Clock, fitted.clock)
    times = read_times(fitted, frame[clock.name]).cpu().numpy()
    steps = (times - clock.start) / (clock.gap or 1.0)  # a sum of steps such as 0.1 is not exact
    return pd.MultiIndex.from_arrays([*codes, steps.round(6) if clock.kind == "numbers" else times.round(6)])


def _named(rows: pd.DataFrame) -> str:
    return ", ".join(f"{name} {column.iloc[0]}" for name, column in rows.items())
