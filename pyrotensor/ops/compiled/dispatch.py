"""Sends the contractions that take most of a sweep to compiled loops. Any other is left to torch."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, threads
from pyrotensor.ops.deferred import Multiple, whole
from pyrotensor.ops.operands import Index, Operand

MANY = 2**12  # entries, from which a loop is worth loading
MANY_MATRICES, SMALL = 64, 64  # and matrices, with at most this many rows
MANY_STEPS = 8  # and steps of a chain
WIDEST = 160  # numbers in a vector that a loop holds whole
MOST_PARTS, PART_ENTRIES = 8, 16  # parts that have sums of their own, and each one's entries a row, at least
HUGE = 2**19  # numbers in an array that the allocator would map afresh, one small page at a time
GPU_CHUNK = 2**26  # numbers that a GPU works on at once
_EACH, _ONE, _FOUR = np.empty(0, np.int32), np.ones(1), (0,) * 4


def zeros(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks for huge pages, which makes a large array several times cheaper to fill."""
    if math.prod(shape) >= HUGE and is_plain(like):
        return torch.from_numpy(np.zeros(shape))
    return like.new_zeros(shape)


def empty(like: Tensor, *shape: int) -> Tensor:
    """The same, for a result that is written whole. With no `shape`, it has that of `like`."""
    shape = shape or like.shape
    if math.prod(shape) >= HUGE and is_plain(like):
        return torch.from_numpy(np.empty(shape))
    return like.new_empty(shape)


def added(left: Tensor, right: Tensor) -> Tensor:
    """Their sum. Where both repeat one row, so does that."""
    if left.shape != right.shape or left.numel() < HUGE or not is_plain(right) or not is_plain(left):
        return left + right
    if left.stride(0) == right.stride(0) == 0:
        return (left[:1] + right[:1]).expand_as(left)
    result = empty(left)
    parts = [slice(*span) for span in threads.spans(len(left), left.numel())]
    threads.each(lambda part: np.add(left[part].numpy(), right[part].numpy(), result[part].numpy()), parts)
    return result


def known_true(condition: Tensor) -> bool:
    """Whether a loop may end early. On a GPU it goes on, since asking would make the host wait."""
    return condition.is_cpu and bool(condition.all())


def add_contraction(
    result: Tensor, operands: Sequence[Operand], out: str, count: int, target: Index | None
) -> bool:
    """Add each entry's contraction to its row of `result`, its own if there is no `target`, if a loop can."""
    if count < MANY or not all(is_plain(operand.table) and not operand.outer for operand in operands):
        return False
    weights = [op for op in operands if op.axes == "n" and op.index is None]
    weights = weights[:1] if sum("n" in op.axes for op in operands) > 1 else []
    tables = _folded([op for op in operands if all(op is not weight for weight in weights)])
    if not tables or not (found := _loop(tables, out)):
        return False
    loop, chosen, size = found
    arguments = (*_read(chosen, array), numbers(weights[0].table) if weights else _ONE, size)
    width = sum(op.table.shape[1:].numel() for op in chosen)
    sums = result.numpy().reshape(len(result), -1) if out else result.numpy()
    if target is None:
        apart(loop, (*arguments, _EACH, sums), count, width)
    else:
        sum_up(loop, arguments, target, [sums], count, width + sums[0].size)
    return True


def residuals(addends: Sequence[Operand], precision: Tensor, shift: Tensor, count: int) -> Tensor | None:
    """For each entry, `shift` less `precision` times the sum of its numbers in `addends`, if a loop can."""
    if count < MANY or not all(map(is_plain, (precision, shift, *(op.table for op in addends)))):
        return None
    result = np.empty(count)
    arguments = (*_read(addends, numbers), natural(precision, shift), result)
    apart(compiled.loops.residuals, arguments, count, 2 * len(addends))
    return torch.from_numpy(result)


def message(
    slope: Sequence[Operand],
    rest: Sequence[Operand],
    gaussian: Sequence[Tensor],
    shape: torch.Size,
    target: Index | None,
    count: int,
    squares: bool,
) -> list[Tensor] | None:
    """The sums of `loops.messages` for a block of some `shape`, whose `slope` is an elementwise product."""
    size, d = shape
    if d > SMALL or not all(map(is_plain, (*gaussian, *(op.table for op in (*slope, *rest))))):
        return None
    product = _read(slope, lambda table: array(table).reshape(-1, d))
    arguments = product, _read(rest, numbers), natural(*gaussian), (0,) * d
    sums = [np.zeros((size * squares, d, d)), np.zeros((size, d))]
    work = d * (len(slope) + d * squares) + 2 * len(rest)
    sum_up(compiled.loops.messages, arguments, target, sums, count, work)
    return list(map(torch.from_numpy, sums))


def apart(loop: Callable[..., None], arguments: tuple[Any, ...], count: int, work: int) -> None:
    """Run a loop in which each entry has its own result, and reads about `work` numbers."""
    threads.each(lambda span: loop(*arguments, *span), threads.spans(count, count * work))


def sum_up(
    loop: Callable[..., None],
    arguments: tuple[Any, ...],
    target: Index | None,
    sums: Sequence[np.ndarray],
    count: int,
    work: int,
) -> None:
    """Run a loop that adds to the `target`'s rows of `sums`, in an order that no count of threads changes.

    A sorted run is cut between rows. Other entries are cut into fixed parts, each with its own sums.
    With no `target`, there is one row.
    """
    index, size = rows(target), len(sums[-1])
    if target and target.runs:
        for first, last in target.runs:
            run, spans = index[first:last], threads.spans(last - first, (last - first) * work)
            cuts = [first + int(run.searchsorted(run[start])) for start, _ in spans]
            threads.each(lambda span: loop(*arguments, index, *sums, *span), list(pairwise([*cuts, last])))
        return
    most = min(MOST_PARTS, count * work // threads.WORK, count // (PART_ENTRIES * size))
    parts = 1 << max(most.bit_length() - 1, 0)

    def summed(k: int) -> Sequence[np.ndarray]:
        part = [np.zeros(each.shape) for each in sums] if k else sums
        loop(*arguments, index, *part, count * k // parts, count * (k + 1) // parts)
        return part

    others = threads.each(summed, range(parts))[1:]

    def add(span: tuple[int, int]) -> None:
        for other in others:
            for total, part in zip(sums, other, strict=True):
                total[slice(*span)] += part[slice(*span)]

    threads.each(add, threads.spans(size, len(others) * sums[0].size) if others else [])


def suits(matrices: Tensor, *others: Tensor) -> bool:
    """Whether `on_matrices` is faster than LAPACK."""
    d = matrices.shape[-1]
    are_many = matrices.numel() >= MANY_MATRICES * d * d
    return d <= SMALL and are_many and all(map(is_plain, (matrices, *others)))


def on_matrices(name: str, matrices: Tensor, *others: Tensor, shared: Iterable[Tensor] = ()) -> Tensor:
    """Run one of `matrix_loops`, and return the last of the `others`, which must be contiguous."""
    d, abreast = matrices.shape[-1], compiled.matrix_loops.ABREAST
    flat = [array(tensor).reshape(-1, *tensor.shape[matrices.dim() - 2 :]) for tensor in (matrices, *others)]

    def run(span: tuple[int, int]) -> bool:
        work = np.empty((2, d, d | 1, abreast))  # rows a power of 2 apart would share cache lines
        first, *rest = (each[slice(*span)] for each in flat)
        return getattr(compiled.matrix_loops, name)(first, work, *rest, *map(array, shared))

    if not all(threads.each(run, threads.spans(len(flat[0]), 2 * flat[0].size, abreast))):
        raise torch.linalg.LinAlgError("a matrix is not positive definite")
    return others[-1]


def suits_chain(noise: Tensor, *others: Tensor) -> bool:
    """Whether `on_chain` is faster than a scan."""
    return len(noise) >= MANY_STEPS and noise.shape[-1] <= SMALL and all(map(is_plain, (noise, *others)))


def on_chain(
    name: str, given: Sequence[Sequence[Tensor]], shapes: Sequence[Any], room: Sequence[Any]
) -> list[Tensor]:
    """Run one of `kalman_loops`, and return its results, which have these `shapes`."""
    results = tuple(map(np.zeros, shapes))
    inputs = (tuple(map(array, group)) for group in given)
    getattr(compiled.kalman_loops, name)(*inputs, (*results, *map(np.zeros, room)))
    return list(map(torch.from_numpy, results))


def _folded(operands: Sequence[Operand]) -> list[Operand] | None:
    """The tables, with each operand that all entries share multiplied into the shortest that has its axes."""
    tables = [op for op in operands if op.axes.startswith("n")]
    for shared in (op for op in operands if not op.axes.startswith("n")):
        hosts = [k for k, op in enumerate(tables) if set(shared.axes) <= set(op.axes)]
        if not hosts:
            return None
        host = tables[k := min(hosts, key=lambda k: len(tables[k].table))]
        if host.axes.endswith(shared.axes):
            table = host.table * shared.table
        else:
            table = torch.einsum(f"{host.axes},{shared.axes}->{host.axes}", host.table, shared.table)
        tables[k] = Operand(table, host.axes, host.index)
    return tables


def _loop(
    tables: Sequence[Operand], out: str
) -> tuple[Callable[..., None], list[Operand], tuple[int, ...]] | None:
    """The loop, its tables in order, and the size of its vectors."""

    def on(loop: Any, *chosen: Operand) -> Any:
        return (loop, chosen, (0,) * width) if (width := chosen[1].table.shape[-1]) <= WIDEST else None

    by_axes, kinds = {op.axes[1:]: op for op in tables}, sorted({op.axes[1:] for op in tables}, key=len)
    if len(kinds) == 1 and out in ("", kinds[0]):
        flat = [Operand(op.table.reshape(len(op.table), -1), "", op.index) for op in tables]
        return compiled.loops.products if out else compiled.loops.dots, flat, _FOUR
    if len(kinds) < len(tables):
        return None
    match [len(kind) for kind in kinds]:
        case [1, 1] if sorted(out) == sorted(kinds):
            return on(compiled.loops.outers, *(by_axes[axis] for axis in out))
        case [1, 2] if len(out) == 1 and set(kinds[1]) == {kinds[0], out}:
            matrices = by_axes[kinds[1]]
            if matrices.axes[-1] != out:
                matrices = Operand(matrices.table.mT, "n" + kinds[0] + out, matrices.index)
            return on(compiled.loops.times_matrix, by_axes[kinds[0]], matrices)
        case [1, 1, 2] if not out and set(kinds[2]) == set(kinds[:2]):
            return on(compiled.loops.bilinear, by_axes[kinds[2][0]], by_axes[kinds[2]], by_axes[kinds[2][1]])
    return None


def _read(operands: Sequence[Operand], convert: Callable[[Tensor], np.ndarray]) -> tuple[Any, Any]:
    """Their `tables` and their `rows`, as the loops take them."""
    return tuple(convert(op.table) for op in operands), tuple(rows(op.index) for op in operands)


def is_plain(tensor: Tensor) -> bool:
    """Whether NumPy can read it, and no gradient or `vmap` needs to follow it."""
    followed = tensor.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_ordinary = type(tensor) in (Tensor, Multiple)
    return is_ordinary and tensor.is_cpu and tensor.dtype == torch.float64 and not followed


def array(tensor: Tensor) -> np.ndarray:
    return whole(tensor).contiguous().numpy()


def numbers(tensor: Tensor) -> np.ndarray:
    """A vector, which has one number if they are all the same one."""
    vector = whole(tensor).numpy().reshape(-1)
    return np.ascontiguousarray(vector[:1] if vector.strides == (0,) else vector)


def natural(precision: Tensor, shift: Tensor) -> tuple[np.ndarray, ...]:
    """As `loops.residual` takes them."""
    if isinstance(shift, Multiple):
        return numbers(precision), numbers(shift.values_), numbers(shift.factor)
    return numbers(precision), numbers(shift), _ONE


def rows(index: Index | None) -> np.ndarray:
    return _EACH if index is None else index.array
