"""The Bayesian lasso."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.distributions import half_line
from pyrotensor.priors.scaled import Scaled


@dataclass(frozen=True)
class Laplace(Scaled):
    """Each number is Laplace: more of them are near 0 than under a Gaussian, and more are large.

    Each column's scale is learned: `precision` is the prior of one over its mean square.
    """

    def distribution(self, size: Tensor) -> Any:
        return half_line.Laplace(0.0, size / 2**0.5)
