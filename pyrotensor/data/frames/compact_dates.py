"""Dates that are written as whole numbers, such as 202312 and 20231231."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from pyrotensor.data.frames.columns import read_times
from pyrotensor.data.frames.dates import GIVE_FORMAT, in_format

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

YEARS = range(1700, 2200)  # beyond which a number is likelier a count
# By the count of digits. Ten and thirteen are those of seconds and of milliseconds since 1970.
_CERTAIN = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_POSSIBLE = {
    6: ["%G%V", "%y%m%d", "%d%m%y", "%m%d%y"],
    7: ["%Y%j"],
    8: ["%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H"],
}


def as_dates(times: pd.Index) -> tuple[pd.Index, str | None]:
    """Datetimes and their format, if `times` are numbers that all spell a date with the year first."""
    codes, cells = _digits(times)
    if (spelt := _CERTAIN.get(_width(cells))) and (dates := _dates(cells, spelt)).notna().all():
        return dates[codes].rename(times.name), spelt
    return times, None


def with_dates(data: "Observations", warn: bool = False) -> "Observations":
    """With datetimes for times that are such numbers. It can `warn` of others that may be dates."""
    if data._time_column is None or data._time_column.dtype.kind != "f":
        return data
    dates, spelt = as_dates(data._time_column)
    if spelt is None and warn and (doubt := _doubt(dates)):
        problem = f"the times in column {dates.name!r} are read as numbers: {doubt}"
        warnings.warn(f"{problem}. For dates, give {GIVE_FORMAT}", stacklevel=3)
    return data if spelt is None else _with_times(data, dates, spelt)


def with_numbers(data: "Observations") -> "Observations":
    """With the numbers that the table had, if `with_dates` took them for dates."""
    if data._compact_format is None or not isinstance(data._time_column, pd.DatetimeIndex):
        return data
    codes, dates = pd.factorize(data._time_column)
    numbers = dates.strftime(data._compact_format).astype(np.float64)
    return _with_times(data, numbers[codes].rename(data._time_name), None)


def _with_times(data: "Observations", column: pd.Index, spelt: str | None) -> "Observations":
    times = torch.tensor(read_times(pd.Series(column))[0], device=data.values.device)
    return replace(data, times=times, _time_column=column, _compact_format=spelt)


def _digits(times: pd.Index) -> tuple[np.ndarray, pd.Series]:
    """Each time's position among the distinct ones, and their digits, or none unless they may be dates."""
    numbers = times.to_numpy() if times.dtype.kind == "f" else np.empty(0)
    if not len(numbers) or numbers.min() < 10**4 or numbers.max() >= 10**14 or (numbers % 1).any():
        numbers = np.empty(0)
    codes, whole = pd.factorize(numbers.astype(np.int64))
    return codes, pd.Series(whole).astype(str)


def _width(cells: pd.Series) -> int:
    return int(cells.str.len().max()) if len(cells) else 0


def _dates(cells: pd.Series, spelt: str) -> pd.DatetimeIndex:
    """A number has lost any leading zero."""
    dates = in_format(cells.str.zfill(_width(cells)), spelt)
    return dates.where(dates.year.isin(YEARS))


def _doubt(times: pd.Index) -> str | None:
    """Why numbers may be dates. Those in even steps are as good a clock as the dates would be."""
    cells = _digits(times)[1]
    if len(np.unique(np.diff(np.sort(cells.to_numpy(np.int64))))) < 2:
        return None
    for spelt in _POSSIBLE.get(_width(cells), ()):
        if _dates(cells, spelt).notna().all():
            return f"{cells[0]} may be a date in a format such as {spelt!r}"
    if (usual := _CERTAIN.get(_width(cells))) and 0 < (stray := _dates(cells, usual).isna()).mean() < 0.5:
        return f"most are dates in the format {usual!r}, and {cells[stray.argmax()]} is not"
    return None
