"""What several fits say together about some rows: the mixture of their predictive distributions."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.predictive import Mixture, levels_in
from pyrotensor.posterior.predict.predictions import Predictions

IMPOSSIBLE = -1e299  # quadrature gives no log below this but for a value outside the support
CHUNK = 2**14  # rows whose distributions are held at once, under every member


class Member:
    """One fit's distribution of each of some rows, in the user's units."""

    def __init__(self, predictions: Predictions) -> None:
        self.parts, self.support, like = (
            list(predictions._predictives()),
            predictions.query.support,
            predictions.rows.values,
        )
        self.offset, self.scale = (
            like.new_tensor(x).expand_as(like) for x in (predictions.offset, predictions.scale)
        )
        self.mean = self.offset + self.scale * self._each(lambda p, _: p.mean, like)
        self.variance = self.scale**2 * self._each(lambda p, _: p.variance, like)
        self.mean_variance = self.scale**2 * self._each(lambda p, _: p.mean_variance, like)
        atoms = [[atom.to(like).expand_as(p.mean) for atom in _atoms(p)] for _, p in self.parts]
        self.atoms = [self.offset + self.scale * torch.cat(own) for own in zip(*atoms, strict=True)]

    def stretched(self, spread: float) -> "Member":
        """With the same mean. Only a density on all real numbers can be stretched."""
        if spread == 1 or not is_stretchable(self.support) or self.atoms:
            return self
        new = copy(self)
        new.offset, new.scale = self.mean + spread * (self.offset - self.mean), spread * self.scale
        new.variance, new.mean_variance = spread**2 * self.variance, spread**2 * self.mean_variance
        return new

    def has_mass(self, value: Tensor) -> Tensor:
        """Whether `log_prob` is that of a probability there, and not of a density."""
        found = torch.full_like(value, self.support.is_discrete, dtype=torch.bool)
        for atom in self.atoms:
            found |= torch.isclose(value, atom, rtol=1e-12, atol=0)
        return found

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self._each(lambda p, own: p.log_prob(own), value)
        return logs - self.scale.log() * ~self.has_mass(value)

    def ranks(self, value: Tensor) -> Tensor:
        value = value.floor() if self.support.is_discrete and not hasattr(self.support, "levels") else value
        return self._each(lambda p, own: torch.stack(p.ranks(own), 1), value).T

    def _each(self, function: Callable[[Any, Tensor], Tensor], value: Tensor) -> Tensor:
        standard = (value - self.offset) / self.scale
        return torch.cat([function(p, standard[rows]) for rows, p in self.parts])


def is_stretchable(support: Any) -> bool:
    return support is constraints.real


def _atoms(predictive: Any) -> Sequence[Tensor]:
    return getattr(getattr(predictive, "parts", None), "atoms", ())


class Blend(Mixture):
    """A mixture of `members`. Where one has a probability at a value, the others' densities add nothing."""

    resolution = 1e-8

    def __init__(self, members: Sequence[Member], weights: Tensor) -> None:
        self.members, self.weights = members, weights
        self.means, variances, mean_variances = (
            torch.stack([getattr(member, name) for member in members])
            for name in ("mean", "variance", "mean_variance")
        )
        self.mean = weights @ self.means
        between = weights @ (self.means - self.mean).square()
        self.variance, self.mean_variance = weights @ variances + between, weights @ mean_variances + between
        atoms = [atom for member in members for atom in member.atoms]
        self.parts = SimpleNamespace(support=_widest([member.support for member in members]), atoms=atoms)

    def log_prob(self, value: Tensor) -> Tensor:
        logs, masses = (
            torch.stack([getattr(m, name)(value) for m in self.members]) for name in ("log_prob", "has_mass")
        )
        return (comparable(logs, masses) + self.weights.log()[:, None]).logsumexp(0)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        below, through = torch.tensordot(self.weights, torch.stack([m.ranks(value) for m in self.members]), 1)
        return below, through

    def _cdf(self, value: Tensor) -> Tensor:
        return self.ranks(value)[1]

    def _density(self, value: Tensor) -> Tensor:
        return self.log_prob(value).exp()


def comparable(logs: Tensor, masses: Tensor) -> Tensor:
    """The members' `logs` at some values, (members, rows), without any density beside a probability."""
    return logs.masked_fill(~masses & (masses & (logs > IMPOSSIBLE)).any(0), -math.inf)


def _widest(supports: Sequence[Any]) -> Any:
    levels = [None if (own := levels_in(support)) is None else list(own) for support in supports]
    if (
        levels[0] is not None
        and all(own == levels[0] for own in levels)
        and not hasattr(supports[0], "upper_bound")
    ):
        return supports[0]
    is_whole = all(support.is_discrete for support in supports) and not any(
        level % 1 or level < 0 for own in levels for level in own or ()
    )
    return constraints.nonnegative_integer if is_whole else constraints.real


class MixedPredictions(Predictions):
    """Each of `members` gives its fit's predictions of some of the `rows`."""

    def __init__(
        self,
        members: Sequence[Callable[..., Predictions]],
        shares: Sequence[float],
        spread: float,
        rows: Observations,
        warn: bool,
    ) -> None:
        self.members, self.shares, self.rows = members, np.array(shares), rows
        self.spread = spread
        self.offset, self.scale = np.array(0.0), np.array(1.0)
        self.first = members[0](rows, warn)
        self.fitted = self.first.fitted

    @cached_property
    def each(self) -> list[Predictions]:
        return [self.first, *(member(self.rows, False) for member in self.members[1:])]

    def values(self, data: Observations) -> Tensor:
        return self.first.values(data)

    def encoded(self) -> tuple[Tensor, bool]:
        """A value is refused only if no member allows it."""
        for own in self.each[1:]:
            with suppress(DataError):
                own.encoded()
                break
        else:
            self.first.encoded()
        is_yes_no = all(own.query.support is constraints.boolean for own in self.each)
        return self.values(self.first.rows), is_yes_no

    def probabilities(self) -> pd.DataFrame:
        tables = [share * own.probabilities() for share, own in zip(self.shares, self.each, strict=True)]
        if not all(table.columns.equals(tables[0].columns) for table in tables):
            raise DataError("the members have different levels, so their probabilities cannot be mixed")
        return tables[0] + sum(table.to_numpy() for table in tables[1:])

    def upper(self, reach: float) -> np.ndarray:
        """The members' own, with the distance between their means added in quadrature."""
        means, uppers = (
            np.stack([own.means()[0] for own in self.each]),
            np.stack([own.upper(reach) for own in self.each]),
        )
        mean = self.shares @ means
        return mean + np.sqrt(self.shares @ ((uppers - means) ** 2 + (reach * (means - mean)) ** 2))

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """Each draw of all the rows comes from one member."""
        rng, result = np.random.default_rng(seed), np.empty((count, len(self.rows)))
        sources = rng.choice(len(self.shares), count, p=self.shares)
        for k, own_seed in enumerate(rng.integers(2**62, size=len(self.shares))):
            if chosen := int((sources == k).sum()):
                drawn = self.each[k].draws(chosen, noisy, int(own_seed))
                if self.spread != 1 and is_stretchable(self.each[k].query.support):
                    drawn += (self.spread - 1) * (drawn - self.each[k].means()[0])
                result[sources == k] = drawn
        return result

    def _predictives(self) -> Iterator[tuple[slice, Blend]]:
        for start in range(0, len(self.rows), CHUNK):
            chunk = slice(start, start + CHUNK)
            rows = self.rows._take(torch.arange(len(self.rows))[chunk])
            each = (
                self.each if len(rows) == len(self.rows) else [member(rows, False) for member in self.members]
            )
            yield (
                chunk,
                Blend(
                    [Member(own).stretched(self.spread) for own in each],
                    each[0].rows.values.new_tensor(self.shares),
                ),
            )
