"""The seasons that some series show, from their periodogram or their calendar."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import SEASONS
from pyrotensor.data.time.timing import clock_of, steps_of
from pyrotensor.ops.operands import hashed

MOST_STEPS, MOST_SERIES, MOST_PERIODS = 2**16, 32, 2
FINER = 8  # frequencies for each that the span resolves
PEAK = 20.0  # times the median power around it, which noise reaches once in a million frequencies
SURE = 1.5  # standard errors of one series' autocorrelation, since all may move as one
HARMONICS = 6  # that one season stands for


@memoised
def periods_of(data: Observations) -> list[Any]:
    """The strongest first, in the times' units. Each comes round at least twice.

    Short series show no sure peak. They get the shortest season that their dates have, or else the lag at
    which their changes repeat.
    """
    clock, steps = clock_of(data), steps_of(data, "a season").cpu().numpy()
    if not 8 <= (count := clock.count) <= MOST_STEPS:
        return []
    power = _power(data, steps, count)
    frequency = np.fft.rfftfreq(FINER * count)
    around = np.repeat(scipy.ndimage.median_filter(power[::FINER], 31, mode="reflect"), FINER)[: len(power)]
    least = np.maximum(PEAK * around, power.max() / 100)
    peaks, _ = scipy.signal.find_peaks(power, least, distance=4 * FINER)
    found = list[float]()
    seasons = {} if clock.kind == "numbers" else {clock.steps_in(length): length for length in SEASONS}
    for peak in sorted(peaks[frequency[peaks] >= 3 / count], key=lambda peak: -power[peak]):
        seen = 1 / frequency[peak]
        if not any(_is_harmonic(seen, period, count) for period in found):
            near = (period for period in (*seasons, round(seen)) if abs(1 / period - 1 / seen) < 0.5 / count)
            found = [period for period in found if not _is_harmonic(period, seen, count)]
            found.append(next(near, seen))
    usual = [period for period in seasons if 2 < period <= count / 2]
    found = found or usual[:1] or _repeating(data, steps, count)
    lengths = [seasons.get(period, float(period * clock.mean_step)) for period in found[:MOST_PERIODS]]
    return [float(f"{x:.6g}") if clock.kind == "numbers" else pd.Timedelta(seconds=round(x)) for x in lengths]


def seasons_of(data: Observations) -> list[float]:
    """The same as numbers, or else one step, for the naive forecasts."""
    periods = periods_of(data) or [clock_of(data).mean_step]
    return [x.total_seconds() if isinstance(x, pd.Timedelta) else x for x in periods]


def _power(data: Observations, steps: np.ndarray, count: int) -> np.ndarray:
    """The mean periodogram of the longest series, each without its straight line and in its own unit."""
    series, values = hashed(list(data.index.values())).cpu().numpy(), data.values.cpu().numpy()
    total = np.zeros(FINER * count // 2 + 1)
    for key in pd.Series(series).value_counts().index[:MOST_SERIES]:
        when, y = steps[series == key], values[series == key]
        if len(np.unique(when)) > 3 and np.ptp(y):
            left = y - np.polynomial.Polynomial.fit(when, y, 1)(when)
            grid = np.bincount(when, left / (np.linalg.norm(left) or 1), count) * np.hanning(count)
            total += abs(np.fft.rfft(grid, FINER * count)) ** 2
    return total


def _repeating(data: Observations, steps: np.ndarray, count: int) -> list[float]:
    """The lag at which changes are most alike, if they surely are, and are so at twice that lag too."""
    rows = pd.DataFrame(
        {"series": hashed(list(data.index.values())).cpu(), "step": steps, "y": data.values.cpu()}
    )
    rows = rows[rows["series"].isin(rows["series"].value_counts().index[:MOST_SERIES])]
    changes = rows.pivot_table("y", "step", "series").reindex(range(count)).diff()
    table = ((changes - changes.mean()) / changes.std()).fillna(0).to_numpy()
    power = (abs(np.fft.rfft(table, 2 * count, 0)) ** 2).sum(1)
    alike = np.fft.irfft(power)[:count]
    lags = np.arange(3, count // 2)
    if not len(lags) or alike[0] <= 0:
        return []
    lag, sure = lags[alike[lags].argmax()], SURE * alike[0] / count**0.5
    return [float(lag)] * bool(alike[lag] - max(alike[1:lag].min(), 0) > sure and alike[2 * lag] > sure / 2)


def _is_harmonic(short: float, long: float, count: int) -> bool:
    order = round(long / short)
    return 1 <= order <= HARMONICS and abs(order / long - 1 / short) < order / count
