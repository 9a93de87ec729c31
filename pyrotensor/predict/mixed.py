"""What several fits say together about some rows: the mixture of their predictive distributions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from itertools import compress

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.statements import Prefixed
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.ops.coupling import coupled
from pyrotensor.predict.answers import Mixing
from pyrotensor.predict.combined import Blend, Stretched, is_widenable, widened
from pyrotensor.predict.predictions import Predictions
from pyrotensor.priors.base import part_prefix

Member = Callable[[Observations, bool], Predictions]  # of some rows, and whether to warn of unknown labels


class MixedPredictions(Predictions):
    """Each of the `members` is widened by `spread`, and `mixing` says how they are mixed at each row."""

    def __init__(
        self, members: Sequence[Member], mixing: Mixing, spread: float, rows: Observations, warn: bool
    ) -> None:
        used = mixing.shares.max(1) > 0
        self.members, self.shares = list(compress(members, used)), mixing.shares[used]
        self.mixing, self.spread, self.rows, self.floor = mixing, spread, rows, mixing.floor
        self.first = self.members[0](rows, warn)
        self.fitted, self.is_stretched = self.first.fitted, bool((mixing.spreads != 1).any())

    @cached_property
    def each(self) -> list[Predictions]:
        return [self.first, *(member(self.rows, False) for member in self.members[1:])]

    @property
    def is_yes_no(self) -> bool:
        return all(member.is_yes_no for member in self.each)

    @property
    def at_once(self) -> int:
        return min(member.at_once for member in self.each)

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        for chunk, blend in self._blends(size):
            is_plain = not self.is_stretched and self.floor == -np.inf
            yield chunk, blend if is_plain else self._stretched(blend, chunk, self.floor)

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        if self.is_stretched and any(each.support is not constraints.real for each in self.each):
            return super().means()  # only their predictives tell which rows are too coarse for a stretch
        means, stds = np.stack([member.means() for member in self.each], 1)
        stds *= np.array([self.spread if is_widenable(each.support) else 1 for each in self.each])[:, None]
        mean = (self.shares * means).sum(0)
        std = np.sqrt((self.shares * (stds**2 + (means - mean) ** 2)).sum(0))
        return mean.clip(min=self.floor), self.mixing.spreads * std

    def values(self) -> Tensor:
        """As the first member that allows them all reads them."""
        for member in self.each:
            with suppress(DataError):
                return member.values()
        return self.first.values()

    def probabilities(self) -> pd.DataFrame:
        tables = [each.probabilities() for each in self.each]
        if not all(table.columns.equals(tables[0].columns) for table in tables):
            raise DataError("the members have different levels, so their probabilities cannot be mixed")
        return 0 * tables[0] + (self.shares[..., None] * np.stack(tables)).sum(0)

    def by_chain(self) -> np.ndarray:
        raise UnsupportedError("each member has its own chains, if any: use one of posterior.members")

    def upper(self, reach: float) -> np.ndarray:
        """The members' own, with the distance between their means added in quadrature."""
        means = np.stack([member.means()[0] for member in self.each])
        uppers = np.stack([member.upper(reach) for member in self.each])
        mean = (self.shares * means).sum(0)
        squares = (self.shares * ((uppers - means) ** 2 + (reach * (means - mean)) ** 2)).sum(0)
        return mean.clip(min=self.floor) + np.sqrt(squares)

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        return self.joint(count, noisy, seed).clip(min=self.floor)

    def joint(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """Each draw of the rows of one kind comes from one member."""
        rng, result = np.random.default_rng(seed), np.empty((count, len(self.rows)))
        sources = (rng.random((count, 1, 1)) > self.shares.cumsum(0)[:-1]).sum(1)
        for k, member_seed in enumerate(rng.integers(2**62, size=len(self.shares))):
            if (chosen := (sources == k).any(1)).any():
                drawn = self.each[k].joint(int(chosen.sum()), noisy, int(member_seed))
                if self.spread != 1 and is_widenable(self.each[k].support):
                    drawn += (self.spread - 1) * (drawn - self.each[k].means()[0])
                result[chosen] = np.where(sources[chosen] == k, drawn, result[chosen])
        if self.mixing.keys is not None:
            result = coupled(result, np.sqrt(self.mixing.shared)[:, None], self.mixing.keys, rng)
        for chunk, blend in self._blends() if self.is_stretched else ():
            result[:, chunk] = (
                self._stretched(blend, chunk).moved(blend.mean.new_tensor(result[:, chunk]), noisy).cpu()
            )
        return result

    def model(self, is_observed: bool) -> Tensor:
        """Each member draws its `y`, and the site `member` picks one. No value can be observed of that."""
        if is_observed:
            raise UnsupportedError(
                "an ensemble's program only predicts: run it under Predictive or on rows with no values, or "
                "take the program of one of posterior.members"
            )
        each = []
        for k, (member, centre) in enumerate(zip(self.each, self._centres, strict=True)):
            with Prefixed(part_prefix(str(k))):
                drawn = member.model(is_observed=False).double()
            each.append(drawn if centre is None else drawn + (self.spread - 1) * (drawn - centre))
        shares = each[0].new_tensor(self.shares)
        picked = (self._sample_member()[..., None] > shares.cumsum(0)[:-1].T).sum(-1)
        values = reduce(torch.add, (torch.where(picked == k, drawn, 0.0) for k, drawn in enumerate(each)))
        if self.is_stretched:
            flat = values.reshape(-1, len(self.rows))
            values = torch.cat([own.moved(flat[:, rows], True) for rows, own in self._stretches], 1).view_as(
                values
            )
        with pyro.plate("data", len(self.rows)):
            return pyro.deterministic("y", values.clamp(min=self.floor), event_dim=0)

    def guide(self) -> None:
        for k, member in enumerate(self.each):
            with Prefixed(part_prefix(str(k))):
                member.guide()
        self._sample_member()

    def _sample_member(self) -> Tensor:
        """A number that falls into one member's part of each row's shares."""
        return pyro.sample("member", dist.Uniform(torch.zeros((), device=self.fitted.device), 1.0))

    @cached_property
    def _centres(self) -> list[Tensor | None]:
        """The means about which the members are widened, if they are."""
        return [
            torch.tensor(member.means()[0], device=self.fitted.device)
            if self.spread != 1 and is_widenable(member.support)
            else None
            for member in self.each
        ]

    @cached_property
    def _stretches(self) -> list[tuple[slice, Stretched]]:
        return [(chunk, self._stretched(blend, chunk)) for chunk, blend in self._blends()]

    def _blends(self, size: int | None = None) -> Iterator[tuple[slice, Blend]]:
        for parts in zip(*(member.chunks(size or self.at_once) for member in self.each), strict=True):
            members, chunk = [widened(predictive, self.spread) for _, predictive in parts], parts[0][0]
            shares = self.shares[:, chunk] if self.shares.shape[1] > 1 else self.shares
            yield chunk, Blend(members, members[0].mean.new_tensor(shares))

    def _stretched(self, blend: Blend, chunk: slice, floor: float = -np.inf) -> Stretched:
        spreads = np.broadcast_to(self.mixing.spreads, len(self.rows))[chunk].copy()
        return Stretched(blend, blend.mean.new_tensor(spreads), floor)
