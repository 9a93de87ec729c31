"""What kind of time a table has, and the range that it covers."""

import datetime as dt
import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.time.calendar import RARE, Calendar, calendar_of, usual_gap
from pyrotensor.errors import DataError

DAY = 86_400.0  # seconds
SEASONS = DAY, 7 * DAY, 365.25 * DAY  # that dates usually have
END_OF_DATES = 253_402_214_400.0  # the last day of the year 9999


@dataclass(frozen=True)
class Clock:
    """`start` and `end` are numbers, or seconds. Updates leave `end` as it is, and move `latest`.

    A step is one of the `calendar`, on the wall clock of the `zone`. With no calendar, it is the usual `gap`.
    """

    name: Hashable
    kind: str
    zone: str | None
    start: float
    end: float
    gap: float = 0.0
    calendar: Calendar | None = None
    latest: float | None = None

    @classmethod
    def of(cls, column: pd.Index, times: np.ndarray) -> "Clock":
        """`times` are those of `column`, as numbers."""
        distinct, kind, zone = np.unique(times), _kind(column), _zone(getattr(column, "tz", None))
        clock = cls(column.name, kind, zone, float(distinct[0]), float(distinct[-1]))
        if len(distinct) == 1:
            return clock
        if kind == "numbers" or not (gaps := np.diff(microseconds(distinct))).all():
            return replace(clock, gap=usual_gap(np.diff(distinct)))
        gap, calendar = usual_gap(gaps), None
        if kind != "durations" and len(shown := np.unique(on_the_wall(distinct, zone))) > 1:
            calendar = calendar_of(shown)
        # Irregular times need no calendar, but to keep a local hour. Nor do days of universal time.
        least = max(np.mean(gaps == gap), 0.0 if clock.follows_the_wall(DAY) else RARE)
        if calendar and not calendar.never_stops and calendar.agreement(shown) < least:
            calendar = None
        return replace(clock, gap=gap / 1e6, calendar=calendar)

    @property
    def span(self) -> float:
        return self.end - self.start or 1.0

    @property
    def count(self) -> int:
        """Of the steps from the start to the latest time."""
        return int(self.steps(np.array([self.end if self.latest is None else self.latest]))[0]) + 1

    def steps(self, times: np.ndarray) -> np.ndarray:
        """How many steps each time is from the start, to the nearest one."""
        if self.calendar is None:
            return ((times - self.start) / (self.gap or 1.0)).round().astype(np.int64)
        steps = self.calendar.steps(on_the_wall(np.append(times, self.start), self.zone))
        return steps[:-1] - steps[-1]

    def steps_in(self, length: float) -> float:
        """A week of working days has five."""
        return length / (self.gap or 1.0) if self.calendar is None else self.calendar.steps_in(1e6 * length)

    @property
    def mean_step(self) -> float:
        return self.gap if self.calendar is None else self.calendar.mean_step / 1e6

    def after(self, latest: float, count: int, step: float | None = None) -> np.ndarray:
        """The next times, by its own steps or by `step`. A step of whole days keeps to the wall clock."""
        ahead, calendar = np.arange(1, count + 1), self.calendar
        if self.kind != "numbers" and latest + count * (step or self.mean_step) > END_OF_DATES:
            raise DataError(f"{count:,} steps ahead is past the year 9999, where dates end")
        if step and self.zone and step % DAY == 0:
            shown = on_the_wall(np.array([latest]), self.zone)
            return off_the_wall(shown + microseconds(step * ahead), self.zone)
        if step or calendar is None or calendar.never_stops:
            return latest + (step or self.mean_step) * ahead
        steps = calendar.steps(on_the_wall(np.array([latest]), self.zone)) + np.arange(1, 2 * count + 2)
        times = np.unique(off_the_wall(calendar.times(steps), self.zone))  # the clocks may skip some
        return times[times > latest][:count]

    def follows_the_wall(self, period: float) -> bool:
        """Whether a season of that length moves when the clocks change, as people's days and weeks do."""
        return not (self.zone or "UTC").startswith("UTC") and (period % DAY == 0 or DAY % period == 0)

    def check(self, column: pd.Index) -> None:
        if len(column) and (kind := _kind(column)) != self.kind:
            raise DataError(f"the fit's times, in column {self.name!r}, are {self.kind}; these are {kind}")

    def show(self, times: Any) -> pd.Index:
        """Times as the user knows them."""
        times = np.asarray(times, dtype=float)
        if self.kind == "numbers":
            return pd.Index(times, name=self.name)
        elapsed = pd.TimedeltaIndex(microseconds(times).astype("timedelta64[us]"), name=self.name)
        return elapsed if self.kind == "durations" else pd.Timestamp(0, tz=self.zone).as_unit("us") + elapsed

    def show_length(self, length: float) -> str:
        if self.kind == "numbers":
            return f"{length:.4g}"
        units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
        unit = next((unit for unit, seconds in units.items() if length >= seconds), "seconds")
        return f"{length / units[unit]:.4g} {unit}"


def microseconds(seconds: np.ndarray) -> np.ndarray:
    return (1e6 * np.asarray(seconds, dtype=float)).round().astype(np.int64)


def on_the_wall(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """What the clocks of the `zone` show at some instants, in whole microseconds."""
    instants = pd.DatetimeIndex(microseconds(seconds).astype("datetime64[us]"), tz="UTC")
    return instants.tz_convert(zone).tz_localize(None).to_numpy().astype(np.int64)


def off_the_wall(shown: np.ndarray, zone: str | None) -> np.ndarray:
    """The reverse. A time that the clocks skip moves forward. One that they repeat is its first."""
    instants = pd.DatetimeIndex(shown.astype("datetime64[us]")).tz_localize(
        zone or "UTC", ambiguous=np.ones(len(shown), dtype=bool), nonexistent="shift_forward"
    )
    return instants.tz_convert(None).to_numpy().astype(np.int64) / 1e6


def _kind(column: pd.Index) -> str:
    if isinstance(column, pd.DatetimeIndex):
        return "datetimes with no time zone" if column.tz is None else "datetimes with a time zone"
    return "durations" if isinstance(column, pd.TimedeltaIndex) else "numbers"


def _zone(zone: Any) -> str | None:
    """The name of one from zoneinfo, pytz or dateutil, or of a fixed offset."""
    if zone is None:
        return None
    _, found, name = os.path.realpath(getattr(zone, "_filename", "/")).rpartition("zoneinfo/")
    named = getattr(zone, "key", None) or getattr(zone, "zone", None) or (found and name)
    return named or str(dt.timezone(zone.utcoffset(None) or dt.timedelta()))
