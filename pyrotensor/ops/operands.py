"""Tables, and which of their rows each entry reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.deferred import whole

SPARSE = 16  # rows of a table for each entry
RUN = 2**14  # sorted entries, on average, that are worth a call of their own


def broadcast_shapes(*shapes: Sequence[int]) -> torch.Size:
    """torch's own imports SymPy, which takes longer than a prediction."""
    return torch.Size(np.broadcast_shapes(*shapes))


def cell_numbers(columns: list[Tensor]) -> Tensor:
    """A number from 0 for each distinct combination. It cannot overflow, however large the shape is."""
    numbers = torch.zeros_like(columns[0])
    for column in columns:
        numbers = (numbers * (int(column.max()) + 1) + column).unique(return_inverse=True)[1]
    return numbers


def hashed(columns: list[Tensor]) -> Tensor:
    """64 bits for each combination of whole numbers, which look random."""
    bits = torch.zeros_like(columns[0])
    for column in columns:
        for _ in range(2):
            bits.add_(column).add_(1).mul_(0x2545F4914F6CDD1D)
            bits.bitwise_xor_(bits >> 31)
    return bits


@lru_cache
@torch.inference_mode(False)
def triangle(size: int, device: torch.device) -> tuple[Tensor, ...]:
    """The rows and the columns of a matrix's upper triangle."""
    return torch.triu_indices(size, size, device=device).unbind()


def columns(table: Tensor, axis: int, chosen: Tensor) -> Tensor:
    """`index_select`, which on a last axis is several times slower than this."""
    if axis < table.dim() - 1:
        return table.index_select(axis, chosen)
    return table.gather(axis, chosen.expand(*table.shape[:-1], -1))


class Index:
    """Which of a table's `size` rows each entry reads. It remembers how to sort the entries by row."""

    def __init__(self, rows: Tensor, size: int) -> None:
        self.given = rows
        self.size = size
        self._sorted: WeakKeyDictionary[Index, Index] = WeakKeyDictionary()
        self._pairs: WeakKeyDictionary[Index, tuple[Index, Index, Index]] = WeakKeyDictionary()

    @cached_property
    def rows(self) -> Tensor:
        return whole(self.given)

    @cached_property
    def array(self) -> np.ndarray:
        """For the compiled loops, which wait less for memory with fewer bytes."""
        return self.given.numpy().astype(np.int32)

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The spans of entries within which the rows are sorted, or none if those are many and short."""
        falls = self.array[1:] < self.array[:-1]
        if np.count_nonzero(falls) * RUN > len(falls):
            return []
        return list(pairwise([0, *(np.flatnonzero(falls) + 1).tolist(), len(self.array)]))

    @cached_property
    def order(self) -> "Index":
        """The entries, sorted by their row."""
        return Index(self.rows.argsort(stable=True), len(self.rows))

    @cached_property
    def counts(self) -> Tensor:
        """How many entries each row has."""
        if self.given.is_cpu:
            return self.given.bincount(minlength=self.size)
        ones = self.rows.new_ones(()).expand_as(self.rows)  # bincount would make the host wait
        return self.rows.new_zeros(self.size).index_add_(0, self.rows, ones)

    @cached_property
    def groups(self) -> tuple[Tensor, ...]:
        """Each row's entries."""
        return self.order.rows.split(self.counts.tolist())

    def pairs(self, other: "Index") -> tuple["Index", "Index", "Index"]:
        """Each entry's number among the distinct pairs of rows, and each pair's row here and in `other`."""
        if other not in self._pairs:
            codes, rows = (self.rows * other.size + other.rows).unique(return_inverse=True)
            mine, others = Index(codes // other.size, self.size), Index(codes % other.size, other.size)
            self._pairs[other] = Index(rows, len(codes)), mine, others
        return self._pairs[other]

    def sort(self, other: "Index | None") -> "Index":
        """`other` with its entries in `order`. None stands for a table with one row per entry."""
        if other is None:
            return self.order
        if other not in self._sorted:
            self._sorted[other] = Index(other.rows[self.order.rows], other.size)
        return self._sorted[other]


def distinct_rows(indexes: Sequence[Index]) -> Tensor:
    """The rows of one table that are read, in order. Counting is faster than sorting, unless few are."""
    if indexes[0].size > SPARSE * len(indexes[0].rows):
        return torch.cat([index.rows for index in indexes]).unique()
    return sum((index.counts for index in indexes[1:]), indexes[0].counts).nonzero()[:, 0]


def positions_in(rows: Tensor, index: Index) -> Tensor:
    """Where each entry's row is among the `distinct_rows`."""
    if index.size > SPARSE * len(index.rows):
        return torch.searchsorted(rows, index.rows)
    positions = torch.arange(len(rows), device=rows.device)
    return rows.new_empty(index.size).index_copy_(0, rows, positions).index_select(0, index.rows)


@dataclass(frozen=True)
class Operand:
    """`table[index]` with the subscripts `axes`, gathered one chunk at a time.

    Each of `outer` holds a vector v per entry, whose v v' is added to that entry's matrix, or to its
    upper triangle where a row has only one axis.
    """

    table: Tensor
    axes: str
    index: Index | None = None
    outer: tuple[Tensor, ...] = ()

    def take(self, entries: slice) -> Tensor:
        if not self.axes.startswith("n"):
            return self.table
        if self.index is None:
            return self.table[entries]
        chunk = self.table.index_select(0, self.index.rows[entries])
        for vectors in self.outer:
            v = vectors[entries]
            if chunk.dim() == 2:
                row, column = triangle(v.shape[1], v.device)
                chunk.addcmul_(columns(v, 1, row), columns(v, 1, column))
            else:
                chunk.view(len(v), v.shape[1], v.shape[1]).addcmul_(v[:, :, None], v[:, None, :])
        return chunk

    def within(self, index: Index, row: int) -> "Operand":
        """For the entries of one row of `index`, which all share that row of a table."""
        entries = index.groups[row]
        if "n" not in self.axes:
            return self
        if self.index is None:
            return Operand(self.table[entries], self.axes)
        if self.index is index and not self.outer:
            return Operand(self.table[row], self.axes[1:])
        within = Index(self.index.rows[entries], self.index.size)
        return Operand(self.table, self.axes, within, tuple(vectors[entries] for vectors in self.outer))
