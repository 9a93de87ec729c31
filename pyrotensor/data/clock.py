"""What kind of time a table has, and the range that it covers."""

import datetime as dt
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.errors import DataError

DAY = 86_400.0  # seconds


@dataclass(frozen=True)
class Clock:
    """`start` and `end` are numbers, or seconds. `zone` is only for showing datetimes.

    `gap` is the median one between distinct times. `calendar` is pandas' name for uneven steps, as of months.
    Updates leave `end` as it is, and move `latest`.
    """

    name: Hashable
    kind: str
    zone: str | None
    start: float
    end: float
    gap: float = 0.0
    calendar: str | None = None
    latest: float | None = None

    @classmethod
    def of(cls, column: pd.Index, times: np.ndarray) -> "Clock":
        """`times` are those of `column`, as numbers."""
        distinct = np.unique(times)
        gaps = np.diff(distinct)
        zone = getattr(column, "tz", None)
        offset = str(zone) if isinstance(zone, dt.timezone) and zone.tzname(None)[:3] == "UTC" else "UTC"
        named = zone and (getattr(zone, "key", None) or getattr(zone, "zone", None) or offset)
        gap, calendar = float(np.median(gaps)) if len(gaps) else 0.0, None
        if isinstance(column, pd.DatetimeIndex) and len(gaps) > 1 and gap > 22 * 3600 and gaps.std():
            calendar = pd.infer_freq(column.unique().sort_values())
        return cls(column.name, _kind(column), named, float(distinct[0]), float(distinct[-1]), gap, calendar)

    @property
    def span(self) -> float:
        return self.end - self.start or 1.0

    @property
    def count(self) -> int:
        """Of the steps from the start to the latest time."""
        return int(self.steps(np.array([self.end if self.latest is None else self.latest]))[0]) + 1

    def steps(self, times: np.ndarray) -> np.ndarray:
        """How many usual gaps, or steps of the calendar, each time is from the start."""
        if not self.calendar:
            return ((times - self.start) / (self.gap or 1.0)).round().astype(np.int64)
        dates = pd.date_range(*self.show([self.start, times.max(initial=self.end)]), freq=self.calendar)
        return dates.searchsorted(self.show(times)).astype(np.int64)

    def check(self, column: pd.Index) -> None:
        if len(column) and _kind(column) != self.kind:
            raise DataError(
                f"the fit's times, in column {self.name!r}, are {self.kind}; these are {_kind(column)}"
            )

    def show(self, times: Any) -> pd.Index:
        """Times as the user knows them."""
        times = np.asarray(times, dtype=float)
        if self.kind == "numbers":
            return pd.Index(times, name=self.name)
        elapsed = pd.TimedeltaIndex((1e6 * times).round().astype("timedelta64[us]"), name=self.name)
        return elapsed if self.kind == "durations" else pd.Timestamp(0, tz=self.zone).as_unit("us") + elapsed

    def show_length(self, length: float) -> str:
        if self.kind == "numbers":
            return f"{length:.4g}"
        units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
        unit = next((unit for unit, seconds in units.items() if length >= seconds), "seconds")
        return f"{length / units[unit]:.4g} {unit}"


def _kind(column: pd.Index) -> str:
    if isinstance(column, pd.DatetimeIndex):
        return "datetimes with no time zone" if column.tz is None else "datetimes with a time zone"
    return "durations" if isinstance(column, pd.TimedeltaIndex) else "numbers"
