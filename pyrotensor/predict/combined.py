"""Predictive distributions that are made of others: in other units, end to end, and mixed."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.distributions.ranges import Ranges, levels_in
from pyrotensor.likelihoods.predictive import Predictive, searched
from pyrotensor.ops.cumulative import Cumulative, Scaled, Sum

IMPOSSIBLE = -1e299  # quadrature gives no log below this but for a value outside the support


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


class Joined(Predictive):
    """The predictives of some chunks, as one of all their rows, whose values lie in `support`."""

    def __init__(self, chunks: Iterable[tuple[slice, Predictive]], support: Any) -> None:
        self.chunks, self.support = list(chunks), support
        self.mean = torch.cat([p.mean for _, p in self.chunks])
        self.variance = torch.cat([p.variance for _, p in self.chunks])
        self.mean_variance = torch.cat([p.mean_variance for _, p in self.chunks])
        most, none = max(len(p.atoms) for _, p in self.chunks), self.mean.new_tensor(math.nan)
        atoms = [
            [atom.to(p.mean).expand_as(p.mean) for atom in [*p.atoms, *[none] * most][:most]]
            for _, p in self.chunks
        ]
        self.atoms = [torch.cat(parts) for parts in zip(*atoms, strict=True)]

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.cat([p.log_prob(value[rows]) for rows, p in self.chunks])

    def has_mass(self, value: Tensor) -> Tensor:
        return torch.cat([p.has_mass(value[rows]) for rows, p in self.chunks])

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        below, through = torch.cat([torch.stack(p.ranks(value[rows])) for rows, p in self.chunks], 1)
        return below, through


def is_stretchable(support: Any) -> bool:
    """Only a density on all real numbers is."""
    return support is constraints.real


def stretched(predictive: Predictive, spread: float) -> Predictive:
    """So many times as wide, with the same mean."""
    if spread == 1 or not is_stretchable(predictive.support) or predictive.atoms:
        return predictive
    return Affine(predictive, (1 - spread) * predictive.mean, predictive.mean.new_tensor(spread))


class Blend(Predictive):
    """A mixture of `members`. Where one has a probability at a value, the others' densities add nothing."""

    def __init__(self, members: Sequence[Predictive], weights: Tensor) -> None:
        self.members, self.weights = members, weights
        means = torch.stack([member.mean for member in members])
        self.mean = weights @ means
        self.between = weights @ (means - self.mean).square()
        self.mean_variance = (
            weights @ torch.stack([member.mean_variance for member in members]) + self.between
        )
        self.support = widest([member.support for member in members])
        self.atoms = [atom for member in members for atom in member.atoms]

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.weights @ torch.stack([member.variance for member in self.members]) + self.between

    @cached_property
    def cumulative(self) -> Cumulative:
        return Sum([member.cumulative for member in self.members], self.weights.tolist())

    def quantile(self, probability: float) -> Tensor:
        return searched(self, probability, lambda _: self.cumulative)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = torch.stack([member.log_prob(value) for member in self.members])
        masses = torch.stack([member.has_mass(value) for member in self.members])
        return (comparable(logs, masses) + self.weights.log()[:, None]).logsumexp(0)

    def has_mass(self, value: Tensor) -> Tensor:
        return (
            torch.stack([member.has_mass(value) for member in self.members]).any(0)
            if isinstance(self.support, Ranges)
            else super().has_mass(value)
        )

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        each = torch.stack([torch.stack(_ranks(member, value)) for member in self.members])
        below, through = torch.tensordot(self.weights, each, 1)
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
