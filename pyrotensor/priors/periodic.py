"""A season."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError, require_count
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.priors.kernel import Kernel, length_of


@dataclass(frozen=True)
class Periodic(Kernel):
    """A pattern that repeats exactly, every `period`: a number in the time column's units, or a `Timedelta`.

    It has so many `harmonics`, and the j-th has a variance in proportion to (1 + (j `lengthscale`)^2)^-2.
    That and `std` are learned with None. Times a `Matern`, the pattern may drift.
    """

    is_cyclic, durations = True, ("period",)
    period: Any
    _: KW_ONLY
    harmonics: int = 6
    lengthscale: float | None = None
    std: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("harmonics", self.harmonics)
        if self.period is None:
            raise DataError("Periodic needs a period, such as 24 or '7 days'")

    def __repr__(self) -> str:
        period = str(self.period).removesuffix(" 00:00:00").removeprefix("0 days ")
        short = repr(period) if isinstance(self.period, pd.Timedelta) else period
        return Kernel.__repr__(self).replace(f"period={self.period!r}", short)

    def form(self, clock: Clock, has_level: bool) -> Form:
        period = float(length_of("period", self.period, clock))
        return "periodic", period, self.harmonics, has_level, *[clock.zone] * clock.follows_the_wall(period)

    def usual_lengthscale(self, span: float, gap: float) -> float:
        return 1.0
