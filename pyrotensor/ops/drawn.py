"""A sum of contractions under each of a sampler's draws, which lie along the last axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, threads
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index

MANY = 2**16  # values of a predictor, from which the compiled loop is worth loading
MOST_TABLES = 6  # in that loop's product
GATHERED = 2**19  # numbers of a table's rows that torch holds at once


def draws_last(draws: Tensor) -> Tensor:
    """The same (draws, ...), with each number's draws side by side in memory."""
    return draws.movedim(0, -1).contiguous().movedim(-1, 0)


@dataclass(frozen=True, eq=False)
class DrawnPredictor:
    """f = `offset` + the sum of `terms`, under so many draws. Each of `tables` is (rows, d, draws or 1).

    An entry reads its row in `indexes`, or the only row of a table that has no index. A table may go on in
    some `later` rows, which saves copying it.
    """

    terms: Sequence[Term]
    offset: Tensor
    tables: Mapping[str, Tensor]
    indexes: Mapping[str, Tensor]
    count: int
    later: Mapping[str, Tensor]

    @classmethod
    def of(
        cls,
        terms: Sequence[Term],
        offset: Tensor,
        latents: Mapping[str, Index | None],
        data: Mapping[str, Block],
        draws: Mapping[str, Tensor],
        new: Mapping[str, Tensor],
    ) -> "DrawnPredictor":
        """`latents` have their indexes. Each of `draws`, and of some of their `new` rows, is (draws, ...)."""
        count, tables, later = len(next(iter(draws.values()))), {}, dict[str, Tensor]()
        indexes = {name: index.rows for name, index in latents.items() if index}
        for name, index in latents.items():
            parts = [each[name].movedim(0, -1).contiguous() for each in (draws, new) if name in each]
            if index is None:
                tables[name] = torch.cat(parts).view(1, -1, count)
                continue
            width = sum(map(Tensor.numel, parts)) // (count * index.size)
            tables[name], *rest = (part.view(-1, width, count) for part in parts)
            later |= dict(zip([name], rest, strict=False))
        for name, block in data.items():
            tables[name] = block.mean[: 1 if block.is_shared else None, :, None]
            if not block.is_shared:
                in_order = torch.arange(len(offset), device=offset.device)
                indexes[name] = block.index.rows if block.index else in_order
        return cls(terms, offset, tables, indexes, count, later)

    def take(self, entries: slice | Tensor) -> "DrawnPredictor":
        indexes = {name: index[entries] for name, index in self.indexes.items()}
        return replace(self, offset=self.offset[entries], indexes=indexes)

    def values(self) -> Tensor:
        """(entries, draws), in float64."""
        if not self.later or len(self.offset) * self.count < MANY:
            return self._sum()
        last = {name: len(self.tables[name]) - 1 for name in self.later}
        is_later = torch.stack([self.indexes[name] > row for name, row in last.items()]).any(0)
        known = {name: self.indexes[name].clamp(max=row) for name, row in last.items()}
        total = replace(self, indexes={**self.indexes, **known}, later={})._sum()
        total[is_later] = self.take(is_later)._sum()
        return total

    def _sum(self) -> Tensor:
        shared = [term for term in self.terms if self.indexes.keys().isdisjoint(term.axes)]
        total = self.offset[:, None] + sum(
            map(self._contracted, shared), self.offset.new_zeros(1, self.count)
        )
        for term in (term for term in self.terms if term not in shared):
            if not self._add_compiled(term, total):
                widest = max(self.tables[name].shape[1] for name in term.axes)
                size = max(GATHERED // (widest * self.count), 1)
                for part in (slice(start, start + size) for start in range(0, len(total), size)):
                    total[part] += (self.take(part) if size < len(total) else self)._contracted(term)
        return total

    def slopes(self, name: str) -> Tensor:
        """df/dx for each entry's row x of a table, (entries, d, draws)."""
        shape = len(self.offset), *self.tables[name].shape[1:]
        each = (self._contracted(term, name) for term in self.terms if name in term.axes)
        return sum(
            (part.reshape(len(part), -1, part.shape[-1]) for part in each), self.offset.new_zeros(shape)
        )

    def rows(self, name: str) -> Tensor:
        table = self.tables[name]
        if (index := self.indexes.get(name)) is None:
            return table
        if name not in self.later:
            is_whole = len(index) == len(table) and torch.equal(index, torch.arange(len(table)).to(index))
            return table if is_whole else table.index_select(0, index)
        is_later = index >= len(table)
        rows = table.index_select(0, index.clamp(max=len(table) - 1)).double()
        rows[is_later] = self.later[name][index[is_later] - len(table)]
        return rows

    def _contracted(self, term: Term, without: str | None = None) -> Tensor:
        """(entries or 1, the axes of a table that it is `without`, draws or 1)."""
        rows = {name: self.rows(name).double() for name in term.axes if name != without}
        if _is_product(term):
            product = reduce(torch.mul, rows.values()) if rows else self.offset.new_ones(1, 1, 1)
            return product if without else product.sum(1)
        kept = term.letters(without) if without else ""
        operands = [part.reshape(len(part), *term.shape(name), -1) for name, part in rows.items()]
        ones = self.offset.new_ones(1, *(term.sizes[letter] for letter in kept))
        axes = [f"n{term.letters(name)}S" for name in rows] + [f"n{kept}"] * bool(without)
        return torch.einsum(f"{','.join(axes)}->n{kept}S", *operands, *[ones] * bool(without))

    def _changes(self, name: str) -> int:
        """How often the first few entries move to another row of a table."""
        return int(self.indexes[name][:64].diff().count_nonzero()) if name in self.indexes else -1

    def _add_compiled(self, term: Term, total: Tensor) -> bool:
        if total.numel() < MANY or not total.is_cpu or not _is_product(term) or len(term.axes) > MOST_TABLES:
            return False
        if not self.later.keys().isdisjoint(term.axes):
            return False
        names = sorted(term.axes, key=lambda name: self._changes(name) if len(term.axes) > 1 else 0)
        tables = [self.tables[name] for name in names]
        if not all(
            t.dtype == torch.float32 and t.is_contiguous() and t.shape[2] == self.count for t in tables
        ):
            return False
        first = torch.zeros(len(total), dtype=torch.int64, device="cpu")
        rows = torch.stack([self.indexes.get(name, first) for name in names], 1).numpy()
        arrays = tuple(t.numpy() for t in (tables * MOST_TABLES)[:MOST_TABLES])  # one compilation serves all
        loop, out, shape = compiled.prediction_loops.add_products, total.numpy(), tables[0].shape[1:]
        parts = [slice(*span) for span in threads.spans(len(out), out.size * shape[0])]
        threads.each(lambda part: loop(out[part], arrays, rows[part], np.empty(shape)), parts)
        return True


def _is_product(term: Term) -> bool:
    """Whether all its tables have the same axes, as a CP's have."""
    return len({term.letters(name) for name in term.axes}) == 1
