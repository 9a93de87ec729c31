"""Successes out of a known number of trials."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions import cumulative
from pyrotensor.likelihoods.base import Likelihood


@dataclass(frozen=True)
class Binomial(Likelihood):
    """y ~ Binomial(exposure, 1 / (1 + exp(-f))). A row with no exposure has one trial."""

    def distribution(self, predictor: Tensor, exposure: Tensor | float = 1.0) -> Any:
        return cumulative.Binomial(exposure, logits=predictor)

    def read_values(self, data: Observations) -> Tensor:
        if data.exposures is None:
            data.refuse(data.values > 1, "is more than one success: name the column of trials with exposure=")
        else:
            data.refuse(data.exposures % 1 != 0, "is not a whole number of trials", exposure=True)
            data.refuse(data.values > data.exposures, "is more successes than the row has trials")
        return data.values
