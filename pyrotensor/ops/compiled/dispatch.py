"""Sends the contractions that take most of a sweep to compiled loops. Any other is left to torch."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.operands import Index, Operand

MANY = 2**12  # entries, from which a loop is worth loading
MANY_MATRICES, SMALL = 64, 64  # and matrices, with at most this many rows
MANY_STEPS = 8  # and steps of a chain
MOST_TABLES = 4
THREAD_WORK = 2**22  # numbers that one thread should read, at least
HUGE = 2**22  # numbers in an array that the allocator would map afresh, one small page at a time
GPU_CHUNK = 2**26  # numbers that a GPU works on at once
_EACH, _ONE = np.empty(0, np.int64), np.ones(1)


def zeros(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks for huge pages, which makes a large array several times cheaper to fill."""
    if math.prod(shape) >= HUGE and _is_plain(like):
        return torch.from_numpy(np.zeros(shape))
    return like.new_zeros(shape)


def empty(like: Tensor) -> Tensor:
    """The same, for a result that is written whole."""
    if like.numel() >= HUGE and _is_plain(like):
        return torch.from_numpy(np.empty(like.shape))
    return like.new_empty(like.shape)


def added(left: Tensor, right: Tensor) -> Tensor:
    """Their sum. Where both repeat one row, so does that."""
    if left.shape != right.shape or left.numel() < HUGE or not _is_plain(right) or not _is_plain(left):
        return left + right
    if left.stride(0) == right.stride(0) == 0:
        return (left[:1] + right[:1]).expand_as(left)
    return torch.add(left, right, out=empty(left))


def total(parts: Sequence[Tensor]) -> Tensor:
    """The sum of some vectors, in a new one."""
    first, *others = parts
    if not others or any(part.requires_grad for part in parts):
        return sum(others, first.clone())
    return reduce(Tensor.add_, others[1:], torch.add(first, others[0], out=empty(first)))


def known_true(condition: Tensor) -> bool:
    """Whether a loop may end early. On a GPU it goes on, since asking would make the host wait."""
    return condition.is_cpu and bool(condition.all())


def add_contraction(
    result: Tensor, operands: Sequence[Operand], out: str, count: int, target: Index | None
) -> bool:
    """Add each entry's contraction to its row of `result`, its own if there is no `target`, if a loop can."""
    if count < MANY or not all(_is_plain(operand.table) for operand in operands):
        return False
    weights = [op for op in operands if op.axes == "n" and op.index is None]
    weights = weights[:1] if sum("n" in op.axes for op in operands) > 1 else []
    tables = _folded([op for op in operands if all(op is not weight for weight in weights)])
    if not tables or len(tables) > MOST_TABLES or not (found := _loop(tables, out)):
        return False
    loop, arrays, rows, shape = found
    arguments = arrays, rows, _array(weights[0].table) if weights else _ONE, _rows(target)
    work = count * max(op.table.shape[1:].numel() for op in tables)
    _in_threads(loop, arguments, result.numpy().reshape(len(result), *shape), count, work, target is None)
    return True


def suits(matrices: Tensor, *others: Tensor) -> bool:
    """Whether `on_matrices` is faster than LAPACK."""
    d = matrices.shape[-1]
    return (
        d <= SMALL and matrices.numel() >= MANY_MATRICES * d * d and all(map(_is_plain, (matrices, *others)))
    )


def on_matrices(name: str, matrices: Tensor, *others: Tensor) -> Tensor:
    """Run one of `matrix_loops`, and return its last argument, which must be contiguous."""
    from pyrotensor.ops.compiled import matrix_loops  # here, because numba would slow down every command

    d = matrices.shape[-1]
    work = np.empty((2, d, d | 1, matrix_loops.ABREAST))  # rows a power of 2 apart would share cache lines
    flat = [_array(tensor).reshape(-1, *tensor.shape[matrices.dim() - 2 :]) for tensor in (matrices, *others)]
    if not getattr(matrix_loops, name)(flat[0], work, *flat[1:]):
        raise torch.linalg.LinAlgError("a matrix is not positive definite")
    return others[-1]


def suits_chain(noise: Tensor, *others: Tensor) -> bool:
    """Whether `on_chain` is faster than a scan."""
    return len(noise) >= MANY_STEPS and noise.shape[-1] <= SMALL and all(map(_is_plain, (noise, *others)))


def on_chain(
    name: str, given: Sequence[Sequence[Tensor]], shapes: Sequence[Any], room: Sequence[Any]
) -> list[Tensor]:
    """Run one of `kalman_loops`, and return its results, which have these `shapes`."""
    from pyrotensor.ops.compiled import kalman_loops  # here, because numba would slow down every command

    results = tuple(map(np.zeros, shapes))
    getattr(kalman_loops, name)(
        *(tuple(map(_array, group)) for group in given), (*results, *map(np.zeros, room))
    )
    return list(map(torch.from_numpy, results))


def _folded(operands: Sequence[Operand]) -> list[Operand] | None:
    """The tables, with each operand that all entries share multiplied into the shortest that has its axes."""
    tables = [op for op in operands if op.axes.startswith("n")]
    for shared in (op for op in operands if not op.axes.startswith("n")):
        hosts = [k for k, op in enumerate(tables) if set(shared.axes) <= set(op.axes) and not op.outer]
        if not hosts:
            return None
        host = tables[k := min(hosts, key=lambda k: len(tables[k].table))]
        table = (
            host.table * shared.table
            if host.axes.endswith(shared.axes)
            else (torch.einsum(f"{host.axes},{shared.axes}->{host.axes}", host.table, shared.table))
        )
        tables[k] = Operand(table, host.axes, host.index)
    return tables


def _loop(
    tables: Sequence[Operand], out: str
) -> tuple[Callable[..., None], Any, Any, tuple[int, ...]] | None:
    """The loop, its tables and their rows, and the shape that it takes a row of the result to have."""
    from pyrotensor.ops.compiled import loops  # here, because numba would slow down every command

    def on(loop: Any, chosen: Sequence[Operand], *shape: int) -> Any:
        return loop, tuple(_array(op.table) for op in chosen), tuple(_rows(op.index) for op in chosen), shape

    by_axes, kinds = {op.axes[1:]: op for op in tables}, sorted({op.axes[1:] for op in tables}, key=len)
    if any(op.outer for op in tables):
        square = len(kinds) == 1 and tables[0].table.dim() == 3 and kinds[0][0].upper() == kinds[0][1]
        return (loops.widened_dots, *_widened(tables), ()) if square and not out else None
    if len(kinds) == 1 and out in ("", kinds[0]):
        flat = [Operand(op.table.reshape(len(op.table), -1).squeeze(1), "", op.index) for op in tables]
        if flat[0].table.dim() == 1:
            return on(loops.numbers, flat)
        return on(loops.products, flat, -1) if out else on(loops.dots, flat)
    if len(kinds) < len(tables):
        return None
    match [len(kind) for kind in kinds]:
        case [1, 1] if sorted(out) == sorted(kinds):
            operands = [by_axes[axis] for axis in out]
            return on(loops.outers, operands, *(op.table.shape[1] for op in operands))
        case [1, 2] if len(out) == 1 and set(kinds[1]) == {kinds[0], out}:
            return on(loops.times_matrix, [by_axes[kinds[0]], _turned(by_axes[kinds[1]], out)], -1)
        case [1, 1, 2] if not out and set(kinds[2]) == set(kinds[:2]):
            return on(loops.bilinear, [by_axes[kinds[2][0]], by_axes[kinds[2]], by_axes[kinds[2][1]]])
    return None


def _turned(matrices: Operand, last: str) -> Operand:
    return matrices if matrices.axes[-1] == last else Operand(matrices.table.mT, "", matrices.index)


def _widened(tables: Sequence[Operand]) -> tuple[Any, Any]:
    """Each table's V, m and w. One that is no cavity has rows of zeros for the last two."""
    arrays, rows = [], []
    for op in tables:
        vectors = op.outer or (op.table.new_zeros(op.table.shape[:2]),) * 2
        arrays.append(tuple(map(_array, (op.table, *vectors))))
        rows.append((_rows(op.index), *[_rows(None if op.outer else op.index)] * 2))
    return tuple(zip(*arrays, strict=True)), tuple(zip(*rows, strict=True))


def _in_threads(
    loop: Callable[..., None], arguments: tuple[Any, ...], out: np.ndarray, count: int, work: int, apart: bool
) -> None:
    """As many as torch has. Unless the entries write `apart`, each thread has its own sums."""
    threads = min(torch.get_num_threads(), work // THREAD_WORK)
    if threads < 2:
        return loop(*arguments, out, 0, count)
    outs = [out if apart else np.zeros_like(out) for _ in range(threads - 1)]
    first, *spans = pairwise(count * k // threads for k in range(threads + 1))
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [
            pool.submit(loop, *arguments, share, *span) for share, span in zip(outs, spans, strict=True)
        ]
        loop(*arguments, out, *first)
    for other, partial_sums in zip(others, outs, strict=True):
        other.result()
        if not apart:
            out += partial_sums


def _is_plain(tensor: Tensor) -> bool:
    """Whether NumPy can read it, and no gradient or `vmap` needs to follow it."""
    followed = tensor.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return type(tensor) is Tensor and tensor.is_cpu and tensor.dtype == torch.float64 and not followed


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()


def _rows(index: Index | None) -> np.ndarray:
    return _EACH if index is None else _array(index.rows)
