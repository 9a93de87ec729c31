"""A line that may bend."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pyrotensor.data.time.clock import Clock
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.priors.kernel import Kernel


@dataclass(frozen=True)
class Trend(Kernel):
    """A line whose slope is a random walk, so that a forecast goes on at the latest slope.

    `std` is that of its first value, and of its rise over the fitted span. In one `lengthscale` it bends
    away by about as much. With None they are learned. If it is `damped`, the slope instead fades over one
    `lengthscale` while new slope comes, so that a forecast levels off.
    """

    lengthscale: Any = None
    std: float | None = None
    _: KW_ONLY
    damped: bool = False

    def form(self, clock: Clock, has_level: bool) -> Form:
        return "damped" if self.damped else "trend", clock.start, clock.span

    def usual_lengthscale(self, span: float, gap: float) -> float:
        return super().usual_lengthscale(span, gap) if self.damped else span

    def usual_std(self, std: float) -> float:
        """A slope that fades must be steep to go as far."""
        return 10 * std if self.damped else std
