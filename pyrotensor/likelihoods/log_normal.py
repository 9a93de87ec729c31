"""Positive, skewed values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions.rescaled import Exponentiated
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.gaussian import Gaussian
from pyrotensor.likelihoods.units import Units
from pyrotensor.priors.gamma import Gamma, require_gamma_or_number


@dataclass(frozen=True)
class LogNormal(Likelihood):
    """log y ~ N(f, 1 / precision), on standardised logs. `precision` is a Gamma prior, or a known number."""

    _has_units = True
    _noise_size = "std of the log"
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("precision", self.precision)

    def distribution(self, predictor: Tensor) -> Any:
        return Exponentiated(Gaussian(self.precision).distribution(predictor))

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        return Exponentiated(Gaussian(self.precision)._in_units(predictors, data))

    def _measured(self, data: Observations) -> Observations:
        if LogNormal not in data._derived:
            counted = True if data._weights is None else data._weights > 0
            data._refuse(
                (data.values <= 0) & counted,
                "is not positive, as LogNormal needs; Hurdle(LogNormal()) allows 0",
            )
            data._derived[LogNormal] = data._with(values=data.values.log().nan_to_num(0.0, 0.0, 0.0))
        return data._derived[LogNormal]

    def _units(self, data: Observations, centre: bool) -> Units:
        return Gaussian()._units(data, centre)
