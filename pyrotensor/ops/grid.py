"""The sum of a predictor's squares over every cell of a tensor, without visiting one.

Each term is a product with at most one table for each mode. So the product of two terms, summed over the
cells, needs only each mode's sums over its own rows: their Gram matrices (Hu, Koren and Volinsky, 2008).
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor


class Table(NamedTuple):
    """An operand, with a row for each label of the mode that has the number `mode`, or with None one row."""

    key: Hashable
    mode: int | None
    letters: str  # of a row's axes, in lower case
    shape: tuple[int, ...]


class Grid(NamedTuple):
    """The `sizes` of the modes, and each term's tables."""

    sizes: Sequence[int]
    terms: Sequence[Sequence[Table]]

    def squares(
        self, means: Mapping[Hashable, Tensor], seconds: Mapping[Hashable, Tensor], only: Hashable = None
    ) -> Tensor:
        """The sum of E[f^2], or just the part of it that `only` one table is in.

        `means` are (..., rows, d). `seconds` are the sums over the rows of E[x x'], (..., d, d).
        """
        parts = [
            (1 if left is right else 2) * self._pair(left, right, means, seconds)
            for left, right in combinations_with_replacement(self.terms, 2)
            if only is None or any(table.key == only for table in (*left, *right))
        ]
        return sum(parts[1:], parts[0])

    def _pair(
        self,
        left: Sequence[Table],
        right: Sequence[Table],
        means: Mapping[Hashable, Tensor],
        seconds: Mapping[Hashable, Tensor],
    ) -> Tensor:
        groups: dict[Hashable, list[Table]] = {}  # the tables that are summed over their rows together
        for table in (*left, *(table._replace(letters=table.letters.upper()) for table in right)):
            groups.setdefault((table.key,) if table.mode is None else table.mode, []).append(table)
        operands = []
        for first, *others in groups.values():
            if not others:
                summed = means[first.key].sum(-2, keepdim=True)
            elif others[0].key == first.key:
                summed = seconds[first.key]
            else:
                summed = means[first.key].mT @ means[others[0].key]
            shape = [size for table in (first, *others) for size in table.shape]
            operands.append(summed.reshape((*summed.shape[:-2], *shape)))
        letters = ("..." + "".join(table.letters for table in group) for group in groups.values())
        unread = math.prod(size for mode, size in enumerate(self.sizes) if mode not in groups)
        return float(unread) * torch.einsum(",".join(letters) + "->...", *operands)
