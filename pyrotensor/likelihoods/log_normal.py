"""Positive, skewed values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.replicates import means_and_squares
from pyrotensor.data.units import Units
from pyrotensor.distributions.rescaled import Exponentiated
from pyrotensor.likelihoods.noisy import WithNoise
from pyrotensor.likelihoods.observing import in_units
from pyrotensor.priors.gamma import Gamma


@dataclass(frozen=True)
class LogNormal(WithNoise):
    """log y ~ N(f, 1 / precision), on standardised logs. `precision` is a Gamma prior, or a known number.

    `by` a mode gives each of its labels its own offset, scale and noise of the logs.
    """

    noise_name = "std of the log"
    precision: Gamma | float = Gamma(1.0, 0.01)
    by: Hashable | None = None

    def distribution(self, predictor: Tensor, data: Entries | None = None) -> Any:
        logs = dist.Normal(predictor, self.noise_scale(predictor, data))
        return Exponentiated(logs if data is None else in_units(logs, data))

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        return [Measured(0.0, start=0.0, is_given=True)] if self == LogNormal() else []

    def cell_means(self, data: Entries, cells: Tensor) -> tuple[Tensor, Tensor]:
        logs, squares = means_and_squares(
            self.on_predictor_scale(data).values, data._weights_or_ones(), cells
        )
        return logs.exp(), squares

    def units_of(self, data: Observations, centre: bool) -> Units:
        return super().units_of(data, centre) if self.by is None else self.units_by(self.by, data)

    def on_predictor_scale(self, data: Observations) -> Observations:
        counted = True if data.weights is None else data.weights > 0
        data.refuse(
            (data.values <= 0) & counted, "is not positive, as LogNormal needs; Hurdle(LogNormal()) allows 0"
        )
        return replace(data, values=data.values.log().nan_to_num(0.0, 0.0, 0.0))
