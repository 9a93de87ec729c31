"""Values that an instrument or a scale cuts off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions.censored import CensoredNormal
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.gaussian import NOISE, Gaussian
from pyrotensor.likelihoods.units import Units
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number


@dataclass(frozen=True)
class Censored(Likelihood):
    """As `Gaussian`, but a value at or past `lower` or `upper`, in the user's units, says only that."""

    _has_units = True
    lower: float | None = None
    upper: float | None = None
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("precision", self.precision)
        for name, limit in (("lower", self.lower), ("upper", self.upper)):
            if limit is not None and (type(limit) not in (int, float) or not math.isfinite(limit)):
                raise DataError(f"{name} must be a finite number, or None for no limit, not {limit!r}")
        if self._limits[0] >= self._limits[1]:
            raise DataError(f"lower must be below upper, and {self.lower!r} is not below {self.upper!r}")

    def distribution(self, predictor: Tensor) -> Any:
        return self._in(Units(), predictor)

    @property
    def _limits(self) -> tuple[float, float]:
        return -math.inf if self.lower is None else self.lower, math.inf if self.upper is None else self.upper

    @property
    def _nll_of(self) -> str:
        return f"a density between {self._limits}"

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        return self._in(data._units, predictors[0])

    def _in(self, units: Units, predictor: Tensor) -> CensoredNormal:
        scale = given_or_sampled(NOISE, self.precision, predictor).rsqrt()
        return CensoredNormal(predictor, scale, *self._limits, units.offset, units.scale)

    def _measured(self, data: Observations) -> Observations:
        if self not in data._derived:
            data._derived[self] = data._with(values=self._read(data))
        return data._derived[self]

    def _read(self, data: Observations) -> Tensor:
        return data.values.clamp(*self._limits)

    def _units(self, data: Observations, centre: bool) -> Units:
        return Gaussian()._units(data, centre)
