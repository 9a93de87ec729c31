"""A chain's draws of the Gaussian values of which only an interval is known."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from pyrotensor.ops.plan.layout import Intervals
from pyrotensor.ops.random import TINY


class HiddenValues:
    """They are written to `values`, which the loops take for data. `f` and `precision` follow the chain."""

    def __init__(
        self, intervals: Intervals, values: np.ndarray, f: np.ndarray, precision: np.ndarray
    ) -> None:
        self.intervals, self.values, self.f, self.precision = intervals, values, f, precision

    def draw(self, rng: np.random.Generator) -> None:
        f, std, side, low, high = self._standardised()
        below, above = ndtr(low), ndtr(high)
        z = ndtri((below + (above - below) * rng.random(len(f))).clip(TINY, 1 - 1e-16)).clip(low, high)
        self.values[self.intervals.rows] = f + std * side * z

    def correction(self) -> float:
        """What the log likelihood gains if the intervals' probabilities replace the draws' densities."""
        f, std, _, low, high = self._standardised()
        twice = ((self.values[self.intervals.rows] - f) / std) ** 2 + np.log(math.tau * std**2)
        return float(np.log((ndtr(high) - ndtr(low)).clip(min=TINY)).sum() + twice.sum() / 2)

    def _standardised(self) -> tuple[np.ndarray, ...]:
        """Each interval is mirrored, if need be, to the lower tail, where Phi keeps its digits."""
        rows, low, high = self.intervals
        f, std = self.f[rows], self.precision[rows] ** -0.5
        low, high = (low - f) / std, (high - f) / std
        return f, std, np.where(low + high > 0, -1.0, 1.0), np.minimum(low, -high), np.minimum(high, -low)
