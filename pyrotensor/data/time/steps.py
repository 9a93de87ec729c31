"""All the steps of time that a log covers, of which it lists only those with an entry."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyrotensor.data.time.calendar import DAY, LAST, Calendar, calendar_of
from pyrotensor.data.time.clock import Clock, microseconds, off_the_wall, on_the_wall
from pyrotensor.errors import DataError

MOMENT = 60 * 10**6  # microseconds. Times that are kept this finely say when a thing happened, and no more
CHANCE = 0.002  # which is that of 19 days with no weekend among them
ROUNDED = 0.02  # of a step, by which a number such as 1998.083 may miss it


def stepping(clock: Clock, times: np.ndarray) -> Clock:
    """`clock`, with steps on which all the distinct `times` fall. Moments fall within the steps of days."""
    if len(times) == 1:
        return clock
    if not clock.kind.startswith("datetimes"):
        return replace(clock, gap=_divisor(clock, times))
    shown = np.unique(on_the_wall(times, clock.zone))
    divisor = int(np.gcd.reduce([DAY, *np.diff(shown)]))
    if divisor <= MOMENT:
        shown, divisor = np.unique(shown // DAY * DAY), DAY
        clock = replace(clock, start=float(off_the_wall(shown[:1], clock.zone)[0]))
    plain = Calendar(hours=tuple(range(int(shown[0]) % divisor, DAY, divisor)))
    rule = next((rule for rule in _rules(shown, plain) if _is_kept(rule, shown, plain)), plain)
    return replace(clock, gap=rule.mean_step / 1e6, calendar=rule)


def count_steps(clock: Clock, first: float, last: float) -> int:
    """How many there are after `first`, up to the nearest to `last`."""
    return int(np.diff(clock.steps(np.array([first, last])))[0])


def step_of(clock: Clock, steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The position of the latest of `steps` that is not after each time, or -1."""
    return np.searchsorted(steps - (0.0 if clock.calendar else 2 * ROUNDED * clock.gap), times, "right") - 1


def _rules(shown: np.ndarray, plain: Calendar) -> Iterator[Calendar]:
    """Those with fewer steps than `plain`. A sparse log's usual gap is longer than its step."""
    if len(shown) > 1 and (usual := calendar_of(shown)):
        yield from (usual, replace(usual, every=1, phase=0))
    if len(plain.hours) == 1:
        day = (shown[0] // DAY).astype("datetime64[D]").item().day
        yield from (replace(plain, places=(place,)) for place in (day - 1, LAST))
        yield replace(plain, every=7, phase=int(shown[0] // DAY % 7))


def _is_kept(rule: Calendar, shown: np.ndarray, plain: Calendar) -> bool:
    """Whether all the times fall on its steps, and too many for that to be chance."""
    chance = min(plain.mean_step / rule.mean_step, 1) ** (len(shown) - 1)
    return chance < CHANCE and bool((rule.times(rule.steps(shown)) == shown).all())


def _divisor(clock: Clock, times: np.ndarray) -> float:
    """The longest step of which all gaps are multiples."""
    gaps = np.diff(times)
    for step in (clock.gap, gaps.min(), np.gcd.reduce(microseconds(gaps)) / 1e6):
        if step and np.allclose(gaps / step, (gaps / step).round(), rtol=0, atol=ROUNDED):
            return float(step)
    raise DataError(f"the times in column {clock.name!r} keep to no step; round them to one")
