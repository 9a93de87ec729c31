"""Rewriting the observed sites of a plain Pyro model as if their author had used `pt.contract`."""

import string
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.rebuilding import rebatched, with_tensors
from pyrotensor.engine.tracing.effects import EFFECTS
from pyrotensor.engine.tracing.entries import Entries, is_combination, is_real
from pyrotensor.engine.tracing.products import Product, Products, Read, is_identity
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import (
    Node,
    ancestors,
    node_of,
    placeholder_of,
    replay,
    sites_of,
    unbroadcast,
)
from pyrotensor.errors import unsupported

MOST_PICKED = 2**24  # numbers in the table of zeros and ones by which entries pick from within a block


def lower(reader: ModelReader) -> None:
    """Give each observed site one axis of entries, and predictors that are sums of contractions."""
    for name, site in reader.observed.items():
        if not sites_of(site.value) and site.parents <= reader.latent.keys():
            lowering = _Lowering(Entries.of(site), reader)
            if lowering.is_needed():
                reader.observed[name] = lowering.site()


class _Lowering:
    def __init__(self, entries: Entries, reader: ModelReader) -> None:
        self.entries, self.reader, self.latent = entries, reader, reader.latent
        self.like, self.count = entries.site.like, entries.shape.numel()
        self.products = Products(self.like.device)
        self.beside = ancestors(entries.nodes, lambda node: node.op in EFFECTS)

    def is_needed(self) -> bool:
        """A site whose author wrote the contractions may have parameters beside them."""
        plain = sites_of([node for node in self.beside if node.op == "sample"])
        is_written = any(node.op in EFFECTS for node in self.beside) and self._are_short(plain)
        return bool(self.beside) and not self.entries.fn.event_shape and not is_written

    def site(self) -> Site:
        entries = self.entries
        found = entries.predictors(self.products, self.latent, _is_operand)
        found[1:] = [node for node in found[1:] if self._is_no_parameter(node)]
        self._refuse_others(found)
        sums = {node: self._sum(node) for node in found}
        tensors = [
            sums[node] if (node := node_of(x)) in sums else self._flat(self._through(x, sums))
            for x in entries.tensors
        ]
        fn = rebatched(with_tensors(entries.fn, tensors), lambda x: x, (self.count,))
        y = entries.site.value.expand(entries.shape).reshape(-1)
        return replace(entries.site, fn=fn, value=y, scale=self._flat(entries.weight), mask=None)

    def _through(self, x: Tensor, sums: dict[Node, Tensor]) -> Tensor:
        """`x`, computed from these `sums` in place of their nodes."""
        if not (used := [node for node in sums if node.sites & sites_of(x)]):
            return x
        shape = self.entries.shape
        values: dict[Any, Tensor] = {name: site.value for name, site in self.latent.items()}
        values |= {node: placeholder_of(node, self.like) for node in self.beside if node.op in EFFECTS}
        values |= {node: f if len(shape) == 1 else f.reshape(shape) for node, f in sums.items()}
        try:
            return replay(x, values)
        except RuntimeError:
            raise unsupported(
                sites_of(used), "it must have one value for each entry here", used[0].line
            ) from None

    def _flat(self, x: Tensor) -> Tensor:
        if len(shape := self.entries.shape) == 1:
            return x
        if (repeated := unbroadcast(x)).shape.numel() == 1:
            scalar = placeholder_of(repeated, self.like) if sites_of(x) else repeated
            return scalar.reshape(()) if repeated.shape else scalar
        return x.expand(shape + x.shape[len(shape) :]).reshape(-1, *x.shape[len(shape) :])

    def _are_short(self, names: frozenset[str]) -> bool:
        return all(self.latent[name].is_short for name in names)

    def _is_no_parameter(self, node: Node) -> bool:
        return is_combination(self.products(node)) or not self._are_short(node.sites)

    def _refuse_others(self, found: list[Node]) -> None:
        """A table that is in no predictor is blamed on the first function of it that is not multilinear."""
        rest = ancestors(self.entries.nodes, lambda node: node.op in EFFECTS or node in found)
        left = sites_of([node for node in rest if node.op == "sample" and node not in found])
        tables = {
            name for name in left if not (found and self.latent[name].is_short) and is_real(self.latent[name])
        }
        reads = (read for node in rest if tables for term in self.products(node) for read in term.reads)
        for node in (read.table for read in reads if not _is_operand(read) and read.table.sites & tables):
            reason = f"it goes through {node.op!r}, which is not read as a sum of products"
            raise unsupported(node.sites & tables, reason, node.line)

    def _sum(self, node: Node) -> Tensor:
        terms = self.products.entries(node, self.entries.shape)
        return reduce(add, (self._term(term, unbroadcast(node)) for term in terms))

    def _term(self, term: Product, source: Node) -> Tensor:
        letters = iter(string.ascii_letters.replace("n", ""))
        axes = "n" + "".join(next(letters) for _ in term.summed)
        constants = [x.reshape(-1) for x in term.data if x.shape[1:].numel() == 1]
        operands = [_named(x, axes) for x in term.data if x.shape[1:].numel() > 1]
        if not term.reads:
            return reduce(mul, term.data).reshape(len(max(term.data, key=len)), -1).sum(1)
        if effects := [read for read in term.reads if not read.site]:
            if len(term.reads) > 1 or term.summed or not is_identity(effects[0].at[0]):
                raise unsupported(source.sites, "pt.entrywise may only be scaled and added", source.line)
            return reduce(mul, constants, placeholder_of(effects[0].table, self.like))
        latents = [operand for read in term.reads for operand in self._operands(read, axes, letters, source)]
        operands = latents + operands
        if not any("n" in own for own, _ in operands):
            operands.append(("n", self.like.new_ones(()).expand(self.count)))
        equation = ",".join(own for own, _ in operands) + "->n"
        contraction = self.reader.contraction(equation, *(operand for _, operand in operands))
        contraction.node = replace(contraction.node, line=source.line)
        return reduce(mul, constants, contraction)

    def _operands(self, read: Read, axes: str, letters: Any, source: Node) -> list[tuple[str, Any]]:
        """The latent, with an index over its leading axes that follow the entries.

        Any other axis that is not simply summed over meets a table of zeros and ones, which picks from it.
        """
        shape, at = read.table.shape, read.at
        follows = [
            x.shape[1:].numel() == 1 and (len(x) > 1 or n == 1) for x, n in zip(at, shape, strict=True)
        ]
        if at and at[0].numel() == 1 and (len(shape) > 1 or self.count == 1):
            follows[0] = True
        leading = next((axis for axis, own in enumerate(follows) if not own), len(shape))
        own, sizes, pickers = "", list[int](), []
        for coordinate, size in zip(at[leading:], shape[leading:], strict=True):
            along, coordinate = _named(coordinate, axes)
            if size == 1:
                continue
            if not (coordinate.shape == (size,) and along not in "n" + own and is_identity(coordinate)):
                if coordinate.numel() * size > MOST_PICKED:
                    raise unsupported(read.table.sites, "index its first axis, and no other", source.line)
                picker = torch.nn.functional.one_hot(coordinate, size).double()
                picked, along = along, next(letters)
                pickers.append((picked + along, picker))
            own, sizes = own + along, [*sizes, size]
        wanted = torch.Size([shape[:leading].numel(), *sizes] if leading else sizes)
        table: Tensor = placeholder_of(read.table, self.like)
        table = table if wanted == shape else table.reshape(wanted)
        if not leading:
            return [(own, table), *pickers]
        rows = at[0]
        for coordinate, size in zip(at[1:leading], shape[1:leading], strict=True):
            rows = rows * size + coordinate
        return [("n" + own, (table, rows.reshape(-1).expand(self.count))), *pickers]


def _is_operand(read: Read) -> bool:
    return read.site is not None or read.table.op == "entrywise"


def _named(x: Tensor, axes: str) -> tuple[str, Tensor]:
    """The letters of the axes along which it varies, and itself with those axes alone."""
    return "".join(a for a, size in zip(axes, x.shape, strict=True) if size != 1), x.squeeze()
