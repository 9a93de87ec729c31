"""Gaussian noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, require_positive
from pyrotensor.likelihoods.base import Likelihood, Units
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.poutine.families import Belief, PrecisionBelief
from pyrotensor.priors.gamma import Gamma

NOISE = "noise_precision"


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """y ~ N(f, 1 / precision), on standardised values. `precision` is a Gamma prior, or a known number."""

    _standardises = True
    precision: Gamma | float = Gamma(1.0, 0.01)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.precision, Gamma | int | float):
            raise DataError(f"precision must be a pt.priors.Gamma or a number, not {self.precision!r}")
        if not isinstance(self.precision, Gamma):
            require_positive("precision", self.precision)

    def distribution(self, predictor: Tensor) -> Any:
        if isinstance(self.precision, Gamma):
            return dist.Normal(predictor, self.precision._sample_like(NOISE, (), predictor).rsqrt())
        return dist.Normal(predictor, self.precision**-0.5)

    def _units(self, data: Observations, centre: bool) -> Units:
        mean, std = data._moments
        if not centre:
            return Units(0.0, math.hypot(mean, std) or 1.0)
        return Units(mean, std if std > 1e-14 * abs(mean) else abs(mean) or 1.0)

    def _predictive(self, mean: Tensor, variance: Tensor, beliefs: Mapping[str, Belief]) -> Predictive:
        if not isinstance(self.precision, Gamma):
            return _Normal(mean, variance, 1 / self.precision)
        noise = beliefs[NOISE]
        assert isinstance(noise, PrecisionBelief)
        # E[1 / precision], which exists from a shape of 1 up.
        return _Normal(mean, variance, float(noise.rate / torch.maximum(noise.shape - 1, noise.shape / 3)))


class _Normal:
    def __init__(self, mean: Tensor, mean_variance: Tensor, noise: float) -> None:
        self.mean, self.mean_variance, self.variance = mean, mean_variance, mean_variance + noise
        self.normal = dist.Normal(mean, self.variance.sqrt())

    def quantile(self, probability: float) -> Tensor:
        return self.normal.icdf(self.mean.new_tensor(probability))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.normal.log_prob(value)
