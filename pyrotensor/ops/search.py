"""A search for the rows whose products fit some cells, among the many local optima that few cells leave.

Least squares falls into the nearest optimum, and bends it to the cells. A Gibbs sampler that learns its noise
stays hot until it meets the real structure, and only then cools. On cells that show none, it never does.
So many short chains race, the cooler half goes on for twice as long, and the winner's components are each
drawn afresh. Longer races follow until two winners agree on cells that neither has seen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyrotensor import settings


class Found(NamedTuple):
    """All the tables' rows, one table after another, with an offset in the last column."""

    noise: float
    rows: np.ndarray


class Search:
    """`cells` is (tables, cells). The `values` have a mean square of 1, and the `weights` a mean of 1."""

    def __init__(
        self,
        cells: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray,
        sizes: Sequence[int],
        offsets: Sequence[np.ndarray | None],
        rank: int,
        seed: int,
    ) -> None:
        self.rng, order, self.ends = np.random.default_rng(seed), len(sizes), np.cumsum(sizes)
        self.cells = cells + (self.ends - sizes)[:, None]
        self.unseen = self.rng.permuted(self.cells, axis=1)
        self.std, self.rank = rank ** (-0.5 / order), rank
        self.offsets = np.concatenate(
            [np.zeros(n) if b is None else b for n, b in zip(sizes, offsets, strict=True)]
        )
        biased = np.array([each is not None for each in offsets])
        listed = self.cells.ravel().argsort(kind="stable")
        others = np.concatenate([np.delete(self.cells, k, 0).T for k in range(order)])[listed]
        bounds = np.append(0, np.bincount(self.cells.ravel(), minlength=self.ends[-1]).cumsum())
        by_row = (np.tile(each, order)[listed] for each in (values, np.sqrt(weights)))
        self.arguments = others, *by_row, bounds, self.ends, biased, self.std**2
        self.cost, self.spent = (
            (cells.size + 2 * (rank + 1) * self.ends[-1]) * (rank + order),
            0,
        )  # numbers read, roughly

    def best(self) -> tuple[Found, bool]:
        """And whether another search agreed with it."""
        sweeps = settings.WARM_SWEEPS
        best = self._race(sweeps)
        while self.spent < settings.SEARCH_BUDGET:
            best, other = sorted([self._advanced(best, sweeps), self._race(sweeps)], key=_noise)
            if self._agree(best, other):
                return best, True
            sweeps = math.ceil(1.5 * sweeps)
        return best, False

    def _race(self, sweeps: int) -> Found:
        chains = [Found(0.5, self._fresh(lifted=k % 2 == 1)) for k in range(settings.STARTS)]
        while len(chains) > 1:
            chains = sorted((self._advanced(chain, sweeps) for chain in chains), key=_noise)
            chains, sweeps = chains[: len(chains) // 2], 2 * sweeps
        best = self._advanced(chains[0], sweeps)
        for column in self._by_size(best)[:-1]:
            if self.spent > settings.SEARCH_BUDGET:
                break
            rows = best.rows.copy()
            rows[:, column] = self._fresh()[:, column]
            best = min(best, self._advanced(Found(0.5, rows), sweeps // 2), key=_noise)
        return best

    def _fresh(self, lifted: bool = False) -> np.ndarray:
        """Rows around 0 leave the main effects to the offsets, and `lifted` ones take them."""
        rows = self.rng.normal(0, self.std, (self.ends[-1], self.rank))
        if lifted:
            rows = abs(rows)
            rows[: self.ends[0]] *= self.rng.choice([-1, 1])
        return np.c_[rows, self.offsets * (not lifted or self.rng.random() < 0.5)]

    def _advanced(self, chain: Found, sweeps: int) -> Found:
        from pyrotensor.ops.compiled.search_loop import wander  # here, because numba takes a second to load

        self.spent += sweeps * self.cost
        seed = int(self.rng.integers(2**31))
        return Found(wander(chain.rows, chain.noise, sweeps, seed, *self.arguments), chain.rows)

    def _by_size(self, found: Found) -> np.ndarray:
        return (found.rows[self.cells, :-1].prod(0) ** 2).sum(0).argsort()

    def _agree(self, best: Found, other: Found) -> bool:
        """Whether they differ by less than the noise, and than what they explain."""
        first, second = (
            each.rows[self.unseen, :-1].prod(0).sum(1) + each.rows[self.unseen, -1].sum(0)
            for each in (best, other)
        )
        return bool(np.mean((first - second) ** 2) < min(2 * best.noise, np.mean(first**2)))


def _noise(found: Found) -> float:
    return found.noise
