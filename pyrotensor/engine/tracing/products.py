"""Reading ordinary torch as a sum of products, each summed over some axes of its own.

Indexing and reshaping only move numbers, so they act on the coordinates at which a table is read. No
latent's value is needed. The reading stops at a latent, and at any function that is not multilinear.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any, cast

import torch
from opt_einsum.parser import parse_einsum_input
from torch import Tensor

from pyrotensor.engine.tracing.record import BROADCASTS, Node, derived, reshaped_site, sites_of, unbroadcast
from pyrotensor.engine.tracing.varying import as_pairs
from pyrotensor.errors import DataError

MOST_PRODUCTS = 256  # into which a product of sums is multiplied out
MOVES = {"getitem", "index_select", "gather", "take", "take_along_dim", "select", "narrow", "flip", "roll"}
MOVES |= {"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "reshape_as", "view_as", "ravel"}
MOVES |= {"transpose", "t", "permute", "movedim", "swapaxes", "diagonal", "unbind", "split", "chunk"}
MOVES |= {"repeat", "repeat_interleave", "tile", "expand_as", "type_as", "T", "mT"}


@dataclass(frozen=True, eq=False)
class Read:
    """`table[at]`. The table is a latent, perhaps reshaped, or a function that is not multilinear."""

    table: Node
    at: tuple[Tensor, ...]

    @property
    def site(self) -> str | None:
        return reshaped_site(self.table)

    def positions(self, zero: Tensor) -> Tensor:
        """In the flattened table. `zero` has the axes of a coordinate."""
        pairs = zip(self.at, self.table.shape, strict=True)
        return reduce(lambda before, pair: before * pair[1] + pair[0], pairs, zero)


@dataclass(frozen=True, eq=False)
class Product:
    """Of `reads` and `data`. Each tensor has the result's axes and then the `summed` ones, or 1 for any."""

    reads: tuple[Read, ...] = ()
    data: tuple[Tensor, ...] = ()
    summed: tuple[int, ...] = ()

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.data, *(coordinate for read in self.reads for coordinate in read.at)]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Product":
        reads = tuple(Read(read.table, tuple(map(function, read.at))) for read in self.reads)
        return Product(reads, tuple(map(function, self.data)), self.summed)

    def times(self, other: "Product", dims: int) -> "Product":
        """Both have `dims` axes before their summed ones."""
        mine, theirs = (1,) * len(self.summed), (1,) * len(other.summed)
        a = self.map(lambda x: x.reshape(x.shape + theirs)) if theirs else self
        b = other.map(lambda x: x.reshape(x.shape[:dims] + mine + x.shape[dims:])) if mine else other
        return Product(a.reads + b.reads, a.data + b.data, a.summed + b.summed)

    def summed_over(self, axes: Sequence[int], shape: Sequence[int]) -> "Product":
        """An axis along which nothing varies only multiplies the product by its size."""
        varied = [axis for axis in axes if any(x.shape[axis] != 1 for x in self.tensors)]
        kept = [axis for axis in range(len(shape) + len(self.summed)) if axis not in axes]
        flat = [axis for axis in axes if axis not in varied]
        moved = self.map(lambda x: x.permute([*flat, *kept, *varied])[(0,) * len(flat)])
        repeats = math.prod(shape[axis] for axis in flat)
        data = [] if repeats == 1 else [torch.tensor(float(repeats)).reshape((1,) * len(kept + varied))]
        return Product(moved.reads, (*moved.data, *data), self.summed + tuple(shape[a] for a in varied))


Sum = list[Product]


class Products:
    """The sums of the nodes of one record, each worked out once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._found: dict[Node, Sum] = {}

    def __call__(self, value: Any, dims: int | None = None) -> Sum:
        """The sum that a node or a constant is. With more `dims`, it has leading axes of size 1."""
        if not isinstance(value, Node):
            data = torch.as_tensor(unbroadcast(value), dtype=torch.float64, device=self.device)
            return [Product(data=(data[(None,) * ((dims or data.dim()) - data.dim())],))]
        if value not in self._found:
            self._found[value] = self._lowered(value) or [Product((Read(value, self._axes(value.shape)),))]
        more = (None,) * ((dims or len(value.shape)) - len(value.shape))
        return (
            [product.map(lambda x: x[more]) for product in self._found[value]] if more else self._found[value]
        )

    def entries(self, value: Any, shape: torch.Size) -> Sum:
        """The same, broadcast to `shape`, with one axis of entries."""
        if len(shape) <= 1:
            return self(value, 1)
        sources = [axis.expand(shape).reshape(-1) for axis in self._axes(shape)]
        return _moved(self(value, len(shape)), sources, 1)

    def _lowered(self, node: Node) -> Sum | None:
        if reshaped_site(node) is not None:
            return None
        dims, args, kwargs = len(node.shape), node.args, node.kwargs
        each, function = partial(self, dims=dims), cast(Any, node.function)
        match node.op, args:
            case op, (x, *_) if op in BROADCASTS:
                return each(x)
            case op, (Node() as x, *others) if op in MOVES and not sites_of((others, kwargs)):
                return _moved(self(x), self._sources(node), dims)
            case "sum" | "mean", (x, *others):
                return self._reduced(node, x, others[0] if others else kwargs.get("dim", kwargs.get("axis")))
            case "cat" | "concat" | "concatenate" | "stack" | "hstack" | "vstack", (parts, *_):
                return self._joined(node, parts, lambda own: function(own, *args[1:], **kwargs))
            case "setitem", (x, index, value) if not sites_of(index):
                parts = x, value if isinstance(value, Node) else torch.as_tensor(value)
                return self._joined(node, parts, lambda own: function(own[0], index, own[1]))
            case "embedding", (Tensor() as index, table, *_) if kwargs.get("max_norm") is None:
                return self(_gathered(table, index))
            case "linear", (x, weight, *bias) if len(weight.shape) == 2:
                offset = [term for b in (*bias, *kwargs.values()) if b is not None for term in each(b)]
                return (weighted := self._einsum("...j,kj->...k", [x, weight])) and weighted + offset
            case "cumsum", (x, *others):
                return self._running(x, others[0] if others else kwargs.get("dim", kwargs.get("axis")))
            case _ if kwargs:
                return None
            case "neg", (x,):
                return _times(each(-1.0), each(x), dims)
            case "add" | "radd" | "iadd", (a, b):
                return each(a) + each(b)
            case ("sub" | "subtract" | "isub", (a, b)) | ("rsub", (b, a)):
                return each(a) + (_times(each(-1.0), each(b), dims) or [])
            case "mul" | "multiply" | "rmul" | "imul", (a, b):
                return _times(each(a), each(b), dims)
            case "div" | "divide" | "truediv" | "itruediv" | "idiv", (a, b):
                divisor = unbroadcast(b)
                inverse = derived(torch.reciprocal, divisor) if isinstance(b, Node) else 1 / _double(divisor)
                return _times(each(a), each(inverse), dims)
            case ("where", (Tensor(dtype=torch.bool) as condition, a, b)) | (
                "where",
                (a, Tensor(dtype=torch.bool) as condition, b),
            ):
                parts = _times(each(condition), each(a), dims), _times(each(~condition), each(b), dims)
                return [product for part in parts for product in part or []]
            case ("matmul" | "mm" | "mv" | "bmm" | "dot", (a, b)) | ("rmatmul", (b, a)):
                rows, columns = "i" * (len(a.shape) > 1), "k" * (len(b.shape) > 1)
                return self._einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", [a, b])
            case "outer", operands:
                return self._einsum("i,j->ij", operands)
            case "inner", (a, b) if len(a.shape) and len(b.shape) == 1:
                return self._einsum("...j,j->...", [a, b])
            case "einsum", (str() as equation, *operands):
                return self._einsum(equation, operands)
            case "contract", (equation, *operands) if all(_is_index(i) for _, i in as_pairs(operands)):
                return self._einsum(equation, [_gathered(*pair) for pair in as_pairs(operands)])
        return None

    def _axes(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        return _coordinates(tuple(shape), self.device)

    def _sources(self, node: Node) -> list[Tensor]:
        """Where each number of a move's result was: one coordinate for each axis of its argument."""
        table, *others = node.args
        if node.op == "getitem" and isinstance(rows := others[0], Tensor) and rows.dtype == torch.long:
            rows = counted_from_zero(rows, table.shape[0], min(table.sites))
            within = self._axes(table.shape[1:])
            return [rows[(..., *[None] * len(within))], *(axis[(None,) * rows.dim()] for axis in within)]
        move: Any = torch.reshape if node.op in ("view", "view_as") else node.function
        others = [node.shape] if node.op in ("view", "view_as") else others
        moved = (move(x.expand(table.shape), *others, **node.kwargs).long() for x in self._axes(table.shape))
        index: Sequence[Any] = others[0] if node.op == "getitem" and type(others[0]) is tuple else ()
        index = (
            index
            if len(index) == len(table.shape) and not any(i is ... or i is None for i in index)
            else [None] * len(table.shape)
        )
        # A whole number picks the same for all, which an index of equal labels only happens to do.
        return [
            x[(slice(1),) * x.dim()] if type(i) is int else _compact(x)
            for x, i in zip(moved, index, strict=True)
        ]

    def _reduced(self, node: Node, x: Node, dim: int | Sequence[int] | None) -> Sum | None:
        dims = len(x.shape)
        if not dims:
            return self(x)
        axes = sorted(axis % dims for axis in ([dim] if isinstance(dim, int) else dim or range(dims)))
        products = [product.summed_over(axes, x.shape) for product in self(x)]
        if len(node.shape) == dims:
            products = [product.map(partial(reduce, Tensor.unsqueeze, axes)) for product in products]
        if node.op == "sum":
            return products
        return _times(
            self(1 / math.prod(x.shape[a] for a in axes), len(node.shape)), products, len(node.shape)
        )

    def _joined(self, node: Node, parts: Sequence[Any], join: Callable[[list[Tensor]], Tensor]) -> Sum:
        """Each part is moved to its place, and is 0 elsewhere."""
        nothing = [torch.zeros(part.shape, dtype=torch.long, device=self.device) for part in parts]

        def placed(k: int, numbers: Tensor) -> Tensor:
            with_own = [*nothing[:k], numbers.expand(parts[k].shape), *nothing[k + 1 :]]
            return _compact(join(with_own))

        products, dims = [], len(node.shape)
        for k, part in enumerate(parts):
            moved = _moved(self(part), [placed(k, axis) for axis in self._axes(part.shape)], dims)
            products += _times(self(placed(k, nothing[k] + 1)), moved, dims) or []
        return products

    def _running(self, x: Node, dim: Any) -> Sum | None:
        letters = "abcdefghijklm"[: len(x.shape)]
        earlier = torch.ones(x.shape[dim], x.shape[dim], device=self.device).triu()
        return self._einsum(f"{letters},{letters[dim]}z->{letters.replace(letters[dim], 'z')}", [x, earlier])

    def _einsum(self, equation: str, operands: Sequence[Any]) -> Sum | None:
        shapes = [tuple(operand.shape) for operand in operands]
        inputs, output, _ = parse_einsum_input([equation.replace(" ", ""), *shapes], shapes=True)
        letters = list(dict.fromkeys(output + inputs.replace(",", "")))
        sizes, whole = dict.fromkeys(letters, 1), [Product()]
        for own, operand in zip(inputs.split(","), operands, strict=True):
            sizes |= {letter: n for letter, n in zip(own, operand.shape, strict=True) if n != 1}
            if len(set(own)) < len(own):
                return None
            padded = [*(letter for letter in letters if letter not in own), *own]
            order = [padded.index(letter) for letter in letters]
            aligned = [p.map(partial(_permuted, order)) for p in self(operand, len(letters))]
            if not (whole := _times(whole, aligned, len(letters)) or []):
                return None
        return [product.summed_over(range(len(output), len(letters)), [*sizes.values()]) for product in whole]


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _coordinates(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Each number's own."""
    along = ([n if other == axis else 1 for other in range(len(shape))] for axis, n in enumerate(shape))
    return tuple(torch.arange(math.prod(own), device=device).view(own) for own in along)


def _times(a: Sum, b: Sum, dims: int) -> Sum | None:
    if len(a) > 1 and len(b) > 1 and len(a) * len(b) > MOST_PRODUCTS:
        return None
    return [first.times(second, dims) for first in a for second in b]


def _moved(products: Sum, sources: Sequence[Tensor], dims: int) -> Sum:
    def move(x: Tensor) -> Tensor:
        varied = [axis for axis in range(len(sources)) if x.shape[axis] != 1]
        if len(varied) == 1 and x.dtype == torch.long and is_identity(x):
            return sources[varied[0]][(..., *[None] * (x.dim() - len(sources)))]
        x = x[tuple(slice(None) if axis in varied else 0 for axis in range(len(sources)))]
        return x[tuple(sources[axis] for axis in varied)] if varied else x[(None,) * dims]

    return [product.map(move) for product in products]


def counted_from_zero(rows: Tensor, size: int, site: str) -> Tensor:
    """An index into `size` rows, in which -1 is the last."""
    least, most = map(int, rows.aminmax()) if rows.numel() else (0, -1)
    if least < -size or most >= size:
        raise DataError(f"site {site!r} has {size} rows, but its index spans {least} to {most}")
    return rows.long() % size if least < 0 else rows


def is_identity(coordinate: Tensor) -> bool:
    """Whether it counts from 0, along one axis."""
    if (count := coordinate.numel()) not in (1, *coordinate.shape):
        return False
    return torch.equal(coordinate.flatten(), _coordinates((count,), coordinate.device)[0])


def _permuted(order: Sequence[int], x: Tensor) -> Tensor:
    return x.permute([*order, *range(len(order), x.dim())])


def _compact(x: Tensor) -> Tensor:
    """With a size of 1 on each axis along which it only repeats. A vector may be an index, and stays one."""
    x = unbroadcast(x)
    for axis in range(x.dim() if x.dim() > 1 else 0):
        if x.shape[axis] > 1 and torch.equal(x, (first := x.narrow(axis, 0, 1)).expand_as(x)):
            x = first
    return x


def _double(constant: Any) -> Any:
    return constant.double() if isinstance(constant, Tensor) else constant


def _is_index(index: Any) -> bool:
    return index is None or (
        not sites_of(index) and torch.as_tensor(index).dtype in (torch.long, torch.int32)
    )


def _gathered(table: Any, index: Any) -> Any:
    if index is None:
        return table
    index = torch.as_tensor(index).long()
    if not isinstance(table, Node):
        return table[index]
    return Node("getitem", index.shape + table.shape[1:], table.sites, Tensor.__getitem__, (table, index))
