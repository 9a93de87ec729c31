"""Predictive distributions that are made of others: in other units, stretched, and mixed."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.ranges import Ranges, levels_in
from pyrotensor.likelihoods.predictive import Predictive, searched
from pyrotensor.ops import stretch
from pyrotensor.ops.cumulative import Cumulative, Scaled, Sum

IMPOSSIBLE = -1e299  # quadrature gives no log below this but for a value outside the support
REACH, POINTS = 3.5, 21  # of the normal scores at which a stretch's draws are exact


class Affine(Predictive):
    """That of `offset` + `scale` x, where x follows `inner`."""

    def __init__(self, inner: Predictive, offset: Tensor, scale: Tensor) -> None:
        self.inner, self.offset, self.scale, self.support = inner, offset, scale, inner.support
        self.mean = offset + scale * inner.mean
        self.atoms = [offset + scale * atom.to(scale) for atom in inner.atoms]
        self.mean_variance = scale**2 * inner.mean_variance

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.scale**2 * self.inner.variance

    @property
    def cumulative(self) -> Cumulative:
        return Scaled(self.inner.cumulative, self.offset, self.scale)

    def quantile(self, probability: float) -> Tensor:
        return self.offset + self.scale * self.inner.quantile(probability)

    def log_prob(self, value: Tensor) -> Tensor:
        log_slope = self.scale.log() * ~self.has_mass(value)
        return self.inner.log_prob((value - self.offset) / self.scale) - log_slope

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.ranks((value - self.offset) / self.scale)


class Stretched(Predictive):
    """`inner`, with each row's `spread` as in `ops/stretch.py`, and with no interval below a `floor`.

    It keeps the mean, which is the best guess however sure of it one may be.
    """

    def __init__(self, inner: Predictive, spread: Tensor, floor: float) -> None:
        self.inner, self.support, self.atoms, self.floor = inner, inner.support, inner.atoms, floor
        self.spread = spread.where(~inner.is_coarse, 1.0) if (spread != 1).any() else spread
        self.mean, self.mean_variance = inner.mean.clamp(min=floor), self.spread**2 * inner.mean_variance
        self.has_mass = inner.has_mass  # type: ignore[method-assign]

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.spread**2 * self.inner.variance

    @cached_property
    def cumulative(self) -> Cumulative:
        return stretch.Stretch(self.inner.cumulative, self.spread)

    def quantile(self, probability: float) -> Tensor:
        if (self.spread == 1).all():
            return self.inner.quantile(probability).clamp(min=self.floor)
        return searched(self, probability, lambda _: self.cumulative).clamp(min=self.floor)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.inner.log_prob(value) + stretch.log_gain(*self.inner.ranks(value), self.spread)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        below, through = (stretch.stretched(ranks, self.spread) for ranks in self.inner.ranks(value))
        return below.where(value > self.floor, 0.0), through

    @cached_property
    def _quantiles(self) -> tuple[Tensor, Tensor]:
        """Some normal scores, and each row's values at those."""
        reach = min(REACH, (stretch.FARTHEST - 1) / float(self.spread.max()))
        scores = torch.linspace(-reach, reach, POINTS).to(self.mean)
        values = torch.stack([self.quantile(float(torch.special.ndtr(z))) for z in scores], 1)
        return scores, values.cummax(1)[0]

    def moved(self, draws: Tensor, noisy: bool) -> Tensor:
        """The `draws` of `inner`, (draws, rows), as its own. Each keeps its normal score."""
        if (self.spread != 1).any():
            scores, values = self._quantiles
            own = stretch.interpolated(draws.T, values, self.spread[:, None] * scores)
            least, most = (torch.atleast_2d(end.to(values)) for end in ends_of(self.support))
            moved = stretch.interpolated(own, scores, values).T.clamp(least.amin(0), most.amax(0))
            moved = moved.where(
                self.support.check(moved) | self.support.is_discrete, values[:, 0]
            )  # an open end
            moved = moved.round().where(self.has_mass(self.mean) & noisy, moved)
            draws = moved.where(self.spread != 1, draws)
        return draws


def is_widenable(support: Any) -> bool:
    """Only a density on all real numbers is."""
    return support is constraints.real


def widened(predictive: Predictive, spread: float) -> Predictive:
    """So many times as wide, with the same mean."""
    if spread == 1 or not is_widenable(predictive.support) or predictive.atoms:
        return predictive
    return Affine(predictive, (1 - spread) * predictive.mean, predictive.mean.new_tensor(spread))


class Blend(Predictive):
    """A mixture of `members`. Where one has a probability at a value, the others' densities add nothing.

    `weights` are (members, rows), or (members, 1).
    """

    def __init__(self, members: Sequence[Predictive], weights: Tensor) -> None:
        self.members, self.weights = members, weights
        means = torch.stack([member.mean for member in members])
        self.mean = (weights * means).sum(0)
        self.between = (weights * (means - self.mean).square()).sum(0)
        self.mean_variance = (weights * torch.stack([x.mean_variance for x in members])).sum(0) + self.between
        self.support = widest([member.support for member in members])
        self.atoms = [atom for member in members for atom in member.atoms]

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return (self.weights * torch.stack([member.variance for member in self.members])).sum(
            0
        ) + self.between

    @cached_property
    def cumulative(self) -> Cumulative:
        return Sum([member.cumulative for member in self.members], self.weights)

    def quantile(self, probability: float) -> Tensor:
        return searched(self, probability, lambda _: self.cumulative)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = torch.stack([member.log_prob(value) for member in self.members])
        masses = torch.stack([member.has_mass(value) for member in self.members])
        return (comparable(logs, masses) + self.weights.log()).logsumexp(0)

    def has_mass(self, value: Tensor) -> Tensor:
        return (
            torch.stack([member.has_mass(value) for member in self.members]).any(0)
            if isinstance(self.support, Ranges)
            else super().has_mass(value)
        )

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        each = torch.stack([torch.stack(_ranks(member, value)) for member in self.members])
        below, through = (self.weights[:, None] * each).sum(0)
        return below, through


def _ranks(member: Predictive, value: Tensor) -> tuple[Tensor, Tensor]:
    """A mixture may ask a count about a number that is not whole."""
    is_count = member.support.is_discrete and not hasattr(member.support, "levels")
    return member.ranks(value.floor() if is_count else value)


def comparable(logs: Tensor, masses: Tensor) -> Tensor:
    """The members' `logs` at some values, (members, rows), without any density beside a probability."""
    return logs.masked_fill(~masses & (masses & (logs > IMPOSSIBLE)).any(0), -math.inf)


def widest(supports: Sequence[Any]) -> Any:
    if any(isinstance(support, Ranges) for support in supports):
        return Ranges.widest(supports) if all(isinstance(x, Ranges) for x in supports) else constraints.real
    levels = [None if (listed := levels_in(support)) is None else list(listed) for support in supports]
    are_same = levels[0] is not None and all(other == levels[0] for other in levels)
    if are_same and not hasattr(supports[0], "upper_bound"):
        return supports[0]
    is_whole = all(support.is_discrete for support in supports) and not any(
        level % 1 or level < 0 for other in levels for level in other or ()
    )
    return constraints.nonnegative_integer if is_whole else constraints.real
