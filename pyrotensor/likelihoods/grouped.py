"""The predictive distribution of rows that fall into groups, and of any distribution under some draws."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.stacked import Stacked
from pyrotensor.distributions.switched import Groups, Switched
from pyrotensor.distributions.warped import Warped
from pyrotensor.likelihoods.hidden import Hidden
from pyrotensor.likelihoods.predictive import Mixture, Predictive
from pyrotensor.ops.cumulative import Cumulative, Point, Whole


def over_draws(fn: Any, weights: Tensor) -> Predictive:
    """The average of `fn`, whose batch shape is (draws, rows), under equal `weights`."""
    if isinstance(fn, Switched):
        return Grouped([over_draws(part, weights) for part in fn.parts], fn.groups)
    if isinstance(fn, Warped):
        loc = fn.base.loc.expand(len(weights), -1)
        return Hidden(fn.warp, loc, loc.new_zeros(()), fn.base.scale.square())
    if isinstance(fn, Stacked) and isinstance(first := fn.parts[0], Switched):
        parts = zip(*(each.parts for each in fn.parts), strict=True)
        return Grouped([over_draws(Stacked(each), weights) for each in parts], first.groups)
    if isinstance(fn, Stacked) and isinstance(first := fn.parts[0], Warped):
        loc, scale = (torch.stack([getattr(x.base, name) for x in fn.parts]) for name in ("loc", "scale"))
        return Hidden(first.warp, loc, loc.new_zeros(()), scale.square())
    return Mixture(fn, weights)


class Grouped(Predictive):
    """Each of `parts` is that of one of the `groups`."""

    def __init__(self, parts: Sequence[Predictive], groups: Groups) -> None:
        self.parts, self.groups = parts, groups
        self.support = groups.support([part.support for part in parts])
        self.mean = groups.joined([part.mean for part in parts])
        self.mean_variance = groups.joined([part.mean_variance for part in parts])
        self.atoms = self._atoms([part.atoms for part in parts])

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.groups.joined([part.variance for part in self.parts])

    def quantile(self, probability: float) -> Tensor:
        return self.groups.joined([part.quantile(probability) for part in self.parts])

    def log_prob(self, value: Tensor) -> Tensor:
        return self._each(lambda part, own: [part.log_prob(own)], self.parts, value)[0]

    def has_mass(self, value: Tensor) -> Tensor:
        return self._each(lambda part, own: [part.has_mass(own)], self.parts, value)[0]

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        below, through = self._each(lambda part, own: part.ranks(own), self.parts, value)
        return below, through

    @cached_property
    def cumulative(self) -> Cumulative:
        each = [part.cumulative for part in self.parts]

        def at(value: Tensor) -> Point:
            return Point(*self._each(lambda cdf, own: [x + 0 * own for x in cdf.at(own)], each, value))

        return Whole(at, self.mean, self._atoms([cdf.atoms for cdf in each]), self.support.whole)

    def _each(
        self, function: Callable[[Any, Tensor], Any], parts: Sequence[Any], value: Tensor
    ) -> list[Tensor]:
        found = (function(*pair) for pair in zip(parts, self.groups.split(value), strict=True))
        return [self.groups.joined(each) for each in zip(*found, strict=True)]

    def _atoms(self, each: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        none = self.mean.new_tensor(torch.nan)
        return [
            self.groups.joined([atoms[k].to(none) if k < len(atoms) else none for atoms in each])
            for k in range(max(map(len, each)))
        ]
