"""The rule by which some dates follow each other, read from their own fields. Any may be missing.

Times here are whole microseconds since 1970 on the wall clock, so a change of the clocks moves none.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

DAY = 86_400 * 10**6
MONTH = 365.25 / 12 * DAY
EVERY_DAY, WORKING_DAYS = "1111111", "1111100"  # from Monday
LAST = 30  # as a day's place in its month, since no month has a later one
RARE = 0.2  # a day, an hour or a gap with a smaller share than this is an exception, and no part of the rule
MOST_HOURS = 1440  # times of day
_EPOCH = np.datetime64(0, "D")


@dataclass(frozen=True)
class Calendar:
    """A step at each of `hours` after midnight, on one in `every` of the days in the mask `weekdays`.

    With `places`, the days are instead those places among a month's `weekdays`, from 0, in one in `every`
    of the months. `phase` says which one in `every` it is.
    """

    weekdays: str = EVERY_DAY
    places: tuple[int, ...] = ()
    every: int = 1
    phase: int = 0
    hours: tuple[int, ...] = (0,)

    def times(self, steps: np.ndarray) -> np.ndarray:
        """Those of the steps with these numbers."""
        days, hours = np.divmod(steps, len(self.hours))
        return self._dates(days).astype(np.int64) * DAY + np.take(self.hours, hours)

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The number of the nearest step to each time."""
        times, position = np.unique(times, return_inverse=True)
        day = (self._count(times) - self.phase) // self.every * (len(self.places) or 1)
        first, hour = day * len(self.hours), np.searchsorted(self.hours, times % DAY)
        near = np.stack(
            [first + hour + k for k in (-1, 0, 1, 2)] + [first + k for k in (-1, 0, len(self.hours))]
        )
        return near[abs(self.times(near) - times).argmin(0), np.arange(len(times))][position]

    @property
    def mean_step(self) -> float:
        per_cycle = len(self.hours) * (len(self.places) or self.weekdays.count("1"))
        return self.every * (MONTH if self.places else 7 * DAY) / per_cycle

    def steps_in(self, length: float) -> float:
        """Within a week, the days that it leaves out do not count, and within a day nor do the hours."""
        if self.places or self.every > 1 or length >= 7 * DAY or self.weekdays.count("1") == 1:
            return length / self.mean_step
        if length >= DAY or len(self.hours) == 1:
            return length / DAY * len(self.hours)
        return length / float(np.median(np.diff(self.hours)))

    @property
    def never_stops(self) -> bool:
        """Whether it has equal steps of at most an hour, day and night. Those ignore the wall clock."""
        gaps = np.diff([*self.hours, self.hours[0] + DAY])
        return self == Calendar(hours=self.hours) and gaps.max() == gaps.min() <= DAY // 24

    def agreement(self, times: np.ndarray) -> float:
        """The share of the gaps between distinct `times` that lead from one of its steps to the next."""
        steps = self.steps(times)
        unit = DAY if self.places else 1  # a month's row may be stamped at any time of its day
        exact = self.times(steps) // unit == times // unit
        return float(np.mean(exact[1:] & exact[:-1] & (np.diff(steps) == 1)))

    def through(self, times: np.ndarray) -> "Calendar":
        """With the `every` and the `phase` that most of these times have."""
        counts = np.unique(self._count(times))
        every = round(usual_gap(np.diff(counts))) if len(counts) > 1 else 1
        return replace(self, every=every, phase=_commonest(counts % every))

    def _count(self, times: np.ndarray) -> np.ndarray:
        """Of the months, or of the `weekdays`, since 1970."""
        dates = _dates_of(times)
        if self.places:
            return dates.astype("datetime64[M]").astype(np.int64)
        start = np.busday_offset(_EPOCH, 0, "forward", self.weekdays)
        return np.busday_count(start, np.busday_offset(dates, 0, "forward", self.weekdays), self.weekdays)

    def _dates(self, days: np.ndarray) -> np.ndarray:
        if not self.places:
            return np.busday_offset(_EPOCH, days * self.every + self.phase, "forward", self.weekdays)
        cycles, places = np.divmod(days, len(self.places))
        months = (cycles * self.every + self.phase).astype("datetime64[M]")
        first = months.astype("datetime64[D]")
        following = (months + np.timedelta64(1, "M")).astype("datetime64[D]")
        return np.minimum(
            np.busday_offset(first, np.take(self.places, places), "forward", self.weekdays),
            np.busday_offset(following, -1, "forward", self.weekdays),
        )


def calendar_of(times: np.ndarray) -> Calendar | None:
    """The one that explains most of the gaps between two or more distinct `times`, if they keep any hours."""
    if not (hours := _hours(times)):
        return None
    weekly = Calendar(_weekdays(times), hours=hours).through(times)
    if len(hours) > 1:
        return weekly if usual_gap(np.diff(weekly.steps(times))) == 1 else None
    monthly = [rule.through(times) for rule in _monthly(times, hours)]
    # Of equals the first is taken: three firsts of a month are monthly, and three Mondays are not.
    rules = [rule for rule in monthly if rule.weekdays == EVERY_DAY] + [weekly, *monthly]
    return max(rules, key=lambda rule: rule.agreement(times))


def usual_gap(gaps: np.ndarray) -> float:
    """The step of which most `gaps` are multiples. Where there is none, it is their median."""
    if not len(gaps := gaps[gaps > 0]):
        return 0.0
    _, kinds, counts = np.unique(np.log(gaps).round(2), return_inverse=True, return_counts=True)
    multiples = gaps / np.median(gaps[kinds == counts.argmax()])
    whole = (abs(multiples - multiples.round()) < 0.05) & (multiples > 0.5)
    if np.mean(whole & (multiples < 1.5)) < RARE or whole.mean() <= 0.5:
        return float(np.median(gaps))
    return float(gaps[whole].sum() / multiples[whole].round().sum())  # so that no rounding adds up


def _hours(times: np.ndarray) -> tuple[int, ...]:
    """The times of day that are kept, or none."""
    time_of_day = times % DAY
    if np.median(np.diff(times)) > DAY * 0.9:
        is_kept = np.mean(time_of_day == (usual := _commonest(time_of_day))) > 0.5
        return (usual,) if is_kept or np.median(np.diff(times)) > MONTH * 0.9 else ()
    hours = _common(time_of_day)
    step = int(np.gcd.reduce([DAY, *np.diff(hours)]))
    if DAY // step > MOST_HOURS:
        return ()
    whole = Calendar(hours=tuple(range(int(hours[0]) % step, DAY, step)))
    some = Calendar(hours=tuple(hours.tolist()))
    naming = _log_choose(len(whole.hours), len(hours)) + math.log(len(whole.hours))
    return (some if _surprise(some, times) + naming < _surprise(whole, times) else whole).hours


def _weekdays(times: np.ndarray) -> str:
    """A day is left out where its absence is harder to put down to chance than to a rule."""
    days = np.unique(times // DAY)
    passed = _weekday(np.arange(days[0], min(days[-1], days[0] + 6) + 1))
    mask = _mask(np.union1d(_common(_weekday(days)), np.setdiff1d(np.arange(7), passed)))
    naming = {EVERY_DAY: 0.0, WORKING_DAYS: 0.0}  # in nats, for the rule itself
    naming.setdefault(mask, _log_choose(7, mask.count("1")) + math.log(7) * (not mask.startswith("11111")))
    return min(naming, key=lambda hours: naming[hours] + _surprise(Calendar(hours), days * DAY))


def _monthly(times: np.ndarray, hours: tuple[int, ...]) -> Iterator[Calendar]:
    """Month ends, a day of the month, a few of them, a working day, and one such as the second Tuesday."""
    dates = _dates_of(times)
    months = dates.astype("datetime64[M]")
    if len(dates) > 3 * len(np.unique(months)):
        return
    first = months.astype("datetime64[D]")
    for weekdays in (EVERY_DAY, WORKING_DAYS, _mask(np.array([_commonest(_weekday(times // DAY))]))):
        places = np.busday_count(first, dates, weekdays)
        yield Calendar(weekdays, (LAST,), hours=hours)
        yield Calendar(weekdays, (_commonest(places),), hours=hours)
    days = (dates - first).astype(np.int64)
    is_last = (dates + np.timedelta64(1, "D")).astype("datetime64[M]") > months
    for places in map(_common, (np.where(is_last, LAST, days), days)):
        if 1 < len(places) <= min(3, len(dates) // 2):
            yield Calendar(places=tuple(places.tolist()), hours=hours)


def _surprise(calendar: Calendar, times: np.ndarray) -> float:
    """The nats that it takes to say which steps have a time, and where the times that are on none lie."""
    steps = calendar.steps(times)
    filled, count = int((calendar.times(steps) == times).sum()), int(np.ptp(steps)) + 1
    return _log_choose(max(count - 2, 0), max(filled - 2, 0)) + (len(times) - filled) * math.log(2 * count)


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _common(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts >= RARE * counts.max()]


def _commonest(values: np.ndarray) -> int:
    """Of equals, the one that comes last."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return int(values[counts[kinds] == counts.max()][-1])


def _dates_of(times: np.ndarray) -> np.ndarray:
    return (times // DAY).astype("datetime64[D]")


def _weekday(days: np.ndarray) -> np.ndarray:
    return (days + 3) % 7  # 1970 began on a Thursday


def _mask(weekdays: np.ndarray) -> str:
    return "".join(str(int(day in weekdays)) for day in range(7))
