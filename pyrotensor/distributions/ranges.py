"""The support of rows that are of different variables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.bounds import ends_of


class Ranges(constraints.Constraint):
    """Each row has its own ends, and may take only `whole` numbers. All may share some `listed` values.

    It refuses no number, since a range may be a guess. The likelihood refuses what cannot be.
    """

    def __init__(
        self, lower: Tensor, upper: Tensor, whole: Tensor, listed: Mapping[float, Any] | None = None
    ) -> None:
        self.lower_bound, self.upper_bound, self.whole, self.listed = lower, upper, whole, listed

    def check(self, value: Tensor) -> Tensor:
        return value.abs() < math.inf

    @classmethod
    def widest(cls, each: Sequence["Ranges"]) -> "Ranges":
        """Of several that are of the same rows."""
        return cls(
            torch.stack([x.lower_bound for x in each]).amin(0),
            torch.stack([x.upper_bound for x in each]).amax(0),
            torch.stack([x.whole for x in each]).all(0),
            shared([x.listed for x in each]),
        )


def levels_in(support: Any) -> Sequence[float] | None:
    """The values of a discrete support, where they have an end."""
    if isinstance(support, Ranges):
        return list(support.listed) if support.listed else None
    if hasattr(support, "levels"):
        return support.levels.tolist()
    low, high = ends_of(support)
    has_end = support.is_discrete and (high - low).isfinite().all()
    return range(int(low.min()), int(high.max()) + 1) if has_end else None


def shared(each: Sequence[Any]) -> Any:
    """What all of them list, if that is the same."""
    return (each[0] or None) if each and all(other == each[0] for other in each) else None
