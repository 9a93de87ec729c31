"""A frame's columns as labels, values and times, or an error that names the column and the row."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.dates import is_date, parse_dates
from pyrotensor.data.frames.labels import ISO_DATE, NUMBER, factorize
from pyrotensor.data.frames.spelling import ANY_NUMBER, EMPTY, distinct, lowered, parse_numbers, refuse
from pyrotensor.errors import DataError, unknown


def check_names(
    modes: Any, value: Hashable | None, time: Hashable | None, *others: Hashable | None
) -> list[Hashable]:
    """All the columns that are asked for, modes first."""
    if isinstance(modes, str) or not hasattr(modes, "__len__") or len(modes) < (2 if time is None else 1):
        raise DataError(f"modes must list two or more columns, or one beside a time, not {modes!r}")
    names = [*modes, *(name for name in (value, time, *others) if name is not None)]
    counts = Counter(map(str, names))
    if twice := [name for name in names if counts[str(name)] > 1]:
        raise DataError(
            f"column {twice[0]!r} is named twice among the modes, the value and the other columns"
        )
    return names


def listed(covariates: Any) -> list[Hashable]:
    """One column's name stands for a list of it."""
    if isinstance(covariates, pd.DataFrame | pd.Series | Mapping):
        raise DataError("covariates lists columns of the table by name; a frame by label goes in features=")
    return [] if covariates is None else [covariates] if np.ndim(covariates) == 0 else list(covariates)


def unused(name: str, names: Sequence[Hashable]) -> str:
    """With as many underscores after it as set it apart from `names`."""
    return next(candidate for k in range(len(names) + 1) if (candidate := name + "_" * k) not in names)


def as_frame(table: Any) -> Any:
    """A Polars or an Arrow table, or a dict of columns, as pandas'. Anything else stays as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    if hasattr(table, "__arrow_c_stream__"):
        import pyarrow  # here, because it would slow down every import

        return from_arrow(pyarrow.table(table))
    if not isinstance(table, Mapping):
        return table
    try:
        return pd.DataFrame([table] if all(np.ndim(cell) == 0 for cell in table.values()) else dict(table))
    except ValueError as error:
        raise DataError(f"the columns {list(table)} do not make a table: {error}") from None


def from_arrow(table: Any) -> pd.DataFrame:
    """Whole numbers stay whole beside a null. As floats, ids of over 15 digits would merge."""
    nullable = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    gapped = {column.type: nullable.get(str(column.type)) for column in table.columns if column.null_count}
    return table.to_pandas(types_mapper=gapped.get)


def require_columns(frame: Any, names: Sequence[Hashable]) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"expected a DataFrame with the columns {list(names)}, not {type(frame).__name__}")
    twice = set(frame.columns[frame.columns.duplicated()])
    for name in names:
        if name not in frame.columns:
            raise unknown("column", name, frame.columns)
        if name in twice:
            raise DataError(f"the table has two columns named {name!r}")


def present(frame: pd.DataFrame, names: Sequence[Hashable]) -> list[Hashable]:
    """The optional columns that the frame has. One that differs only in case or spaces is a mistake."""
    loose = {str(heading).strip().casefold() for heading in frame.columns if heading not in names}
    wanted = [name for name in names if name in frame.columns or str(name).strip().casefold() in loose]
    require_columns(frame, wanted)
    return wanted


def read_labels(column: pd.Series, known: Any = None) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the column's distinct labels, or the `known` ones if it has no other."""
    if known is not None and known.dtype == column.dtype != object:
        codes = known.get_indexer(column.array).astype(np.int64)
        if (codes >= 0).all():
            return codes, known
    refuse(column, column.isna(), "the label is missing")
    try:
        codes, labels = factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"column {column.name!r} cannot serve as labels: {error}") from None
    if labels.dtype.kind == "O" and len(labels):
        texts = labels if isinstance(labels.dtype, pd.StringDtype) else pd.Index(list(map(str, labels)))
        if (blank := np.asarray(texts.str.strip() == "")).any():
            refuse(column, blank[codes], "the label is missing")
    return codes, labels


def parse_labels(column: pd.Series, dayfirst: bool | None = None, dated: bool = False) -> pd.Series:
    """A file's label column: numbers if nothing is lost that way, dates in ISO spelling, or the text."""
    codes, cells = distinct(column)
    if len(cells) and cells.str.fullmatch(r"-?(0|[1-9][0-9]{0,17})").all():
        cells = cells.astype("int64[pyarrow]").astype(np.int64)
    elif all(map(NUMBER.fullmatch, cells)):
        texts = cells.tolist()
        if not any(text.partition(".")[2].strip("0") for text in texts):
            cells = pd.Series([int(text.partition(".")[0]) for text in texts])
        elif all(text in (repr(float(text)), f"{float(text):g}") for text in texts):
            cells = pd.Series(map(float, texts))
    elif all(map(is_date, cells)) and not all(map(ISO_DATE.fullmatch, cells)):
        try:
            return parse_dates(column, dayfirst).astype(str).astype("category")
        except DataError:  # as text they still tell the rows apart
            if dayfirst is not None or dated:
                raise
    merged, labels = pd.factorize(cells)  # which need not be written out for each row
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), column.index, name=column.name)


def read_values(column: pd.Series, what: str = "value", hint: str = "") -> np.ndarray:
    """float64, with NaN where the value is missing. The error for a word ends with the `hint`."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    elif column.dtype.kind == "c":
        raise DataError(f"column {column.name!r} is complex; fit its modulus, or its two parts as two rows")
    else:
        values = parse_numbers(column, hint=hint).to_numpy()
    refuse(column, np.isinf(values), f"the {what} is infinite")
    return values


def read_amounts(column: pd.Series, what: str) -> np.ndarray:
    """Weights or exposures, which are finite numbers from 0."""
    amounts = read_values(column, what)
    refuse(column, np.isnan(amounts), f"the {what} is missing")
    refuse(column, amounts < 0, f"the {what} is negative")
    return amounts


def read_times(column: pd.Series, near: int | None = None) -> tuple[np.ndarray, pd.Index]:
    """The times as float64, datetimes in seconds since 1970, and the times as the user knows them."""
    refuse(column, column.isna(), "the time is missing")
    column = column.infer_objects()
    if column.dtype.kind in "biuf" or all(isinstance(time, Number) for time in column.iloc[:1]):
        numbers = read_values(column)
        return numbers, pd.Index(numbers)
    if column.dtype.kind == "m":
        return pd.TimedeltaIndex(column).total_seconds().to_numpy(), pd.TimedeltaIndex(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind != "M":
        return read_times(parse_times(column, near=near))
    stamps = pd.DatetimeIndex(column)
    return (stamps - pd.Timestamp(0, tz=stamps.tz).as_unit(stamps.unit)).total_seconds().to_numpy(), stamps


def parse_times(
    column: pd.Series, decimal: str | None = None, dayfirst: bool | None = None, near: int | None = None
) -> pd.Series:
    """Text as numbers if the first cell is one, and otherwise as datetimes."""
    first = "".join(lowered(distinct(column.iloc[:1])[1]))
    if first in EMPTY or re.fullmatch(ANY_NUMBER, first):
        return parse_numbers(column, decimal)
    return parse_dates(column, dayfirst, near=near)


def warn_of_missing(count: int, value: Hashable) -> None:
    warnings.warn(f"left out {count:,} row(s) with no value in column {value!r}", stacklevel=3)
