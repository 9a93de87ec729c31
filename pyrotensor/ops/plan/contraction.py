"""Sums over the entries of one of a plan's products, whose tables hold first moments or second ones.

The square of a product of independent rows is the same kind of product, of their second moments.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pyrotensor.ops import compiled
from pyrotensor.ops.plan.layout import Group, Operand, Product, Sum


def padded(d: int) -> int:
    return -(-d // 4) * 4


class Contraction:
    """An elementwise product of `operands`, which lie in `values`. The same call reuses its result."""

    def __init__(self, values: np.ndarray, predictor: Sum, operands: Sequence[Operand]) -> None:
        self.values, self.operands, self.count = values, operands, len(predictor)
        self.groups = [Group(predictor, Product(operands), each) for each in operands]
        self.sums = [np.zeros(each.table[1:]) for each in operands]

    def by_row(self, k: int, weights: np.ndarray, follows: bool = False) -> np.ndarray:
        """For each row of operand k, the weighted sum of its entries' slopes in it.

        A call `follows` the last one if the weights are the same, and only that one's operand has changed.
        """
        group = self.groups[k]
        compiled.belief_loops.row_sums(self.values, group.reads, group.bounds, weights, self.sums[k])
        return self.sums[k]

    def by_entry(self, out: np.ndarray) -> None:
        compiled.belief_loops.entry_sums(self.values, self._reads, self.operands[0].table.d, out)

    @cached_property
    def _reads(self) -> np.ndarray:
        return np.stack(
            [np.arange(self.count, dtype=np.int32), *(x.starts(self.count) for x in self.operands)], 1
        )


class CoreContraction(Contraction):
    """A `core` times their outer product. Entries are summed by row first, and only the sums meet the core.

    The core's `places` in `values` have an axis for each operand. The padding's are -1, where there is a 0.
    """

    def __init__(
        self,
        values: np.ndarray,
        predictor: Sum,
        operands: Sequence[Operand],
        core: Operand,
        places: np.ndarray,
    ) -> None:
        super().__init__(values, predictor, operands)
        self.core = core.table
        self.unfolded = [np.moveaxis(places, k, -1).reshape(-1, size) for k, size in enumerate(places.shape)]
        self.arguments = [
            (values, group.reads, group.bounds, np.delete(places.shape, k), np.zeros(len(self.unfolded[k])))
            for k, group in enumerate(self.groups)
        ]
        self.in_core = [np.maximum(each - self.core.start, -1) for each in self.unfolded]
        self.through = int(np.argmin([each.table.rows for each in operands]))
        self.last: tuple[int, np.ndarray] | None = None  # an operand, and its rows' sums

    def by_row(self, k: int, weights: np.ndarray, follows: bool = False) -> np.ndarray:
        """The core comes after the operands. The sums of any of those serve it too."""
        if k < len(self.operands):
            self.last = k, self._outer_sums(k, weights)
            return self.last[1] @ self.values[self.unfolded[k]]
        k, outer = (
            self.last if follows and self.last else (self.through, self._outer_sums(self.through, weights))
        )
        self.last, sums = None, np.zeros((1, self.core.d + 1))
        sums[0, self.in_core[k]] = outer.T @ self.operands[k].table.within(self.values)
        return sums[:, :-1]

    def by_entry(self, out: np.ndarray) -> None:
        k = self.through
        table = self.operands[k].table.within(self.values) @ self.values[self.unfolded[k]].T
        compiled.belief_loops.outer_dots(*self.arguments[k], table, out)

    def _outer_sums(self, k: int, weights: np.ndarray) -> np.ndarray:
        sums = np.zeros((self.operands[k].table.rows, len(self.unfolded[k])))
        compiled.belief_loops.outer_sums(*self.arguments[k], weights, sums)
        return sums


def core_places(start: int, sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Those of a core's means, and of its second moments, which follow them."""
    count, modes = int(np.prod(sizes)), len(sizes)
    numbers, padding = np.arange(count).reshape(sizes), [(0, padded(d) - d) for d in sizes]
    pairs = np.add.outer((1 + numbers) * padded(count), numbers)
    pairs = np.pad(start + pairs, [(0, 0)] * modes + padding, constant_values=-1)
    pairs = pairs.transpose(np.arange(2 * modes).reshape(2, modes).T.ravel())
    return np.pad(start + numbers, padding, constant_values=-1), pairs.reshape([d * padded(d) for d in sizes])
