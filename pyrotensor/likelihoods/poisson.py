"""Counts whose variance is their mean."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.distributions import cumulative
from pyrotensor.likelihoods.base import Likelihood

MAX_LOG_MEAN = 50.0  # keeps a vague predictor's rates finite


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(exposure x exp(f))."""

    def distribution(self, predictor: Tensor, exposure: Tensor | float = 1.0) -> Any:
        return cumulative.Poisson(predictor.clamp(max=MAX_LOG_MEAN).exp() * exposure)
