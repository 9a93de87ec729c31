"""Series that each change in their own way."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.priors.base import scales_site
from pyrotensor.priors.kernel import Kernel


@dataclass(frozen=True)
class PerSeries(Kernel):
    """`kernel`, whose every lengthscale and std is multiplied by a learned number for each label.

    Those have the prior LogNormal(0, 1), so a short series or a new one stays near the shared kernel.
    """

    joins = False
    kernel: Kernel

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel) or not self.kernel.joins:
            raise DataError(f"kernel must be one such as pt.priors.Matern(), not {self.kernel!r}")

    def form(self, clock: Clock, has_level: bool) -> Form:
        return self.kernel.form(clock, has_level)

    def atoms(self, is_scaled: bool = True) -> Iterator[tuple[Kernel, bool]]:
        return self.kernel.atoms(is_scaled)

    @property
    def summands(self) -> tuple[Kernel, ...]:
        return self.kernel.summands

    def scales(self, name: str, modes: tuple[Hashable, ...], data: Observations) -> list[Tensor]:
        zeros = (data.values.new_zeros(data.size[mode], 2 * len([*self.atoms()])) for mode in modes)
        return [
            pyro.sample(scales_site(name, mode), dist.LogNormal(zero, 1.0).to_event(2))
            for mode, zero in zip(modes, zeros, strict=True)
        ]
