"""Shares and percentages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.columns import columns_of
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.kinds.scales import likeliest, unit_of
from pyrotensor.data.units import Units
from pyrotensor.engine.latents.belief import Known
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Gaussians
from pyrotensor.likelihoods.noisy import WithNoise
from pyrotensor.likelihoods.observing import given
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.likelihoods.warped import parameters_of, predictive_of, warped
from pyrotensor.priors.gamma import Gamma


@dataclass(frozen=True)
class Bounded(WithNoise):
    """Values from `lower` to `upper`, the ends included, whose standardised logit is N(f, 1 / precision).

    The logit is that of a slightly wider range, and what falls beyond an end is that end. So the ends have a
    probability. How much wider is read from the values. `precision` is a Gamma prior, or a known number.
    """

    noise_name = "std of the logit"
    lower: float = 0
    upper: float = 1
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in (("lower", self.lower), ("upper", self.upper)):
            if type(limit) not in (int, float) or not math.isfinite(limit):
                raise DataError(f"{name} must be a finite number, not {limit!r}")
        if self.lower >= self.upper:
            raise DataError(f"lower must be below upper, and {self.lower!r} is not below {self.upper!r}")

    def distribution(self, predictor: Tensor, data: Entries | None = None) -> Any:
        if data is None or not data.units.kinds:
            raise DataError("Bounded needs the units of a fit, which hold the range of its logit")
        return warped(predictor, self.noise_scale(predictor), data)

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        if type(self).distribution is not Bounded.distribution:
            return super().predictive(predictors, beliefs, data)
        mean, variance = predictors[0]
        return predictive_of(given(self, [mean], parameters_of(beliefs), data), variance)

    @property
    def nll_of(self) -> str:
        return f"a density between {float(self.lower), float(self.upper)}"

    @property
    def any_value(self) -> float:
        return (self.lower + self.upper) / 2

    def read_values(self, data: Observations) -> Tensor:
        outside = (data.values < self.lower) | (data.values > self.upper)
        data.refuse(outside, f"is not from {self.lower:g} to {self.upper:g}, as {self!r} needs")
        return data.values

    def units_of(self, data: Observations, centre: bool) -> Units:
        self.read_values(data)
        column = columns_of(data, None)[0]
        (kind,) = likeliest([self._logits], [column])
        offset, unit = unit_of(kind, column.values)
        return Units(offset, unit or 1.0, kinds=(kind,))

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        return self._logits if self == Bounded(self.lower, self.upper) else []

    @property
    def _logits(self) -> list[Measured]:
        return Measured(float(self.lower), float(self.upper), is_given=True).logits()
