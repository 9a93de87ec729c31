"""Yes/no values, by their log odds."""

import math
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
from torch import Tensor

from pyrotensor.likelihoods.base import Likelihood


@dataclass(frozen=True)
class Logistic(Likelihood):
    """P(y = 1) = 1 / (1 + exp(-f)). The values are 0/1, -1/1 or booleans."""

    def distribution(self, predictor: Tensor) -> Any:
        return dist.Bernoulli(logits=predictor)

    @property
    def offset_std(self) -> float:
        """That of the logit of a share which is uniform."""
        return math.pi / 3**0.5
