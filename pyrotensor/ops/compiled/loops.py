"""Loops over entries, which numba compiles. `dispatch.py` says when each applies.

Each takes `tables` and the `rows` of each that the entries read. Entry n, from `start` to before `stop`, adds
`weights[n]` times its result to `out[target[n]]`. An empty index stands for n itself, and a single weight
for all of them.
"""

from typing import Any

import numpy as np
from numba import njit

Array = np.ndarray
Arrays = tuple[Array, ...]
# Sums may be taken in any order. Nothing is allocated, and counting references would cost more than the work.
_OPTIONS: Any = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
}
compiled: Any = njit(cache=True, **_OPTIONS)
inlined: Any = njit(forceinline=True, **_OPTIONS)  # for a helper whose work is less than a call's


@compiled
def _row(index: Array, n: int) -> Any:
    return np.uint64(index[n] if len(index) else n)


@compiled
def _read(tables: Arrays, rows: Arrays, n: int) -> Any:
    """Entry n's row of up to four tables. The last stands in for any that are missing."""
    b, c, d = min(1, len(tables) - 1), min(2, len(tables) - 1), len(tables) - 1
    first = tables[0][_row(rows[0], n)]
    return first, tables[b][_row(rows[b], n)], tables[c][_row(rows[c], n)], tables[d][_row(rows[d], n)]


@compiled
def _product(count: int, x: float, y: float, z: float, w: float) -> float:
    return x * (y if count > 1 else 1.0) * (z if count > 2 else 1.0) * (w if count > 3 else 1.0)


@compiled
def dots(
    tables: Arrays, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_a x[a] y[a] ..."""
    for n in range(start, stop):
        (x, y, z, w), total = _read(tables, rows, n), 0.0
        for a in range(len(x)):
            total += _product(len(tables), x[a], y[a], z[a], w[a])
        out[_row(target, n)] += weights[min(n, len(weights) - 1)] * total


@compiled
def products(
    tables: Arrays, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """x[a] y[a] ..."""
    for n in range(start, stop):
        (x, y, z, w), weight = _read(tables, rows, n), weights[min(n, len(weights) - 1)]
        sums = out[_row(target, n)]
        for a in range(len(x)):
            sums[a] += weight * _product(len(tables), x[a], y[a], z[a], w[a])


@compiled
def numbers(
    tables: Arrays, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """x y ..., where a row is one number."""
    for n in range(start, stop):
        x, y, z, w = _read(tables, rows, n)
        out[_row(target, n)] += weights[min(n, len(weights) - 1)] * _product(len(tables), x, y, z, w)


@compiled
def times_matrix(
    tables: Any, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_a x[a] M[a, b]."""
    for n in range(start, stop):
        x, matrix = tables[0][_row(rows[0], n)], tables[1][_row(rows[1], n)]
        sums, weight = out[_row(target, n)], weights[min(n, len(weights) - 1)]
        for a in range(len(x)):
            scale = weight * x[a]
            for b in range(len(sums)):
                sums[b] += scale * matrix[a, b]


@compiled
def bilinear(
    tables: Any, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_ab x[a] M[a, b] y[b]."""
    for n in range(start, stop):
        x, matrix, y = tables[0][_row(rows[0], n)], tables[1][_row(rows[1], n)], tables[2][_row(rows[2], n)]
        total = 0.0
        for a in range(len(x)):
            for b in range(len(y)):
                total += x[a] * matrix[a, b] * y[b]
        out[_row(target, n)] += weights[min(n, len(weights) - 1)] * total


@compiled
def outers(
    tables: Arrays, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """x[a] y[b]."""
    for n in range(start, stop):
        x, y = tables[0][_row(rows[0], n)], tables[1][_row(rows[1], n)]
        sums, weight = out[_row(target, n)], weights[min(n, len(weights) - 1)]
        for a in range(len(x)):
            scale = weight * x[a]
            for b in range(len(y)):
                sums[a, b] += scale * y[b]


@compiled
def widened_dots(
    tables: Any, rows: Arrays, weights: Array, target: Array, out: Array, start: int, stop: int
) -> None:
    """sum_ab X[a, b] Y[a, b] ..., where each is V + m m' + w w'. `tables` has the V, the m and the w."""
    matrices, means, widenings = tables
    for n in range(start, stop):
        (x, y, z, w), total = _read(matrices, rows[0], n), 0.0
        (mx, my, mz, mw), (wx, wy, wz, ww) = _read(means, rows[1], n), _read(widenings, rows[2], n)
        for a in range(len(x)):
            for b in range(len(x)):
                total += _product(
                    len(matrices),
                    x[a, b] + mx[a] * mx[b] + wx[a] * wx[b],
                    y[a, b] + my[a] * my[b] + wy[a] * wy[b],
                    z[a, b] + mz[a] * mz[b] + wz[a] * wz[b],
                    w[a, b] + mw[a] * mw[b] + ww[a] * ww[b],
                )
        out[_row(target, n)] += weights[min(n, len(weights) - 1)] * total
