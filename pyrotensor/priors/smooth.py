"""A mode whose labels are coordinates."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time import timing
from pyrotensor.engine.tracing.varying import Varying
from pyrotensor.errors import DataError
from pyrotensor.priors.base import OverTime, Prior, mode_of
from pyrotensor.priors.kernel import Kernel, sample_chain
from pyrotensor.priors.matern import Matern

KERNEL = Matern()


class Nugget(Matern, abstract=True):
    """What each label has of its own. Without it, one odd label would shorten the lengthscale for all."""

    is_cyclic = True  # it cannot take the mean over the labels either


@dataclass(frozen=True)
class Smooth(OverTime):
    """A mode's rows are a Gaussian process over its labels, which are numbers or dates.

    So a label that the fit never saw is interpolated. Each may also stray from the curve, by a learned std.
    With `bias=True`, the mode's offsets follow such a process too.
    """

    kernel: Kernel = KERNEL

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise DataError(f"kernel must be one such as pt.priors.Matern(), not {self.kernel!r}")

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        if (mode := mode_of(name, data)) is None:
            raise DataError(f"Smooth() goes on a mode's rows, and {name!r} has none")
        knots, rows, clock = timing.coordinates_of(data, mode)
        kernel = self.kernel + Nugget(nu=0.5, lengthscale=1e-9 * clock.span)
        table = sample_chain(kernel, name, knots, shape[1:], clock, data, of_labels=True)
        return Varying(name, table, data.index[mode], rows)

    @property
    def for_offsets(self) -> Prior | None:
        return self

    @property
    def interpolates(self) -> bool:
        return True

    def moments_at(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        knots, rows, _ = timing.coordinates_of(data, mode_of(name, data))
        there = belief.on(knots)
        return there.mean[rows], there.variance[rows]
