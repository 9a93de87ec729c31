"""Numbers on a scale: real, positive, bounded, or counted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyrotensor.data.kinds.kind import Kind
from pyrotensor.ops import warps

COUNTED = 8  # the smallest counts, whose rounding moves the moments
PADS = (1e-3, 1e-2, 1e-1)  # of a logit, as shares of the range


@dataclass(frozen=True)
class Measured(Kind):
    """x = log(y - `start`) - log(`end` - y), without the term of an infinite one, or y if both are.

    y is then cut off at `lower` and `upper`, and rounded if it `is_whole`. The further that `start` and `end`
    lie beyond those limits, the nearer x is to a straight line.
    """

    lower: float = -math.inf
    upper: float = math.inf
    is_whole: bool = False
    start: float = -math.inf
    end: float = math.inf

    def logits(self) -> list["Measured"]:
        """The same values, on scales that stretch them near both limits."""
        pads = (pad * (self.upper - self.lower) for pad in PADS)
        return [replace(self, start=self.lower - pad, end=self.upper + pad) for pad in pads]

    def logs(self, values: Tensor) -> list["Measured"]:
        """The same values, on scales from their log to nearly themselves."""
        above = values[values > self.lower] - self.lower
        least, typical = (float(above.min()), float(above.median())) if len(above) else (1.0, 1.0)
        pads = least / (100 if len(above) == len(values) else 2), typical / 4, typical
        return [replace(self, start=self.lower - pad) for pad in pads]

    @property
    def ends(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def atoms(self) -> Sequence[float]:
        return [end for end in self.ends if self.start < end < self.end]

    @property
    def is_discrete(self) -> bool:
        return self.is_whole

    def nearest(self, values: Tensor) -> Tensor:
        return (values.round() + 0.0 if self.is_whole else values).clamp(self.lower, self.upper)

    def value(self, hidden: Tensor) -> Tensor:
        return self.nearest(warps.inverse(hidden, self.start, self.end))

    def interval(self, values: Tensor) -> tuple[Tensor, Tensor]:
        low, high = (self.point(self._within(values + side * self.is_whole)) for side in (-0.5, 0.5))
        return low.where(values > self.lower, -math.inf), high.where(values < self.upper, math.inf)

    def point(self, values: Tensor) -> Tensor:
        return warps.forward(values, self.start, self.end)

    def log_slope(self, values: Tensor) -> Tensor:
        return warps.log_slope(values, self.start, self.end)

    def moments(self, loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The first counts are summed one by one. Beyond those, rounding is as good as even noise."""
        if not self.is_whole or self.lower == -math.inf:
            mean, variance = warps.moments(loc, scale, self.start, self.end, *self.ends)
            return mean, variance + self.is_whole / 12
        last = min(self.lower + COUNTED, self.upper)
        beyond, variance = warps.moments(loc, scale, self.start, self.end, last, self.upper)
        mean, square = beyond - last, variance
        rest, cuts = mean, self.point(torch.arange(self.lower + 0.5, last).to(loc))
        small, small_square, above = (torch.zeros_like(mean) for _ in range(3))
        for count, cut in enumerate(cuts):
            above = torch.special.ndtr((loc - cut) / scale)
            small, small_square = small + above, small_square + (2 * count + 1) * above
        square = square + small_square - small**2 + 2 * rest * (len(cuts) - small) + above * (rest > 0) / 12
        return self._within(self.lower + small + rest), square.clamp(min=0)

    def widened(self, values: Tensor) -> Kind:
        """A limit that is passed goes. One at which the scale bends moves out, by twice as much."""
        below, above = max(self.lower - float(values.min()), 0.0), max(float(values.max()) - self.upper, 0.0)
        lower = self.lower - 2 * below if self.start > -math.inf or not below else -math.inf
        upper = self.upper + 2 * above if self.end < math.inf or not above else math.inf
        is_whole = self.is_whole and not (values % 1).any()
        return Measured(lower, upper, is_whole, self.start - 2 * below, self.end + 2 * above)

    def matched(self, before: Kind, offset: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(before, Measured):
            mean, variance = before.moments(offset, unit)
            return mean, variance.sqrt() if variance else mean.abs().clamp(min=1)
        low, high = (self.point(warps.inverse(offset + x * unit, before.start, before.end)) for x in (-1, 1))
        return (low + high) / 2, (high - low) / 2

    def __str__(self) -> str:
        if self.upper < math.inf:
            what = f"{'whole numbers' if self.is_whole else 'bounded'} from {self.lower:g} to {self.upper:g}"
        elif self.lower == 0:
            what = "count" if self.is_whole else "positive"
        else:
            what = "whole numbers" if self.is_whole else "real"
            what += f" from {self.lower:g}" * (self.lower > -math.inf)
        if self.start == -math.inf:
            return what
        return f"{what}, on a {'log' if self.end == math.inf else 'logit'} scale"

    def _within(self, values: Tensor) -> Tensor:
        return values.clamp(self.lower, self.upper)
