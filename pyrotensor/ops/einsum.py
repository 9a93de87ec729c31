"""Einsum over millions of entries, in chunks that stay in the processor's cache.

The letter ``n`` is always the entry's axis, and comes first wherever it appears.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import opt_einsum
import torch
from torch import Tensor

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.operands import Index, Operand

CHUNK = 2**18  # numbers in a chunk's widest array
SORT_ABOVE = 2**17  # numbers in a table of sums; a smaller one stays in the cache in any order
GROUP_ABOVE = 2**17  # numbers that the entries of one row would gather, on average
FEW_PAIRS = 4  # entries a pair of rows, from which they share the work
MANY = 2**13  # entries, from which finding those pairs pays
FEW_ROWS = 4  # entries a row, from which a core is contracted with the rows first
MOST_PEELED = 2**24  # numbers in the table that this gives
WIDE = 64  # numbers in a row, from which gathering it costs more than sorting out the other operands


def per_entry(operands: Sequence[Operand], out: str, count: int) -> Tensor:
    """The contraction for each of `count` entries, of shape (count, *out)."""
    if pair := _pair(operands, count):
        return per_entry(_on_pairs(operands, out, *pair), out, count)
    if peeled := _peeled(operands, out, count):
        return per_entry(peeled, out, count)
    result = dispatch.zeros(operands[0].table, count, *_shape(operands, out))
    if dispatch.add_contraction(result, operands, out, count, None):
        return result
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
        if len(out) > 1 and (first := _first(operands, out, "", count)):
            rest, kept = [op for op in operands if op is not first], out.replace(first.axes[1], "")
            by_row = per_row(rest, kept, count, first.index)
            return torch.einsum(f"{first.axes},n{kept}->{out}", first.table, by_row)[None]
        for _, chunk in _chunks(operands, out, count):
            result += chunk
        return result
    if not any("n" in op.axes for op in operands):
        each = per_row(operands, out, 1, None)
        return index.counts.to(each).reshape(-1, *[1] * len(out)) * each
    everything = [*operands, Operand(result, "n" + out, index)]
    if pair := _pair(everything, count):
        if index not in pair:
            return per_row(_on_pairs(operands, out, *pair), out, count, index)
        other = pair[1] if index is pair[0] else pair[0]
        inner, outer, kept = _split(operands, out, index, other, inward=True)
        joint, rows, _ = index.pairs(other)
        sums = Operand(per_row(outer, kept, count, joint), "n" + kept)
        return per_row([*inner, sums], out, joint.size, rows)
    if peeled := _peeled(operands, out, count):
        return per_row(peeled, out, count, index)
    if dispatch.add_contraction(result, operands, out, count, index):
        return result
    if wide := _wide(everything, count):
        for row, group in enumerate(wide.groups):
            within = [op.within(wide, row) for op in operands]
            if wide is index:
                result[row] = per_row(within, out, len(group), None)[0]
            else:
                result += per_row(within, out, len(group), Index(index.rows[group], index.size))
        return result
    if result.is_cpu and result.numel() > SORT_ABOVE and not any(operand.outer for operand in operands):
        operands = [replace(op, index=index.sort(op.index)) if "n" in op.axes else op for op in operands]
        index = index.sort(index)
    for entries, chunk in _chunks(operands, "n" + out, count):
        result.index_add_(0, index.rows[entries], chunk)
    return result


def _first(operands: Sequence[Operand], axes: str, taken: str, count: int) -> Operand | None:
    """The shortest table of vectors that alone meets one of a core's `axes`, if its rows are much read."""
    tables = [op for op in operands if "n" in op.axes]
    if count < MANY or len(tables) < 2 or not set(axes) <= {a for op in operands for a in op.axes}:
        return None
    met, size = taken + "".join(op.axes for op in tables), math.prod(_shape(operands, axes))
    fitting = (
        op
        for op in tables
        if op.index and not op.outer and len(op.axes) == 2 and op.axes[1] in axes
        if met.count(op.axes[1]) == 1 and FEW_ROWS * len(op.table) <= count
        if len(op.table) * size <= MOST_PEELED * op.table.shape[1]
    )
    return min(fitting, key=lambda op: len(op.table), default=None)


def _peeled(operands: Sequence[Operand], out: str, count: int) -> list[Operand] | None:
    """The operands with a core contracted against one table, once for each row and not for each entry."""
    cores = [op for op in operands if "n" not in op.axes and len(op.axes) > 1]
    if len(cores) != 1 or not (first := _first(operands, cores[0].axes, out, count)):
        return None
    inner = [op for op in operands if "n" not in op.axes and set(op.axes) <= set(cores[0].axes)]
    kept = "".join(sorted(cores[0].axes.replace(first.axes[1], ""), key=lambda axis: axis in out))
    core = torch.einsum(",".join(op.axes for op in inner) + "->" + cores[0].axes, *(op.table for op in inner))
    table = torch.einsum(f"{first.axes},{cores[0].axes}->n{kept}", first.table, core)
    rest = (op for op in operands if all(op is not used for used in (first, *inner)))
    return [Operand(table, "n" + kept, first.index), *rest]


def _pair(operands: Sequence[Operand], count: int) -> tuple[Index, Index] | None:
    """The indexes of a table of matrices and of another table, if many entries read the same two rows.

    In a table of events, for one, a user's entries come in bursts at the same time.
    """
    tables = [op for op in operands if op.index and not op.outer] if count >= MANY else []
    pairs = [
        (wide.index, other.index)
        for wide, other in itertools.permutations(tables, 2)
        if wide.index and other.index and wide.index is not other.index
        if len(wide.axes) > 2 and set(other.axes) < set(wide.axes) and len(other.axes) > 1
    ]
    best = min(pairs, key=lambda pair: pair[0].pairs(pair[1])[0].size, default=None)
    shared = best and FEW_PAIRS * best[0].pairs(best[1])[0].size <= count
    return best if shared and any(op.index not in (best or ()) for op in operands if "n" in op.axes) else None


def _split(
    operands: Sequence[Operand], out: str, first: Index, second: Index, inward: bool
) -> tuple[list[Operand], list[Operand], str]:
    """The operands that a pair of rows settles, on the distinct pairs; the rest; and the axes between them.

    `inward` sums the rest over each pair's entries, and otherwise the pair's go out to the entries.
    """
    _, first_rows, other = first.pairs(second)
    inner, outer = [], []
    for op in operands:
        if "n" not in op.axes or (op.index in (first, second) and not op.outer):
            inner.append(replace(op, index={first: first_rows, second: other, None: None}[op.index]))
        else:
            outer.append(op)
    source, target = (outer, inner) if inward else (inner, outer)
    kept = {a for op in source for a in op.axes} & {*out, *(a for op in target for a in op.axes)}
    return inner, outer, "".join(sorted(kept - {"n"}))


def _on_pairs(operands: Sequence[Operand], out: str, first: Index, second: Index) -> list[Operand]:
    inner, outer, kept = _split(operands, out, first, second, inward=False)
    joint = first.pairs(second)[0]
    return [Operand(per_entry(inner, kept, joint.size), "n" + kept, joint), *outer]


def _wide(operands: Sequence[Operand], count: int) -> Index | None:
    """The index of a table with a few large rows, such as a core at each of a few times."""
    tables = [(op.table[0].numel(), op.index) for op in operands if op.index and not op.outer]
    width, index = max(tables, key=lambda table: table[0], default=(0, None))
    least = GROUP_ABOVE if operands[0].table.is_cpu else dispatch.GPU_CHUNK
    return index if index and width >= WIDE and count * width > least * index.size else None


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
    step *= 1 if operands[0].table.is_cpu else dispatch.GPU_CHUNK // CHUNK
    for start in range(0, count, step):
        entries = slice(start, start + step)
        yield entries, contract(*(_multiply(group, entries) for group in groups.values()))


def _multiply(operands: Sequence[Operand], entries: slice) -> Tensor:
    product, gathered = operands[0].take(entries), operands[0].index is not None
    for operand in operands[1:]:
        product = product.mul_(operand.take(entries)) if gathered else product * operand.take(entries)
        gathered = True
    return product


def contracted(operands: Sequence[tuple[Tensor, str]], out: str) -> Tensor:
    """`torch.einsum` of tensors and their subscripts, in an order that is found once for their shapes."""
    tensors, inputs = zip(*operands, strict=True)
    if inputs == (out,):
        return tensors[0]
    return _run(_steps(",".join(inputs) + "->" + out, tuple(tensor.shape for tensor in tensors)), *tensors)


@lru_cache(maxsize=1024)
def _steps(equation: str, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[Any, str]]:
    """Which tensors each step takes from a stack, and its own equation."""
    _, info = opt_einsum.contract_path(equation, *shapes, shapes=True)
    return [(step[0], step[2]) for step in info.contraction_list]


def _run(steps: list[tuple[Any, str]], *tensors: Tensor) -> Tensor:
    stack = list(tensors)
    for positions, pair in steps:
        stack.append(_einsum(pair, *[stack.pop(position) for position in positions]))
    return stack[0]


@lru_cache(maxsize=1024)
def _plan(equation: str, sizes: tuple[tuple[str, int], ...]) -> tuple[Any, int]:
    """A function that contracts one chunk in a good order, and the entries that a chunk can hold."""
    size = dict(sizes, n=4096)
    inputs = equation.split("->")[0].split(",")
    steps = _steps(equation, tuple(tuple(size[axis] for axis in axes) for axes in inputs))
    arrays = inputs + [pair.split("->")[1] for _, pair in steps]
    width = max(math.prod(size[axis] for axis in axes if axis != "n") for axes in arrays if "n" in axes)
    return partial(_run, steps), max(CHUNK // width, 32)


def _einsum(equation: str, *tensors: Tensor) -> Tensor:
    """A dot product for each entry is several times faster this way than as tiny matrix products."""
    inputs, output = equation.split("->")
    if output == "n" and len(tensors) == 2 and len(set(inputs.split(","))) == 1 and inputs[0] == "n":
        product = (tensors[0] * tensors[1]).reshape(len(tensors[0]), -1)
        return product @ product.new_ones(product.shape[1])
    return torch.einsum(equation, *tensors)
