"""Loops over entries, which numba compiles. `dispatch.py` says when each applies.

Each takes `tables` and the `rows` of each that the entries read. Entry n, from `start` to before `stop`, adds
`weights[n]` times its result to `out[target[n]]`. An empty index stands for n itself, and a table of one row
for that row in every entry.
"""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.vectors import filled, load, prefetch, store, total

Array = np.ndarray
Arrays = tuple[Array, ...]
Size = tuple[int, ...]
AHEAD = 8  # entries. Their rows are on the way from memory while the present one is worked on


@inlined
def row_of(table: Array, index: Array, n: int) -> Any:
    return np.intp(index[np.uint64(n)]) if len(index) else min(n, len(table) - 1)


@inlined
def number(table: Array, n: int) -> Any:
    return table[np.uint64(min(n, len(table) - 1))]


@inlined
def residual(natural: Arrays, n: int, rest: float) -> float:
    """shift - precision `rest`. `natural` has the precisions, and the shifts as multiples of one number."""
    return number(natural[1], n) * natural[2][0] - number(natural[0], n) * rest


@inlined
def fetch(table: Array, index: Array, n: int, width: int) -> None:
    """Ask for the row that a later entry will read."""
    if n + AHEAD < len(index):
        first = index[np.uint64(n + AHEAD)] * width
        for a in range(0, width + 7, 8):
            prefetch(table, first + a)


@inlined
def add_to(out: Array, start: int, vector: Any, size: Size) -> None:
    store(out, start, load(out, start, size) + vector)


@inlined
def times(vector: Any, height: int, matrices: Array, row: int, size: Size) -> Any:
    """vector' M, for a row's matrix M of `height` by `size`."""
    result = filled(0.0, size)
    for a in range(height):
        result = result + load(matrices, (row * height + a) * len(size), size) * vector[a]
    return result


@inlined
def _product(tables: Arrays, rows: Arrays, n: int, width: int, a: int, size: Size) -> Any:
    """Some numbers, from the a-th, of the elementwise product of entry n's rows."""
    product = load(tables[0], row_of(tables[0], rows[0], n) * width + a, size)
    for k in range(1, len(tables)):
        product = product * load(tables[k], row_of(tables[k], rows[k], n) * width + a, size)
    return product


@inlined
def _sum(addends: Arrays, rows: Arrays, n: int) -> float:
    result = 0.0
    for k in range(len(addends)):
        result += addends[k][np.uint64(row_of(addends[k], rows[k], n))]
    return result


@compiled
def dots(
    tables: Arrays, rows: Arrays, weights: Array, size: Size, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_a x[a] y[a] ..., `size` numbers at a time."""
    width = tables[0].shape[1]
    whole = width - width % len(size)
    for n in range(start, stop):
        for k in range(len(tables)):
            fetch(tables[k], rows[k], n, width)
        sums = filled(0.0, size)
        for a in range(0, whole, len(size)):
            sums = sums + _product(tables, rows, n, width, a, size)
        result = total(sums)
        for a in range(whole, width):
            result += _product(tables, rows, n, width, a, (0,))[0]
        out[np.uint64(row_of(out, target, n))] += number(weights, n) * result


@compiled
def products(
    tables: Arrays, rows: Arrays, weights: Array, size: Size, target: Array, out: Array, start: int, stop: int
) -> None:
    """x[a] y[a] ..."""
    width = tables[0].shape[1]
    whole = width - width % len(size)
    for n in range(start, stop):
        for k in range(len(tables)):
            fetch(tables[k], rows[k], n, width)
        fetch(out, target, n, width)
        weight, first = number(weights, n), row_of(out, target, n) * width
        for a in range(0, whole, len(size)):
            add_to(out, first + a, _product(tables, rows, n, width, a, size) * weight, size)
        for a in range(whole, width):
            add_to(out, first + a, _product(tables, rows, n, width, a, (0,)) * weight, (0,))


@compiled
def residuals(addends: Arrays, rows: Arrays, natural: Arrays, out: Array, start: int, stop: int) -> None:
    """`out[n]` becomes shift - precision c, where c is the sum of the `addends`' numbers."""
    for n in range(start, stop):
        out[np.uint64(n)] = residual(natural, n, _sum(addends, rows, n))


@compiled
def messages(
    slope: Any,
    rest: Any,
    natural: Arrays,
    size: Size,
    target: Array,
    out: Array,
    shifts: Array,
    start: int,
    stop: int,
) -> None:
    """With f = g.x + c: precision g g' in `out`, unless it is empty, and (shift - precision c) g in `shifts`.

    g is the product of the rows of the tables in `slope`, and c is the sum of those in `rest`.
    """
    (tables, rows), (addends, addend_rows), d = slope, rest, len(size)
    for n in range(start, stop):
        for k in range(len(tables) * (d > 1)):
            fetch(tables[k], rows[k], n, d)
        g, row = _product(tables, rows, n, d, 0, size), row_of(shifts, target, n)
        add_to(shifts, row * d, g * residual(natural, n, _sum(addends, addend_rows, n)), size)
        if len(out):
            if d > 1:
                fetch(out, target, n, d * d)
            weighted = g * number(natural[0], n)
            for a in range(d):
                add_to(out, (row * d + a) * d, weighted * g[a], size)


@compiled
def times_matrix(
    tables: Any, rows: Arrays, weights: Array, size: Size, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_a x[a] M[a, b], for `size` values of b."""
    for n in range(start, stop):
        x = tables[0][np.uint64(row_of(tables[0], rows[0], n))]
        result = times(x, len(x), tables[1], row_of(tables[1], rows[1], n), size)
        add_to(out, row_of(out, target, n) * len(size), result * number(weights, n), size)


@compiled
def bilinear(
    tables: Any, rows: Arrays, weights: Array, size: Size, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_ab x[a] M[a, b] y[b]."""
    for n in range(start, stop):
        x = tables[0][np.uint64(row_of(tables[0], rows[0], n))]
        result = times(x, len(x), tables[1], row_of(tables[1], rows[1], n), size)
        y = load(tables[2], row_of(tables[2], rows[2], n) * len(size), size)
        out[np.uint64(row_of(out, target, n))] += number(weights, n) * total(result * y)


@compiled
def outers(
    tables: Arrays, rows: Arrays, weights: Array, size: Size, target: Array, out: Array, start: int, stop: int
) -> None:
    """x[a] y[b]."""
    height, width = tables[0].shape[1], len(size)
    for n in range(start, stop):
        x, first = tables[0][row_of(tables[0], rows[0], n)], row_of(out, target, n) * height
        y = load(tables[1], row_of(tables[1], rows[1], n) * width, size) * number(weights, n)
        for a in range(height):
            add_to(out, (first + a) * width, y * x[a], size)
