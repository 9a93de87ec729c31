"""Numbers, dates and ids as people write them. What has two readings is refused, never guessed."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.labels import ISO_DATE, NUMBER
from pyrotensor.errors import DataError, unknown

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
_ANSWERS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SPACES = " '\u00a0\u202f\u2019"  # all of them group thousands somewhere
_DAY_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)(?:[ T,].*)?")
_YEAR_FIRST = re.compile(r"\d{4}([./-])\d\d?\1\d\d?(?:[ T].*)?")
_PLAIN_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_DOTTED_TIME = re.compile(r"(?<=\d[ T])(\d\d?)\.(\d\d)\.(?=\d\d$)")  # 18.00.00, after a date
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_NAMED = re.compile(
    rf"(?:[a-z]+,? )?(?:\d\d?\w*[ .-]+{_MONTH}|{_MONTH} \d\d?\w*)[ ,-]+(?:\d{{4}}|\d\d)(?:[ ,].*)?",
    re.IGNORECASE,
)


def bad_cell(column: pd.Series, position: int, problem: str) -> DataError:
    """A file's rows are indexed by their line."""
    (row,) = column.index[position : position + 1].tolist()
    return DataError(
        f"column {column.name!r}, {'line' if column.index.name == 'line' else 'row'} {row!r}: {problem}"
    )


def parse_numbers(
    column: pd.Series, decimal: str | None = None, point_may_group: bool = False, hint: str = ""
) -> pd.Series:
    """Floats, with NaN for an empty cell. The column as a whole decides between 1.5 and 1,5.

    The error for a cell that has no digit ends with the `hint`.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    if decimal != "," and (decimal or not point_may_group) and (plain := _plain_numbers(column)) is not None:
        return plain
    codes, cells = _distinct(column)
    text = cells.str.lower().str.replace("\u2212", "-")
    present = ~text.isin(_MISSING)
    if text[present].isin(list(_ANSWERS)).all():
        text = text.map(_ANSWERS).fillna("").astype(str)
    fits = {mark: text.str.fullmatch(_number_pattern(mark)) | ~present for mark in decimal or ".,"}
    mark = max(fits, key=lambda mark: fits[mark][codes].sum())
    if not fits[mark].all():
        position = int(np.argmin(fits[mark].to_numpy()[codes]))
        mixed = any(fit[codes[position]] for fit in fits.values())
        problem = (
            f"does not have {mark!r} as its decimal mark, as other rows do" if mixed else "is not a number"
        )
        problem += "" if re.search(r"\d", cells[codes[position]]) else hint
        raise bad_cell(column, position, f"{cells[codes[position]]!r} {problem}")
    unclear = text.str.contains("[.,]" if point_may_group else ",").to_numpy()
    if decimal is None and all(fit.all() for fit in fits.values()) and unclear.any():
        position = int(np.argmax(unclear[codes]))
        problem = "may hold a decimal mark or a thousands separator; settle it with decimal= or --decimal"
        raise bad_cell(column, position, f"{cells[codes[position]]!r} {problem}")
    text = text.str.replace(f"[{_SPACES}{'.' if mark == ',' else ','}]", "", regex=True).str.replace(",", ".")
    numbers = text.where(present, "nan").to_numpy(dtype=object).astype(np.float64)
    return pd.Series(numbers[codes], index=column.index, name=column.name)


def _plain_numbers(column: pd.Series) -> pd.Series | None:
    """Those of a column in which every cell is empty, or a number as programs write one."""
    import pyarrow as pa  # here, because they would slow down every import
    import pyarrow.compute as pc

    try:
        cells = pa.array(column, from_pandas=True)
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return None
        numbers = pc.if_else(pc.is_in(cells, pa.array(["", "NA"], cells.type)), None, cells).cast(
            pa.float64()
        )
    except (pa.ArrowException, OverflowError):
        return None
    return pd.Series(numbers.to_numpy(zero_copy_only=False).copy(), index=column.index, name=column.name)


def looks_numeric(column: pd.Series) -> bool:
    """Whether most of a column's distinct cells are numbers, or all are yes or no. 007 is a label."""
    text = _distinct(column)[1].str.lower().str.replace("\u2212", "-")
    text = text[~text.isin(_MISSING)]
    fits = text.str.fullmatch(_number_pattern(".")) | text.str.fullmatch(_number_pattern(","))
    numeric = fits.sum() > 0.8 * len(text) and not text.str.match(r"0\d").any()
    return bool(numeric or text.isin(list(_ANSWERS)).all())


def decimal_mark(column: pd.Series) -> str | None:
    """The only decimal mark that fits all of a column's cells, if there is one."""
    text = _distinct(column)[1].str.lower().str.replace("\u2212", "-")
    marks = [m for m in ".," if (text.str.fullmatch(_number_pattern(m)) | text.isin(_MISSING)).all()]
    return marks[0] if len(marks) == 1 else None


def day_comes_first(column: pd.Series) -> bool | None:
    """The order that a column's dates show, if they show one."""
    cells = _distinct(column)[1]
    first, second = _days_and_months(cells if all(map(_is_date, cells)) else cells[:0])
    return True if (first > 12).any() else False if (second > 12).any() else None


def parse_dates(column: pd.Series, dayfirst: bool | None = None, time_format: str | None = None) -> pd.Series:
    """Datetimes. The column as a whole decides whether the day or the month comes first."""
    codes, cells = _distinct(column)

    def refuse(bad: Any, problem: str) -> None:
        if np.any(bad):
            position = int(np.argmax(np.asarray(bad)[codes]))
            raise bad_cell(column, position, problem.replace("{}", repr(cells[codes[position]]), 1))

    refuse(cells == "", "the time is missing")
    if time_format or cells.str.fullmatch(_PLAIN_ISO).all():
        spelt = time_format or "ISO8601"
        try:
            given = pd.DatetimeIndex(pd.to_datetime(cells, format=spelt, errors="coerce", utc="%z" in spelt))
        except (ValueError, re.error) as error:
            raise DataError(f"cannot use the time_format {spelt!r}: {error}") from None
        refuse(given.isna(), f"{{}} is not a time in the format {spelt!r}")
        return pd.Series(given[codes], index=column.index, name=column.name)
    first, second = _days_and_months(cells)
    if dayfirst is None:
        dayfirst = bool((first > 12).any())
        if not dayfirst and not (second > 12).any():
            refuse(
                first != second,
                "{} may have the day or the month first; settle it with dayfirst= or --dayfirst",
            )
    refuse(
        (second if dayfirst else first) > 12, f"{{}} does not have the {'day' if dayfirst else 'month'} first"
    )
    stamps = [_timestamp(cell, dayfirst and day > 0) for cell, day in zip(cells, first, strict=True)]
    refuse(
        [stamp is None for stamp in stamps],
        "{} is not a number or a date; give its spelling in time_format= or --time-format",
    )
    zones = [stamp.tzinfo for stamp in stamps if stamp is not None]
    if any(zones):
        refuse([zone is None for zone in zones], "{} has no time zone, and other rows do")
    times = pd.to_datetime(stamps, utc=len(set(zones)) > 1)
    return pd.Series(times[codes], index=column.index, name=column.name)


def parse_labels(column: pd.Series, dayfirst: bool | None = None, dated: bool = False) -> pd.Series:
    """A file's label column: numbers if nothing is lost that way, dates in ISO spelling, or the text."""
    codes, cells = _distinct(column)
    if len(cells) and cells.str.fullmatch(r"-?(0|[1-9][0-9]{0,17})").all():
        return pd.Series(cells.astype(np.int64).to_numpy()[codes], index=column.index, name=column.name)
    texts = cells.tolist()
    labels: list[Any] = texts
    if all(NUMBER.fullmatch(text) for text in texts):
        if not any(text.partition(".")[2].strip("0") for text in texts):
            labels = [int(text.partition(".")[0]) for text in texts]
        elif all(text in (repr(float(text)), f"{float(text):g}") for text in texts):
            labels = [float(text) for text in texts]
    elif all(map(_is_date, texts)) and not all(map(ISO_DATE.fullmatch, texts)):
        try:
            return parse_dates(column, dayfirst).astype(str)
        except DataError:  # as text they still tell the rows apart
            if dayfirst is not None or dated:
                raise
    if labels is texts:  # which need not be written out for each row
        return pd.Series(pd.Categorical(cells).take(codes), index=column.index, name=column.name)
    return pd.Series(pd.Series(labels).array.take(codes), index=column.index, name=column.name)


def _days_and_months(cells: pd.Series) -> np.ndarray:
    """The first and the second number of each date such as 01/02/2024, and zeros for any other cell."""
    pairs = [(int(m[1]), int(m[3])) if (m := _DAY_MONTH.fullmatch(cell)) else (0, 0) for cell in cells]
    return np.array(pairs).reshape(-1, 2).T


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each distinct cell is parsed once."""
    is_text = isinstance(column.dtype, pd.StringDtype)
    codes, cells = pd.factorize(
        column.fillna("") if is_text else column.astype(object).where(column.notna(), "").astype(str)
    )
    return codes, pd.Series(cells, dtype=str).str.strip()


def _number_pattern(mark: str) -> str:
    group = _SPACES + ("," if mark == "." else ".")
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)"
    return rf"[+-]?(?:(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"


def _is_date(text: str) -> bool:
    """Whether a label is a date for certain. 1.2.10 may be a version."""
    spelt = _DAY_MONTH.fullmatch(text) or _YEAR_FIRST.fullmatch(text) or _NAMED.fullmatch(text)
    return bool(spelt and re.search(r"(19|20)\d\d|/|[a-z]", text))


def _timestamp(text: str, dayfirst: bool) -> pd.Timestamp | None:
    if not (_DAY_MONTH.fullmatch(text) or _NAMED.fullmatch(text) or re.search(r"\d{4}", text)):
        return None
    text = _DOTTED_TIME.sub(r"\1:\2:", text)
    try:
        return pd.to_datetime(text, dayfirst=True, format="mixed") if dayfirst else pd.Timestamp(text)
    except (ValueError, OverflowError):
        return None
