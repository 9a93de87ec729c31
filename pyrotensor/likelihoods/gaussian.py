"""Gaussian noise."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.errors import unknown
from pyrotensor.likelihoods.base import PART, Likelihood, require_part
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.likelihoods.units import Units
from pyrotensor.ops import shards
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

NOISE = "noise_precision"
LEAST_STD, MAX_LOG_STD = (
    1e-3,
    50.0,
)  # of a learned noise. Equal values would make it 0, and a vague one endless


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """y ~ N(f, 1 / precision), on standardised values. `precision` is a Gamma prior, or a known number.

    `by` a mode gives each of its labels its own offset, scale and noise, for values in mixed units.
    `noise` is a decomposition of the log of the noise's std, which then takes the place of a Gamma prior.
    """

    _has_units = _standardises = True
    precision: Gamma | float = Gamma(1.0, 0.01)
    by: Hashable | None = None
    noise: Any = field(default=None, metadata=PART)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("precision", self.precision)
        require_part("noise", self.noise)

    def distribution(self, predictor: Tensor, noise: Tensor | None = None) -> Any:
        if noise is None:
            return dist.Normal(predictor, given_or_sampled(NOISE, self.precision, predictor).rsqrt())
        known = 1.0 if isinstance(self.precision, Gamma) else self.precision
        return dist.Normal(
            predictor, ((2 * noise.clamp(max=MAX_LOG_STD)).exp() / known + LEAST_STD**2).sqrt()
        )

    @property
    def _noise_by(self) -> Hashable | None:
        return self.by

    @property
    def _takes_zeros(self) -> bool:
        return type(self).distribution is Gaussian.distribution and self.by is None and self.noise is None

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        if self.by is None or self.noise is not None or not isinstance(self.precision, Gamma):
            return super()._distribution(predictors, data)
        each = self.precision.sample(NOISE, (data.size[self.by],), data).rsqrt()[..., data.index[self.by]]
        return dist.Normal(predictors[0], each.squeeze(-2) if each.dim() > 1 else each)

    def _units(self, data: Observations, centre: bool) -> Units:
        if self.by is not None and self.by not in data.modes:
            raise unknown("mode", self.by, data.modes)
        mean, std = data._moments
        equal = std <= 1e-14 * abs(mean)  # then products could only add doubt, so the units hold the value
        if not centre and self.by is None and not (equal and data._time_column is None):
            return Units(0.0, math.hypot(mean, std) or 1.0)
        scale = (abs(mean) or 1.0) / shards.count(len(data)) ** 2 if equal else std
        return Units(mean, scale, self.by).extended(data)

    def _predictive(
        self, mean: Tensor, variance: Tensor, beliefs: Known, data: Observations, others: Sequence[Any] = ()
    ) -> Predictive:
        if type(self).distribution is not Gaussian.distribution or self.noise is not None:
            return super()._predictive(mean, variance, beliefs, data, others)
        if isinstance(self.precision, Gamma):
            noise = cast(PrecisionBelief, beliefs[NOISE])
            # E[1 / precision], which exists from a shape of 1 up.
            spread = noise.rate / torch.maximum(noise.shape - 1, noise.shape / 3)
            spread = spread if self.by is None else spread[data.index[self.by]]
        else:
            spread = mean.new_tensor(1 / self.precision)
        narrowing = data._units.narrowing(data)
        return _Normal(mean, variance, spread if narrowing is None else spread / narrowing)


class _Normal:
    def __init__(self, mean: Tensor, mean_variance: Tensor, noise: Tensor) -> None:
        self.mean, self.mean_variance, self.variance = mean, mean_variance, mean_variance + noise
        self.normal = dist.Normal(mean, self.variance.sqrt())

    def quantile(self, probability: float) -> Tensor:
        return self.normal.icdf(self.mean.new_tensor(probability))

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return (self.normal.cdf(value),) * 2

    def log_prob(self, value: Tensor) -> Tensor:
        return self.normal.log_prob(value)
