"""The seasons that some series show, in their periodogram, in a regression or by their calendar."""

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
SHORT, FEW_HARMONICS = 400, 3  # steps up to which a regression looks for a season, and its sine waves
CHANCE, APART = 0.01, 3  # of a false season, and the most series that count as independent
HARMONICS = 6  # that one season stands for


@memoised
def periods_of(data: Observations) -> list[Any]:
    """The strongest first, in the times' units. Each comes round at least twice.

    The periodogram of a short series may show no peak, or only a harmonic's, so a regression has the first
    word there. If neither finds any, it is the shortest season that the dates have.
    """
    clock, steps = clock_of(data), steps_of(data, "a season").cpu().numpy()
    if not 8 <= (count := clock.count) <= MOST_STEPS:
        return []
    power = _power(data, steps, count)
    frequency = np.fft.rfftfreq(FINER * count)
    around = np.repeat(scipy.ndimage.median_filter(power[::FINER], 31, mode="reflect"), FINER)[: len(power)]
    least = np.maximum(PEAK * around, power.max() / 100)
    peaks, _ = scipy.signal.find_peaks(power, least, distance=4 * FINER)
    whole, found = _likeliest(data, steps, count) if count <= SHORT else [], list[float]()
    seasons = {} if clock.kind == "numbers" else {clock.steps_in(length): length for length in SEASONS}
    strongest = sorted(peaks[frequency[peaks] >= 3 / count], key=lambda peak: -power[peak])
    for seen in [*whole, *(1 / frequency[peak] for peak in strongest)]:
        if not any(_is_harmonic(seen, period, count) for period in found):
            near = (period for period in (*seasons, round(seen)) if abs(1 / period - 1 / seen) < 0.5 / count)
            found = [period for period in found if not _is_harmonic(period, seen, count)]
            found.append(next(near, seen))
    found = found or [period for period in seasons if 2 < period <= count / 2][:1]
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


def _likeliest(data: Observations, steps: np.ndarray, count: int) -> list[float]:
    """The whole period, if any, whose first harmonics surely add most to a line and the value before."""
    series, values = hashed(list(data.index.values())).cpu().numpy(), data.values.cpu().numpy()
    periods, orders, gains = np.arange(2, count // 3 + 1), np.arange(1, FEW_HARMONICS + 1), []
    for key in pd.Series(series).value_counts().index[:MOST_SERIES]:
        y = pd.Series(values[series == key]).groupby(steps[series == key]).mean()
        if len(y) < 4 * FEW_HARMONICS + 4 or y.std() == 0:
            continue
        when, y = y.index.to_numpy()[1:], ((y - y.mean()) / y.std()).to_numpy()
        plain = np.linalg.qr(np.c_[np.ones(len(when)), when, y[:-1]])[0]
        angles = 2 * np.pi * (when[:, None] * orders / periods[:, None, None])
        waves = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(len(periods), len(when), -1)
        waves, left = (x - plain @ (plain.T @ x) for x in (waves, y[1:]))
        root = np.linalg.cholesky(waves.transpose(0, 2, 1) @ waves + 1e-6 * np.eye(waves.shape[-1]))
        explained = (np.linalg.solve(root, (left @ waves)[..., None])[..., 0] ** 2).cumsum(1)[:, 1::2]
        gains.append(-(len(when) - 3 - orders) * np.log1p(-explained / (left @ left + 1e-9)))
    if not gains:
        return []
    ratios = np.mean(gains, 0)  # of the likelihoods, which are chi-squared where there is no season
    period, order = np.unravel_index((ratios - 4 * orders).argmax(), ratios.shape)
    apart = min(len(gains), APART)
    chance = scipy.special.chdtrc(2 * orders[order] * apart, ratios[period, order] * apart)
    return [float(periods[period])] * bool(chance * ratios.size < CHANCE)


def _is_harmonic(short: float, long: float, count: int) -> bool:
    order = round(long / short)
    return 1 <= order <= HARMONICS and abs(order / long - 1 / short) < order / count
