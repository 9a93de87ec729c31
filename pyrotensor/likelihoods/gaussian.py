"""Gaussian noise."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.differences import mode_of_units
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.replicates import means_and_squares
from pyrotensor.data.units import Units
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.likelihoods.base import PART, Gaussians, require_part
from pyrotensor.likelihoods.noisy import NOISE, WithNoise
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.likelihoods.repeats import REPEAT, of_entries
from pyrotensor.ops.cumulative import Cumulative, Normals
from pyrotensor.priors.gamma import Gamma

LEAST_STD, MAX_LOG_STD = 1e-3, 50.0  # of a learned noise, which equal values would make 0


@dataclass(frozen=True)
class Gaussian(WithNoise):
    """y ~ N(f, 1 / precision), on standardised values. `precision` is a Gamma prior, or a known number.

    `by` a mode gives each of its labels its own offset, scale and noise, for values in mixed units.
    Plain `Gaussian()` does so too, where the spreads of one mode's labels differ too much for one scale.
    `noise` is a decomposition of the log of the noise's std, which then takes the place of a Gamma prior.
    """

    standardises = True
    precision: Gamma | float = Gamma(1.0, 0.01)
    by: Hashable | None = None
    noise: Any = field(default=None, metadata=PART)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_part("noise", self.noise)

    def distribution(
        self, predictor: Tensor, noise: Tensor | None = None, data: Entries | None = None
    ) -> Any:
        if noise is not None:
            known = 1.0 if isinstance(self.precision, Gamma) else self.precision
            variance = (2 * noise.clamp(max=MAX_LOG_STD)).exp() / known + LEAST_STD**2
            return dist.Normal(predictor, variance.sqrt())
        return dist.Normal(predictor, self.noise_scale(predictor, data))

    @property
    def takes_zeros(self) -> bool:
        return type(self).distribution is Gaussian.distribution and self.by is None and self.noise is None

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        return [Measured(is_given=True)] if self == Gaussian() else []

    def cell_means(self, data: Entries, cells: Tensor) -> tuple[Tensor, Tensor] | None:
        return means_and_squares(data.values, data._weights_or_ones(), cells) if self.noise is None else None

    def units_of(self, data: Observations, centre: bool) -> Units:
        if self.by is None:
            units, is_open = super().units_of(data, centre), self == Gaussian()
            by = mode_of_units(data) if is_open else None
            return units if by is None else replace(units, by=by).extended(data, centre)
        return self.units_by(self.by, data)

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        if type(self).distribution is not Gaussian.distribution or self.noise is not None:
            return super().predictive(predictors, beliefs, data)
        mean, variance = predictors[0]
        known, repeats = self.precision, data.units.repeats
        spread = _variance(beliefs[NOISE], data) if isinstance(known, Gamma) else mean.new_tensor(1 / known)
        if repeats and repeats.has_effects:
            spread = spread + _variance(beliefs[REPEAT], data) / repeats.sizes(data)
        elif repeats and (multiple := repeats.multiple(data)) is not None:
            spread = spread * multiple
        return _Normal(mean, variance, spread)


def _variance(precision: Belief, data: Entries) -> Tensor:
    return of_entries(cast(PrecisionBelief, precision).inverse_mean, data)


class _Normal(Predictive):
    def __init__(self, mean: Tensor, mean_variance: Tensor, noise: Tensor) -> None:
        self.mean, self.mean_variance, self.variance = mean, mean_variance, mean_variance + noise
        self.normal = dist.Normal(mean, self.variance.sqrt())

    def quantile(self, probability: float) -> Tensor:
        return self.normal.icdf(self.mean.new_tensor(probability))

    @property
    def cumulative(self) -> Cumulative:
        return Normals(self.mean[:, None], self.normal.scale[:, None], self.mean.new_ones(1, 1))

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return (self.normal.cdf(value),) * 2

    def log_prob(self, value: Tensor) -> Tensor:
        return self.normal.log_prob(value)
