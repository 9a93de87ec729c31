"""Parts that can only add."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.distributions import half_line
from pyrotensor.priors.scaled import Scaled


@dataclass(frozen=True)
class NonNegative(Scaled):
    """Each number is half-normal. With `bias=False`, no predicted mean is below 0.

    Each column's scale is learned: `precision` is the prior of one over its mean square.
    """

    def distribution(self, size: Tensor) -> Any:
        return half_line.HalfNormal(size)
