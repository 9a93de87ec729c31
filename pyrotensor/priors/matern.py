"""Smooth change with no pattern."""

from dataclasses import dataclass
from typing import Any

from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import unknown
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.priors.kernel import Kernel


@dataclass(frozen=True)
class Matern(Kernel):
    """Each number follows a Gaussian process in time, with mean 0 and a Matern kernel.

    `nu` is 0.5, 1.5 or 2.5, from rough to smooth. `lengthscale` is in the time column's units, or a
    `Timedelta`. It and `std` are shared by all the numbers, and with None are learned.
    """

    nu: float = 1.5
    lengthscale: Any = None
    std: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise unknown("nu", self.nu, (0.5, 1.5, 2.5))

    def form(self, clock: Clock, has_level: bool) -> Form:
        return "matern", float(self.nu)
