"""Einsum over millions of entries, in chunks that stay in the processor's cache.

The letter ``n`` is always the entry's axis, and comes first wherever it appears.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import opt_einsum
import torch
from torch import Tensor

CHUNK = 2**18  # numbers in a chunk's widest array
SORT_ABOVE = 2**17  # numbers in a table of sums; a smaller one stays in the cache in any order
GROUP_ABOVE = 2**17  # numbers that the entries of one row would gather, on average
WIDE = 64  # numbers in a row, from which gathering it costs more than sorting out the other operands


class Index:
    """Which of a table's `size` rows each entry reads. It remembers how to sort the entries by row."""

    def __init__(self, rows: Tensor, size: int) -> None:
        self.rows = rows
        self.size = size
        self._sorted: WeakKeyDictionary[Index, Index] = WeakKeyDictionary()

    @cached_property
    def order(self) -> "Index":
        """The entries, sorted by their row."""
        return Index(self.rows.argsort(stable=True), len(self.rows))

    @cached_property
    def groups(self) -> tuple[Tensor, ...]:
        """Each row's entries."""
        return self.order.rows.split(self.rows.bincount(minlength=self.size).tolist())

    def sort(self, other: "Index | None") -> "Index":
        """`other` with its entries in `order`. None stands for a table with one row per entry."""
        if other is None:
            return self.order
        if other not in self._sorted:
            self._sorted[other] = Index(other.rows[self.order.rows], other.size)
        return self._sorted[other]


@dataclass(frozen=True)
class Operand:
    """`table[index]` with the subscripts `axes`, gathered one chunk at a time.

    Each of `outer` holds a vector v per entry, whose v v' is added to that entry's matrix.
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
        own = Index(self.index.rows[entries], self.index.size)
        return Operand(self.table, self.axes, own, tuple(vectors[entries] for vectors in self.outer))


def per_entry(operands: Sequence[Operand], out: str, count: int) -> Tensor:
    """The contraction for each of `count` entries, of shape (count, *out)."""
    result = operands[0].table.new_empty(count, *_shape(operands, out))
    if wide := _wide(operands, count):
        for row, group in enumerate(wide.groups):
            result[group] = per_entry([op.within(wide, row) for op in operands], out, len(group))
        return result
    for entries, chunk in _chunks(operands, "n" + out, count):
        result[entries] = chunk
    return result


def per_row(operands: Sequence[Operand], out: str, count: int, index: Index | None) -> Tensor:
    """The contraction summed over each row's entries, of shape (rows, *out). No index is one row."""
    result = operands[0].table.new_zeros(index.size if index else 1, *_shape(operands, out))
    if index is None:
        for _, chunk in _chunks(operands, out, count):
            result += chunk
        return result
    if wide := _wide([*operands, Operand(result, "n" + out, index)], count):
        for row, group in enumerate(wide.groups):
            own = [op.within(wide, row) for op in operands]
            if wide is index:
                result[row] = per_row(own, out, len(group), None)[0]
            else:
                result += per_row(own, out, len(group), Index(index.rows[group], index.size))
        return result
    if result.numel() > SORT_ABOVE and not any(operand.outer for operand in operands):
        operands = [replace(op, index=index.sort(op.index)) if "n" in op.axes else op for op in operands]
        index = index.sort(index)
    for entries, chunk in _chunks(operands, "n" + out, count):
        result.index_add_(0, index.rows[entries], chunk)
    return result


def _wide(operands: Sequence[Operand], count: int) -> Index | None:
    """The index of a table with a few large rows, such as a core at each of a few times."""
    tables = [(op.table[0].numel(), op.index) for op in operands if op.index and not op.outer]
    width, index = max(tables, key=lambda table: table[0], default=(0, None))
    return index if index and width >= WIDE and count * width > GROUP_ABOVE * index.size else None


def _shape(operands: Sequence[Operand], axes: str) -> list[int]:
    sizes = {axis: size for op in operands for axis, size in zip(op.axes, op.table.shape, strict=True)}
    return [sizes[axis] for axis in axes]


def _chunks(operands: Sequence[Operand], out: str, count: int) -> Iterator[tuple[slice, Tensor]]:
    if not any("n" in operand.axes for operand in operands):
        operands = [*operands, Operand(operands[0].table.new_ones(()).expand(count), "n")]
    # Operands with the same subscripts multiply elementwise, which is all the work in CP.
    groups: dict[str, list[Operand]] = {}
    for operand in operands:
        groups.setdefault(operand.axes, []).append(operand)
    letters = "".join(sorted(set("".join(groups)) - {"n"}))
    sizes = tuple(zip(letters, _shape(operands, letters), strict=True))
    contract, step = _plan(",".join(groups) + "->" + out, sizes)
    for start in range(0, count, step):
        entries = slice(start, start + step)
        yield entries, contract(*(_multiply(group, entries) for group in groups.values()))


def _multiply(operands: Sequence[Operand], entries: slice) -> Tensor:
    product, gathered = operands[0].take(entries), operands[0].index is not None
    for operand in operands[1:]:
        product = product.mul_(operand.take(entries)) if gathered else product * operand.take(entries)
        gathered = True
    return product


@lru_cache(maxsize=1024)
def _plan(equation: str, sizes: tuple[tuple[str, int], ...]) -> tuple[Any, int]:
    """A function that contracts one chunk in a good order, and the entries that a chunk can hold."""
    size = dict(sizes, n=4096)
    inputs = equation.split("->")[0].split(",")
    shapes = [tuple(size[axis] for axis in axes) for axes in inputs]
    _, info = opt_einsum.contract_path(equation, *shapes, shapes=True)
    steps = [(step[0], step[2]) for step in info.contraction_list]
    arrays = inputs + [pair.split("->")[1] for _, pair in steps]
    width = max(math.prod(size[axis] for axis in axes if axis != "n") for axes in arrays if "n" in axes)

    def contract(*chunks: Tensor) -> Tensor:
        stack = list(chunks)
        for positions, pair in steps:
            stack.append(torch.einsum(pair, *[stack.pop(position) for position in positions]))
        return stack[0]

    return contract, max(CHUNK // width, 32)
