"""Dates as people write them. What has two readings is refused, never guessed."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.spelling import distinct, refuse, refuse_text
from pyrotensor.errors import DataError

# A frame has no options, so its user gets a remedy too.
GIVE_FORMAT = "time_format= or --time-format (for a frame, use pd.to_datetime(column, format=...))"

_DAY_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)(?:[ T,].*)?")
_YEAR_FIRST = re.compile(r"\d{4}([./-])\d\d?\1\d\d?(?:[ T].*)?")
_PLAIN_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_DOTTED_TIME = re.compile(r"(?<=\d[ T])(\d\d?)\.(\d\d)\.(?=\d\d$)")  # 18.00.00, after a date
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_NAMED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:\d\d?\w*[ .-]+{_MONTH}|{_MONTH} \d\d?\w*)[ ,-]+(?:\d{{4}}|\d\d)(?:[ ,].*)?",
    re.IGNORECASE,
)
_QUARTER = re.compile(r"(\d{4}|\d\d)\W*q([1-4])|q([1-4])\W*(\d{4}|\d\d)", re.IGNORECASE)
_PIVOT = 1969  # the first year that POSIX, and so %y, writes with two digits


def is_date(text: str) -> bool:
    """Whether a label is a date for certain. 1.2.10 may be a version."""
    spelt = _DAY_MONTH.fullmatch(text) or _YEAR_FIRST.fullmatch(text) or _NAMED.fullmatch(text)
    return bool(spelt and re.search(r"(19|20)\d\d|/|[a-z]", text))


def day_comes_first(column: pd.Series) -> bool | None:
    """The order that a column's dates show, if they show one."""
    cells = [cell for cell in distinct(column)[1] if cell]
    first, second = _days_and_months(cells if all(map(is_date, cells)) else [])
    return True if (first > 12).any() else False if (second > 12).any() else None


def parse_dates(
    column: pd.Series, dayfirst: bool | None = None, time_format: str | None = None, near: int | None = None
) -> pd.Series:
    """Datetimes. The column as a whole decides whether the day or the month comes first.

    It decides the century of years of two digits too, unless they follow others that were `near` some year.
    """
    codes, cells = distinct(column)

    def refuse_cells(bad: Any, problem: str) -> None:
        if np.any(bad):
            refuse_text(column, np.asarray(bad)[codes], problem)

    refuse(column, (cells == "").to_numpy()[codes], "the time is missing")
    if time_format or cells.str.fullmatch(_PLAIN_ISO).all():
        spelt = time_format or "ISO8601"
        times = in_format(cells, spelt)
        refuse_cells(times.isna(), f"is not a time in the format {spelt!r}")
        short = np.full(len(cells), "%y" in spelt)
    else:
        times = _in_any_format(cells.tolist(), dayfirst, refuse_cells)
        short = np.array([str(year) not in cell for year, cell in zip(times.year, cells, strict=True)])
    if short.any():
        years, certain = _full_years(times.year.to_numpy()[short] % 100, near)
        problem = "does not show its century; write years in full or, if 00 to 68 mean 2000 to 2068, give "
        refuse_cells(short & (not certain and not time_format), problem + "%y in " + GIVE_FORMAT)
        moved = np.zeros(len(times), int)
        moved[short] = years - times.year[short]
        for step in set(moved.tolist()) - {0}:
            times = times.where(moved != step, times + pd.DateOffset(years=step))
    return pd.Series(times[codes], index=column.index, name=column.name)


def in_format(cells: pd.Series, spelt: str) -> pd.DatetimeIndex:
    """With NaT for a cell that is not in that format. A week with no day stands for its Monday."""
    if re.search("%[UVW]", spelt) and not re.search("%[aAuw]", spelt):
        cells, spelt = cells + " 1", spelt + (" %u" if "%V" in spelt else " %w")
    try:
        return pd.DatetimeIndex(pd.to_datetime(cells, format=spelt, errors="coerce", utc="%z" in spelt))
    except (ValueError, re.error) as error:
        raise DataError(f"cannot use the time_format {spelt!r}: {error}") from None


def _in_any_format(
    cells: list[str], dayfirst: bool | None, refuse_cells: Callable[[Any, str], None]
) -> pd.DatetimeIndex:
    (first, second), is_settled = _days_and_months(cells), dayfirst is not None
    if dayfirst is None:
        dayfirst = bool((first > 12).any())
        if not dayfirst and not (second > 12).any():
            problem = "may have the day or the month first; settle it with dayfirst= or --dayfirst"
            refuse_cells(
                first != second, problem + " (for a frame, use pd.to_datetime(column, dayfirst=...))"
            )
    months, leading = (second, "day") if dayfirst else (first, "month")
    refuse_cells(months > 12, f"does not have the {leading} first")
    stamps = [_timestamp(cell, dayfirst and day > 0) for cell, day in zip(cells, first, strict=True)]
    problem = "is not a number or a date; give its spelling in "
    refuse_cells([stamp is None for stamp in stamps], problem + GIVE_FORMAT)
    zones = [stamp.tzinfo for stamp in stamps if stamp is not None]
    if any(zones):
        refuse_cells([zone is None for zone in zones], "has no time zone, and other rows do")
    times = pd.to_datetime(stamps, utc=len(set(zones)) > 1)
    if not is_settled and all(re.match(r"\d\d-\d\d-\d\d\b", cell) for cell in cells):
        other = in_format(pd.Series(cells).str[:8], "%y-%m-%d")  # as in ISO's order
        closer = not other.hasnans and np.ptp(other.year) < np.ptp(times.year)
        refuse_cells([closer] * len(cells), "may have the year first; give its spelling in " + GIVE_FORMAT)
    return times


def _full_years(digits: np.ndarray, near: int | None) -> tuple[np.ndarray, bool]:
    """The years that end in those two digits, and whether that is certain.

    They are POSIX's, unless some would be in the future. Then they are the shortest run of years that has
    those digits, and that is certain if the run passes from 1968 to 1969, or through the present.
    """
    if near is not None:
        return near - 50 + (digits - near + 50) % 100, True
    years, now = _PIVOT + (digits - _PIVOT) % 100, dt.date.today().year
    if years.max() <= now:
        return years, True
    seen = np.unique(years)
    gaps = np.diff(seen, prepend=seen[-1] - 100)
    if (gaps == gaps.max()).sum() > 1:
        return years, False
    if gaps.argmax() == 0:
        return years, bool(np.isin([now - 1, now], seen).any())
    return np.where(years >= seen[gaps.argmax()], years - 100, years), True


def _days_and_months(cells: list[str]) -> np.ndarray:
    """The first and the second number of each date such as 01/02/2024, and zeros for any other cell."""
    pairs = [(int(m[1]), int(m[3])) if (m := _DAY_MONTH.fullmatch(cell)) else (0, 0) for cell in cells]
    return np.array(pairs).reshape(-1, 2).T


def _timestamp(text: str, dayfirst: bool) -> pd.Timestamp | None:
    """A quarter stands for its first day."""
    if quarter := _QUARTER.fullmatch(text):
        year = quarter[1] or quarter[4]  # the century of a short one is settled later
        text = f"{'20' * (len(year) == 2)}{year}-{3 * int(quarter[2] or quarter[3]) - 2:02}-01"
    if not (_DAY_MONTH.fullmatch(text) or _NAMED.fullmatch(text) or re.search(r"\d{4}", text)):
        return None
    text = _DOTTED_TIME.sub(r"\1:\2:", text)
    try:
        return pd.to_datetime(text, dayfirst=True, format="mixed") if dayfirst else pd.Timestamp(text)
    except (ValueError, OverflowError):
        return None
