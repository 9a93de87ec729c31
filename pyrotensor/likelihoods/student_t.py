"""Real values with outliers."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions import cumulative
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.gaussian import NOISE, Gaussian
from pyrotensor.likelihoods.units import Units
from pyrotensor.ops import shards
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

SORTED = 2**22  # values, at most, from which the units are taken
LEAST_DF = 2.0  # above which there is a variance


@dataclass(frozen=True)
class StudentT(Likelihood):
    """y = f + t / sqrt(precision), on standardised values, where t is Student's with `df` degrees of freedom.

    Each is a number or a Gamma prior. That of `df` is on its excess over 2.
    """

    _has_units = _standardises = True
    _noise_size = "scale"
    df: Gamma | float = Gamma(1.0, 0.5)
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("df", self.df)
        require_gamma_or_number("precision", self.precision)
        if not isinstance(self.df, Gamma) and self.df <= 1:
            raise DataError(f"df must be above 1, or a value has no mean; got {self.df!r}")

    def distribution(self, predictor: Tensor) -> Any:
        df = given_or_sampled("noise_df", self.df, predictor) + LEAST_DF * isinstance(self.df, Gamma)
        return cumulative.StudentT(df, predictor, given_or_sampled(NOISE, self.precision, predictor).rsqrt())

    def _units(self, data: Observations, centre: bool) -> Units:
        """The median, and the std of a Gaussian with the same middle 80%, which outliers leave alone."""
        if StudentT not in data._derived:
            step = shards.count(len(data)) // SORTED + 1
            weights = torch.ones_like(data.values) if data._weights is None else data._weights
            values, order = shards.joined(data.values[::step]).sort()
            below = shards.joined(weights[::step])[order].cumsum(0)
            ranks = torch.searchsorted(below, below[-1] * below.new_tensor([0.1, 0.5, 0.9]))
            data._derived[StudentT] = values[ranks].tolist()
        low, median, high = data._derived[StudentT]
        if high == low:
            return Gaussian()._units(data, centre)
        std = (high - low) / 2.563
        return Units(median, std) if centre else Units(0.0, math.hypot(median, std))
