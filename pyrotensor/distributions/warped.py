"""Values that are functions of a hidden Gaussian, with a function for each kind of variable."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.kinds.kind import Kind, grouped
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.distributions.interval import IntervalNormal
from pyrotensor.distributions.pieces import Piece, Pieced
from pyrotensor.distributions.ranges import Ranges, shared
from pyrotensor.ops.intervals import FAR

FINE = 0.25  # of a variable's unit. Rounding to a finer step is left to the noise, which keeps a fit Gaussian


class Warp:
    """From a standardised z to each entry's value, which is its kind's of x = `offset` + `unit` z."""

    def __init__(self, kinds: Sequence[Kind], index: Tensor, offset: Tensor, unit: Tensor) -> None:
        self.groups, self.offset, self.unit = list(grouped(kinds, index)), offset, unit

    def each(self, function: Callable[..., Any], *tensors: Tensor) -> list[Tensor]:
        """The tensors that `function(kind, *tensors)` gives for each kind's entries, along the last axis."""
        tensors = torch.broadcast_tensors(*tensors, self.offset)[:-1]
        if len(self.groups) < 2:
            return list(function(self.groups[0][0] if self.groups else Measured(), *tensors))
        parts = [function(kind, *(x[..., rows] for x in tensors)) for kind, rows in self.groups]
        return [torch.cat(each, -1)[..., self._order] for each in zip(*parts, strict=True)]

    def value(self, z: Tensor) -> Tensor:
        return self.each(lambda kind, x: [kind.value(x)], self.offset + self.unit * z)[0]

    def moments(self, loc: Tensor, scale: Tensor) -> list[Tensor]:
        return self.each(lambda kind, *x: kind.moments(*x), self.offset + self.unit * loc, self.unit * scale)

    def hidden(self, values: Tensor) -> list[Tensor]:
        """Each one's nearest possible value; that one's z, typical, least and greatest; and z's log slope."""

        def of(kind: Kind, values: Tensor) -> list[Tensor]:
            nearest = kind.nearest(values)
            return [nearest, kind.point(nearest), *kind.interval(nearest), kind.log_slope(nearest)]

        nearest, *xs, log_slope = self.each(of, values)
        zs = (((x - self.offset) / self.unit).clamp(-FAR, FAR) for x in xs)
        return [nearest, *zs, log_slope - self.unit.log()]

    @cached_property
    def support(self) -> Ranges:
        def of(kind: Kind, like: Tensor) -> list[Tensor]:
            return [torch.full_like(like, float(number)) for number in (*kind.ends, kind.is_discrete)]

        lower, upper, whole = self.each(of, self.offset)
        return Ranges(lower, upper, whole > 0, shared([kind.listed for kind, _ in self.groups]))

    @cached_property
    def atoms(self) -> list[Tensor]:
        """Each has a value for every entry, which is NaN once its kind has no more."""
        most = max((len(kind.atoms) for kind, _ in self.groups), default=0)

        def of(kind: Kind, like: Tensor) -> list[Tensor]:
            return [torch.full_like(like, x) for x in [*kind.atoms, *[math.nan] * most][:most]]

        return self.each(of, self.offset)

    @cached_property
    def _order(self) -> Tensor:
        return torch.cat([rows for _, rows in self.groups]).argsort()


class Warped(Pieced):
    """The `warp` of a standardised z from `base`, which is a Normal."""

    def __init__(self, base: Any, warp: Warp) -> None:
        self.base, self.warp = base, warp
        super().__init__(base.batch_shape, warp.offset.shape)

    @property
    def support(self) -> Ranges:
        return self.warp.support

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.warp.value(self.base.expand(self.batch_shape).sample(sample_shape))

    def pieces(self, value: Tensor) -> list[Piece]:
        _, z, low, high, log_slope = self.warp.hidden(value)
        if not (is_hidden := high - low > FINE).any():
            return [Piece(self.base, z, constant=log_slope)]
        low, high = low.where(is_hidden, -FAR), high.where(is_hidden, FAR)
        fn = IntervalNormal(self.base, is_hidden, low, high)
        return [Piece(fn, z, constant=log_slope * ~is_hidden)]

    @cached_property
    def _moments(self) -> list[Tensor]:
        return self.warp.moments(self.base.loc, self.base.scale)
