"""A line that may bend."""

from dataclasses import dataclass
from typing import Any

from pyrotensor.data.time.clock import Clock
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.priors.kernel import Kernel


@dataclass(frozen=True)
class Trend(Kernel):
    """A line whose slope is a random walk, so that a forecast goes on at the latest slope.

    `std` is that of its first value, and of its rise over the fitted span. In one `lengthscale` it bends
    away by about as much. With None they are learned.
    """

    lengthscale: Any = None
    std: float | None = None

    def form(self, clock: Clock, has_level: bool) -> Form:
        return "trend", clock.start, clock.span

    def usual_lengthscale(self, span: float, gap: float) -> float:
        return span
