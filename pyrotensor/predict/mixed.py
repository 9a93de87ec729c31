"""What several fits say together about some rows: the mixture of their predictive distributions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.predict.combined import Blend, is_stretchable, stretched
from pyrotensor.predict.predictions import Predictions

Member = Callable[[Observations, bool], Predictions]  # of some rows, and whether to warn of unknown labels


class MixedPredictions(Predictions):
    """Each of the `members` has its share, and is stretched by `spread`."""

    def __init__(
        self, members: Sequence[Member], shares: list[float], spread: float, rows: Observations, warn: bool
    ) -> None:
        self.members, self.shares, self.spread, self.rows = members, np.array(shares), spread, rows
        self.first = members[0](rows, warn)
        self.fitted = self.first.fitted

    @cached_property
    def each(self) -> list[Predictions]:
        return [self.first, *(member(self.rows, False) for member in self.members[1:])]

    @property
    def is_yes_no(self) -> bool:
        return all(member.is_yes_no for member in self.each)

    @property
    def at_once(self) -> int:
        return min(member.at_once for member in self.each)

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Blend]]:
        for parts in zip(*(member.chunks(size or self.at_once) for member in self.each), strict=True):
            members = [stretched(predictive, self.spread) for _, predictive in parts]
            yield parts[0][0], Blend(members, members[0].mean.new_tensor(self.shares))

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        means, stds = np.stack([member.means() for member in self.each], 1)
        stds *= np.array([self.spread if is_stretchable(each.support) else 1 for each in self.each])[:, None]
        mean = self.shares @ means
        return mean, np.sqrt(self.shares @ (stds**2 + (means - mean) ** 2))

    def values(self) -> Tensor:
        """As the first member that allows them all reads them."""
        for member in self.each:
            with suppress(DataError):
                return member.values()
        return self.first.values()

    def probabilities(self) -> pd.DataFrame:
        tables = [share * each.probabilities() for share, each in zip(self.shares, self.each, strict=True)]
        if not all(table.columns.equals(tables[0].columns) for table in tables):
            raise DataError("the members have different levels, so their probabilities cannot be mixed")
        return tables[0] + sum(table.to_numpy() for table in tables[1:])

    def by_chain(self) -> np.ndarray:
        raise UnsupportedError("each member has its own chains, if any: use one of posterior.members")

    def upper(self, reach: float) -> np.ndarray:
        """The members' own, with the distance between their means added in quadrature."""
        means = np.stack([member.means()[0] for member in self.each])
        uppers = np.stack([member.upper(reach) for member in self.each])
        mean = self.shares @ means
        return mean + np.sqrt(self.shares @ ((uppers - means) ** 2 + (reach * (means - mean)) ** 2))

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """Each draw of all the rows comes from one member."""
        rng, result = np.random.default_rng(seed), np.empty((count, len(self.rows)))
        sources = rng.choice(len(self.shares), count, p=self.shares)
        for k, member_seed in enumerate(rng.integers(2**62, size=len(self.shares))):
            if chosen := int((sources == k).sum()):
                drawn = self.each[k].draws(chosen, noisy, int(member_seed))
                if self.spread != 1 and is_stretchable(self.each[k].support):
                    drawn += (self.spread - 1) * (drawn - self.each[k].means()[0])
                result[sources == k] = drawn
        return result
