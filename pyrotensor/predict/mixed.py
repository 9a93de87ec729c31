"""What several fits say together about some rows: the mixture of their predictive distributions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.ops.coupling import coupled
from pyrotensor.predict.answers import Mixing
from pyrotensor.predict.combined import Blend, Stretched, is_widenable, widened
from pyrotensor.predict.predictions import Predictions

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

    def _blends(self, size: int | None = None) -> Iterator[tuple[slice, Blend]]:
        for parts in zip(*(member.chunks(size or self.at_once) for member in self.each), strict=True):
            members, chunk = [widened(predictive, self.spread) for _, predictive in parts], parts[0][0]
            shares = self.shares[:, chunk] if self.shares.shape[1] > 1 else self.shares
            yield chunk, Blend(members, members[0].mean.new_tensor(shares))

    def _stretched(self, blend: Blend, chunk: slice, floor: float = -np.inf) -> Stretched:
        spreads = np.broadcast_to(self.mixing.spreads, len(self.rows))[chunk].copy()
        return Stretched(blend, blend.mean.new_tensor(spreads), floor)
