"""Sums over entries that fill much of an array, as matrix products.

Summed over a full array, a product of tables is the product of each axis's own sums. With a number for each
cell, such as its value or whether it is observed, one matrix product removes one axis, and what is left is
small. That product is kept while its table stays, so a sweep needs only a few. So is the next, which removes
a second axis.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property, partial, reduce
from operator import mul

import torch
from torch import Tensor

from pyrotensor.ops import threads
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.deferred import Multiple, Positions
from pyrotensor.ops.einsum import contracted
from pyrotensor.ops.fibres import Fibres
from pyrotensor.ops.operands import Index, Operand

MANY = 2**16  # entries, from which matrix products save more than they cost to set up
CELLS = 3  # for each entry, at most. A cell costs about a third of what an entry does in a loop
PARTS = 8  # of a matrix product, for the threads
SLAB = 2**17  # cells that are filled at once
KEPT = 64  # products
COLUMNS = 4  # that BLAS takes at once. It is faster to pad a wider table than to leave some over

Labelled = tuple[Tensor, str]  # a tensor and its subscripts


class Dense:
    """The array with an axis for each of `indexes`. With no `positions`, the entries are all its cells."""

    def __init__(self, indexes: Sequence[Index], positions: Tensor | None) -> None:
        self.indexes, self.positions = list(indexes), positions
        self.shape = tuple(index.size for index in indexes)
        self.letters = string.ascii_uppercase[-len(indexes) :]
        self._kept: dict[Hashable, tuple[Tensor, Sequence[Tensor]]] = {}
        self._sizes: Counter[tuple[int, int]] = Counter()  # the uses of each kept tensor, by address and size

    @classmethod
    def of(cls, indexes: Sequence[Index], count: int) -> "Dense | None":
        indexes = list(dict.fromkeys(indexes))
        cells = math.prod(index.size for index in indexes)
        if count < MANY or not 1 < len(indexes) < 9 or cells > CELLS * count:
            return None
        axes = {index.given.axis: index for index in indexes if isinstance(index.given, Positions)}
        if len(axes) == len(indexes) and cells == count:
            return cls([axes[axis] for axis in sorted(axes)], None)
        positions = indexes[0].rows.clone()
        for index in indexes[1:]:
            positions.mul_(index.size).add_(index.rows)
        in_order = cells == count and bool((positions.diff() == 1).all())
        return cls(indexes, None if in_order else positions)

    def takes(self, operands: Sequence[Operand]) -> bool:
        """Whether each is a table along an axis, a number for each entry, or the same for all entries."""
        return all(
            not op.outer and (op.index in self.indexes if op.index else "n" not in op.axes or op.axes == "n")
            for op in operands
        )

    def total(self, products: Sequence[Sequence[Operand]]) -> Tensor:
        """For each entry, the sum of some contractions to one number."""
        parts = [self._sorted(operands) for operands in products]
        cells, first = dispatch.zeros(products[0][0].table, *self.shape), self.letters[0]

        def fill(rows: slice) -> None:
            for tables in (tables for each, tables in parts if not each):
                slab = [(table[rows] if axes[:1] == first else table, axes) for table, axes in tables]
                cells[rows] += self._cells(slab)

        step = max(SLAB * self.shape[0] // cells.numel(), 1)
        threads.each(fill, [slice(start, start + step) for start in range(0, self.shape[0], step)])
        result = self._entries(cells)
        for each, tables in (part for part in parts if part[0]):
            result += reduce(mul, each, self._entries(self._cells(tables).expand(self.shape)))
        return result

    def per_row(self, operands: Sequence[Operand], out: str, index: Index | None) -> Tensor:
        """As `einsum.per_row`."""
        each, tables = self._sorted(operands)
        target = "" if index is None else self.letters[self.indexes.index(index)]
        numbers, tables = [table for table, axes in tables if not axes], [pair for pair in tables if pair[1]]
        if each or self.positions is not None:
            tables, repeats = self._with_numbers(self._laid(each), tables, target), 1
        else:
            read = target + "".join(axes for _, axes in tables)
            repeats = math.prod(n for a, n in zip(self.letters, self.shape, strict=True) if a not in read)
        is_read = bool(target) and any(target in axes for _, axes in tables)
        sums = reduce(mul, [*numbers, contracted(tables, target * is_read + out)] if tables else numbers)
        return (sums if is_read else sums.expand(index.size if index else 1, *sums.shape)) * repeats

    def grams(self, operands: Sequence[Operand], letters: str) -> list[Tensor] | None:
        """A matrix for each of `letters`, whose Kronecker product is the sum over a whole array, or None.

        Each letter and its double must be in one table of matrices, with an axis of the array to itself.
        """
        tables, numbers = [op for op in operands if op.axes], [op.table for op in operands if not op.axes]
        by_axes = {op.axes: op for op in tables if op.index in self.indexes and not op.outer}
        wanted = ["n" + letter + letter.upper() for letter in letters]
        if set(wanted) != set(by_axes) or not len(wanted) == len(tables) == len({op.index for op in tables}):
            return None
        first, *rest = (by_axes[axes].table.sum(0) for axes in wanted)
        repeats = math.prod(self.shape) // math.prod(len(op.table) for op in tables)
        return [reduce(mul, numbers, first * repeats), *rest]

    def squares(self, numbers: Tensor) -> Tensor:
        """Their sum over the entries."""
        return self._recalled("squares", [numbers], lambda: numbers @ numbers)

    @cached_property
    def _counts(self) -> Tensor:
        assert self.positions is not None
        return self.positions.bincount(minlength=math.prod(self.shape)).double().view(self.shape)

    @cached_property
    def _fibres(self) -> Callable[[int], Fibres] | None:
        """Those of the `_counts` along an axis, if they are all 0 or 1."""
        if not dispatch.known_true(self._counts <= 1):
            return None
        return cache(partial(Fibres, self._counts.bool()))

    def _product(self, array: Tensor, table: Tensor, axis: int) -> Tensor:
        is_counts = self.positions is not None and array is self._counts
        if is_counts and dispatch.is_plain(table) and self._fibres:
            return self._fibres(axis).times(table)
        return _times(array, table, axis)

    def _cells(self, tables: Sequence[Labelled]) -> Tensor:
        """Their contraction for each cell, with a length of 1 along any axis that none of them reads."""
        present = "".join(axes for _, axes in tables)
        cells = contracted(tables, "".join(letter for letter in self.letters if letter in present))
        return cells[tuple(slice(None) if letter in present else None for letter in self.letters)]

    def _entries(self, cells: Tensor) -> Tensor:
        flat = cells.reshape(-1)
        return flat if self.positions is None else flat.index_select(0, self.positions)

    def _sorted(self, operands: Sequence[Operand]) -> tuple[list[Tensor], list[Labelled]]:
        """The numbers for each entry, and all else by the array's letters."""
        each, tables = [], []
        for op in operands:
            if op.index is not None:
                tables.append((op.table, self.letters[self.indexes.index(op.index)] + op.axes[1:]))
            elif op.axes != "n":
                tables.append((op.table, op.axes))
            elif isinstance(op.table, Multiple):
                each.append(op.table.values_)
                tables.append((op.table.factor, ""))
            else:
                each.append(op.table)
        return each, tables or [(each[0].new_ones(()), "")]

    def _laid(self, each: Sequence[Tensor]) -> Tensor:
        """The product of the entries' numbers, summed in each cell."""

        def lay() -> Tensor:
            product = reduce(mul, each)
            if self.positions is not None:
                product = self.positions.bincount(product, math.prod(self.shape))
            return product.reshape(self.shape)

        return self._recalled("laid", each, lay) if each else self._counts

    def _with_numbers(self, array: Tensor, tables: list[Labelled], target: str) -> list[Labelled]:
        """`tables` and the `array`, which has lost the axes that no table reads, or else one or two."""
        along = {a: [table for table in tables if table[1][:1] == a] for a in self.letters if a != target}
        if unread := [self.letters.index(a) for a, labelled in along.items() if not labelled]:
            summed = self._recalled(unread[-1], [array], lambda: array.sum(unread[-1]))
            if rest := tuple(unread[:-1]):
                summed = self._recalled(rest, [summed], partial(summed.sum, rest))
            return [*tables, (summed, "".join(a for k, a in enumerate(self.letters) if k not in unread))]

        def saving(letter: str) -> tuple[bool, bool, int, int]:
            """A sweep has just been at the axis before the target, and comes back to that one last."""
            axis, read = self.letters.index(letter), [table for table, _ in along[letter]]
            is_kept = _key(axis, [array, *read]) in self._kept
            turn = (axis - max(self.letters.find(target), 0)) % len(self.shape)
            return is_kept, len(read) == 1, min(self.shape[axis], 32), turn

        letter = max(along, key=saving)
        axis, chosen = self.letters.index(letter), along.pop(letter)
        kept = _letters(chosen, letter)
        given = [array, *(table for table, _ in chosen)]
        product = self._recalled(
            axis, given, lambda: self._product(array, contracted(chosen, letter + kept), axis)
        )
        left = product, kept + self.letters.replace(letter, "")
        tables = [labelled for labelled in tables if labelled[1][:1] != letter]
        shrinking = [a for a, labelled in along.items() if _shrinks(kept, labelled)]
        if not shrinking or len(along) < (1 if target else 2):
            return [*tables, left]
        letter = min(shrinking, key=lambda letter: len(along[letter]))
        others = (labelled for labelled in tables if labelled[1][:1] != letter)
        return [*others, self._further(left, along[letter], letter)]

    def _further(self, product: Labelled, chosen: list[Labelled], letter: str) -> Labelled:
        """A `product` without one more axis. A term's sums by row serve a bias, the offset and the noise."""
        own, out = _letters(chosen, letter), _letters([product, *chosen], letter)
        equation = ",".join(axes for _, axes in (product, *chosen))
        pattern = tuple(map(equation.index, equation))  # the same, whatever the letters are called

        def work() -> Tensor:
            table = contracted(chosen, letter + own)
            return torch.einsum(f"{letter}{own},{product[1]}->{out}", table, product[0])

        return self._recalled(pattern, [table for table, _ in (product, *chosen)], work), out

    def _recalled(self, kind: Hashable, given: Sequence[Tensor], work: Callable[[], Tensor]) -> Tensor:
        """The latest results are kept, with what they came from, so that its memory is not used again."""
        key = _key(kind, given)
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)
            return self._kept[key][0]
        self._kept[key] = work(), given
        self._sizes.update(_places(*self._kept[key]))
        room = math.prod(self.shape) * (1 if self.positions is None else 5)
        while len(self._kept) > 1 and (len(self._kept) > KEPT or self._held() > room):
            self._sizes -= Counter(_places(*self._kept.pop(next(iter(self._kept)))))
        return self._kept[key][0]

    def _held(self) -> int:
        """The numbers that are kept, beside one array's worth, which is the data's."""
        return sum(dict(self._sizes.keys()).values()) - math.prod(self.shape)


def _places(result: Tensor, given: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor.numel()) for tensor in (result, *given)]


def _letters(tables: Sequence[Labelled], without: str) -> str:
    return "".join(dict.fromkeys(a for _, axes in tables for a in axes if a != without))


def _shrinks(kept: str, tables: Sequence[Labelled]) -> bool:
    """Whether a product with the letters `kept` is no larger after it meets one axis's `tables`."""
    sizes = {a: n for table, axes in tables for a, n in zip(axes[1:], table.shape[1:], strict=True)}
    return math.prod(n for a, n in sizes.items() if a not in kept) <= len(tables[0][0])


def _key(kind: Hashable, given: Sequence[Tensor]) -> Hashable:
    return kind, *((tensor.data_ptr(), tensor.shape, tensor.stride(), tensor._version) for tensor in given)


def _times(array: Tensor, table: Tensor, axis: int) -> Tensor:
    """Contracted along the array's `axis` and the table's first. The table's other axes go in front."""
    before, after = math.prod(array.shape[:axis]), math.prod(array.shape[axis + 1 :])
    left, cells = table.reshape(len(table), -1).T, array.view(before, -1, after)
    if (width := len(left)) > COLUMNS:
        left = torch.nn.functional.pad(left, (0, 0, 0, -width % COLUMNS))
    if before > 1 and after > 1:
        result = array.new_empty(before, len(left), after)
        parts = list(zip(cells.chunk(PARTS), result.chunk(PARTS), strict=True))
        threads.each(lambda part: torch.bmm(left.expand(len(part[0]), -1, -1), part[0], out=part[1]), parts)
        result = result.transpose(0, 1)
    else:
        right = cells[0] if before == 1 else cells[..., 0].T
        result = array.new_empty(len(left), before * after)
        parts = list(zip(right.chunk(PARTS, 1), result.chunk(PARTS, 1), strict=True))
        threads.each(lambda part: torch.mm(left, part[0], out=part[1]), parts)
    return result[:width].view(*table.shape[1:], *array.shape[:axis], *array.shape[axis + 1 :])
