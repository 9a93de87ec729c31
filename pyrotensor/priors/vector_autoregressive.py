"""Linear dynamics in steps of time."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time import timing
from pyrotensor.data.time.clock import DAY, Clock
from pyrotensor.engine.tracing.reader import check_size
from pyrotensor.engine.tracing.varying import Varying
from pyrotensor.errors import DataError, require_count
from pyrotensor.priors.autoregressive import sample_autoregression
from pyrotensor.priors.base import OverTime, mode_of
from pyrotensor.priors.kernel import as_length, length_of

MOST_AHEAD = 100_000  # steps, which are worked out one after another


@dataclass(frozen=True)
class VectorAutoregressive(OverTime):
    """For `core=`: at each step of time, it is a learned linear function of its values at `lags`, plus noise.

    A step is the data's usual one. A lag is a number of steps, or a duration such as "1 day".
    With None they are 1 and 2, and also a day, where the times are dates that span several.
    """

    lags: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lags is None:
            return
        if not isinstance(self.lags, tuple) or not self.lags:
            raise DataError(f"lags must be a list, such as [1, 2, '1 day'], not {self.lags!r}")
        lags = (
            require_count("a lag", n) if isinstance(n, int | float) else as_length("a lag", n)
            for n in self.lags
        )
        object.__setattr__(self, "lags", tuple(lags))

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        if mode_of(name, data) is not None:
            raise DataError(f"VectorAutoregressive() goes on core=, and {name!r} has a row for each label")
        steps, clock = timing.steps_of(data, self), timing.clock_of(data)
        lags, rows = self._lags(clock), max(clock.count, int(steps.max()) + 1 if len(steps) else 0)
        require_count("the number of steps ahead", max(rows - clock.count, 1), MOST_AHEAD)
        check_size(name, rows, math.prod(shape))
        table = sample_autoregression(name, (rows, *shape), data, lags, in_time=True)
        return Varying(name, table, None, steps)

    def _lags(self, clock: Clock) -> tuple[int, ...]:
        """In steps."""
        if self.lags is None:
            is_daily = clock.kind != "numbers" and clock.steps_in(DAY) > 2 and clock.span > 2 * DAY
            return (1, 2, round(clock.steps_in(DAY))) if is_daily else (1, 2)
        steps = {
            lag if isinstance(lag, int) else round(clock.steps_in(length_of("lag", lag, clock)))
            for lag in self.lags
        }
        if not 0 < min(steps) <= max(steps) < clock.count:
            raise DataError(
                f"the lags come to {sorted(steps)} steps of {clock.show_length(clock.gap)}, and the data "
                f"have {clock.count:,} steps: each must be at least 1, and less than that"
            )
        return tuple(sorted(steps))

    def moments_at(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        steps = timing.steps_of(data, self)
        if steps.max() >= len(belief.mean):
            raise DataError(
                f"{name!r} is known up to the latest time that the fit has seen; predict forecasts"
            )
        return belief.mean[steps], belief.variance[steps]
