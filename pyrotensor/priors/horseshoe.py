"""A few large numbers among many that are nearly 0."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.distributions import horseshoe
from pyrotensor.priors.scaled import Scaled


@dataclass(frozen=True)
class Horseshoe(Scaled):
    """Each number has a half-Cauchy scale of its own, which spares the large and shrinks the rest hard.

    Each column's scale is learned: `precision` is the prior of one over its mean square.
    """

    def distribution(self, size: Tensor) -> Any:
        return horseshoe.Horseshoe(0.0, size)
