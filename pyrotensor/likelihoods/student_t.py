"""Real values with outliers."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.replicates import means_and_squares, scatter_normally
from pyrotensor.data.units import Units
from pyrotensor.distributions import cumulative
from pyrotensor.engine.latents.belief import Known
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.noisy import WithNoise
from pyrotensor.ops import shards
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

SORTED = 2**22  # values, at most, from which the units are taken
DF, LEAST_DF = "noise_df", 2.0  # above which there is a variance


@dataclass(frozen=True)
class StudentT(WithNoise):
    """y = f + t / sqrt(precision), on standardised values, where t is Student's with `df` degrees of freedom.

    Each is a number or a Gamma prior. That of `df` is on its excess over 2.
    """

    standardises = True
    noise_name = "scale"
    df: Gamma | float = Gamma(1.0, 0.5)
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("df", self.df)
        if not isinstance(self.df, Gamma) and self.df <= 1:
            raise DataError(f"df must be above 1, or a value has no mean; got {self.df!r}")

    def distribution(self, predictor: Tensor) -> Any:
        df = given_or_sampled(DF, self.df, predictor) + LEAST_DF * isinstance(self.df, Gamma)
        return cumulative.StudentT(df, predictor, self.noise_scale(predictor))

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        learned = [f"degrees of freedom: {LEAST_DF + beliefs[DF].mean:.4g}"] if DF in beliefs else []
        return learned + super().describe(beliefs, data)

    def cell_means(self, data: Entries, cells: Tensor) -> tuple[Tensor, Tensor] | None:
        given = data.values, data._weights_or_ones(), cells
        return means_and_squares(*given) if scatter_normally(*given) else None

    def units_of(self, data: Observations, centre: bool) -> Units:
        """The median, and the std of a Gaussian with the same middle 80%, which outliers leave alone."""
        step = shards.count(len(data)) // SORTED + 1
        values, order = shards.joined(data.values[::step]).sort()
        below = shards.joined(data._weights_or_ones()[::step])[order].cumsum(0)
        ranks = torch.searchsorted(below, below[-1] * below.new_tensor([0.1, 0.5, 0.9]))
        low, median, high = values[ranks].tolist()
        if high == low:
            return super().units_of(data, centre)
        std = (high - low) / 2.563
        return Units(median, std) if centre else Units(0.0, math.hypot(median, std))
