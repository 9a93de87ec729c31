"""Values that an instrument or a scale cuts off."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.units import Units
from pyrotensor.distributions.censored import CensoredNormal
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.noisy import WithNoise
from pyrotensor.priors.gamma import Gamma


@dataclass(frozen=True)
class Censored(WithNoise):
    """As `Gaussian`, but a value at or past `lower` or `upper`, in the user's units, says only that."""

    lower: float | None = None
    upper: float | None = None
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in (("lower", self.lower), ("upper", self.upper)):
            if limit is not None and (type(limit) not in (int, float) or not math.isfinite(limit)):
                raise DataError(f"{name} must be a finite number, or None for no limit, not {limit!r}")
        if self._limits[0] >= self._limits[1]:
            raise DataError(f"lower must be below upper, and {self.lower!r} is not below {self.upper!r}")

    def distribution(self, predictor: Tensor, data: Entries | None = None) -> Any:
        units = Units() if data is None else data.units
        scale = self.noise_scale(predictor)
        return CensoredNormal(predictor, scale, *self._limits, units.offset, units.scale)

    @property
    def nll_of(self) -> str:
        return f"a density between {self._limits}"

    def read_values(self, data: Observations) -> Tensor:
        return data.values.clamp(*self._limits)

    def on_predictor_scale(self, data: Observations) -> Observations:
        return replace(data, values=self.read_values(data))

    @property
    def _limits(self) -> tuple[float, float]:
        return -math.inf if self.lower is None else self.lower, math.inf if self.upper is None else self.upper
