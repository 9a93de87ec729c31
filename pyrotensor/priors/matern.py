"""A Gaussian process over time."""

import datetime as dt
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations, timing
from pyrotensor.distributions.matern import MaternChain
from pyrotensor.errors import DataError, require_positive, unknown
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.priors.base import OverTime, bias_site, mode_of
from pyrotensor.tracing.varying import Varying

MAX_STATES = 2**27  # numbers in all the covariance matrices of one chain's states
SERIES = "series"


@dataclass(frozen=True)
class Matern(OverTime):
    """Each number follows a Gaussian process in time, with mean 0 and a Matern kernel.

    `nu` is 0.5, 1.5 or 2.5, from rough to smooth. `lengthscale` is in the time column's units, or a
    `Timedelta`. It and `std` are shared by all the numbers, and with None are learned.
    """

    nu: float = 1.5
    lengthscale: Any = None
    std: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.lengthscale, str) and not self.lengthscale.strip()[-1:].isalpha():
            raise DataError(
                f"lengthscale {self.lengthscale!r} is text with no unit; write a number, or '7 days'"
            )
        if isinstance(self.lengthscale, str | dt.timedelta | np.timedelta64):
            try:
                object.__setattr__(self, "lengthscale", pd.Timedelta(self.lengthscale))
            except ValueError:
                raise DataError(
                    f"lengthscale {self.lengthscale!r} is no duration, such as '7 days'"
                ) from None
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise unknown("nu", self.nu, (0.5, 1.5, 2.5))
        for name, value in (("lengthscale", self._lengthscale), ("std", self.std)):
            if value is not None:
                require_positive(name, value)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        mode, (knots, rows) = mode_of(name, data), self._knots(name, data)
        block, clock = shape if mode is None else shape[1:], timing.clock_of(data)
        if isinstance(self.lengthscale, pd.Timedelta) and clock.kind == "numbers":
            raise DataError(
                f"the times in column {clock.name!r} are numbers, so the lengthscale cannot be a duration"
            )
        _check_size(name, len(knots), math.prod(block) * round(self.nu + 0.5))
        # Halfway, in ratio, between the gap of a trajectory's knots and the whole span.
        typical = clock.span * ((int(knots.trajectory[-1]) + 1) / len(knots)) ** 0.5
        additive = name in (SERIES, bias_site(mode))
        lengthscale = _given_or_learned(f"{name}.lengthscale", self._lengthscale, typical, 2.0, data)
        std = _given_or_learned(f"{name}.std", self.std, 0.2 if additive else 1.0, 1.0, data)
        table = pyro.sample(name, MaternChain(knots, block, self.nu, lengthscale, std))
        return Varying(name, table, None if mode is None else data.index[mode], rows)

    @property
    def _lengthscale(self) -> Any:
        lengthscale = self.lengthscale
        return lengthscale.total_seconds() if isinstance(lengthscale, pd.Timedelta) else lengthscale

    def _knots(self, name: str, data: Observations) -> tuple[Knots, Tensor]:
        mode = mode_of(name, data)
        return timing.knots_of(data, data.modes if name == SERIES else () if mode is None else (mode,), self)

    def _moments(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        knots, rows = self._knots(name, data)
        there = belief.on(knots)
        return there.mean[rows], there.variance[rows]


def _given_or_learned(name: str, given: Any, median: float, spread: float, data: Observations) -> Tensor:
    if given is not None:
        return data.values.new_tensor(given)
    return pyro.sample(name, dist.LogNormal(data.values.new_tensor(median).log(), spread))


def _check_size(name: str, knots: int, state: int) -> None:
    if knots * state**2 > MAX_STATES:
        raise DataError(
            f"site {name!r} has a state of {state:,} numbers at each of {knots:,} times, whose covariance "
            f"would need {knots * state**2 * 8 / 2**30:,.1f} GiB. The limit is {MAX_STATES * 8 // 2**30} "
            "GiB: lower the rank or nu, or round the times"
        )
