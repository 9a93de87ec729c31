"""The inner loop of `ops/search.py`, which numba compiles."""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import allocating
from pyrotensor.ops.compiled.loops import Array


@allocating
def wander(
    rows: Array,
    noise: float,
    sweeps: int,
    seed: int,
    others: Array,
    values: Array,
    weights: Array,
    bounds: Array,
    ends: Array,
    biased: Array,
    variance: float,
) -> Any:
    """Gibbs sweeps over `rows`, in place, whose last column is an offset. Returns the noise's variance.

    Row j has the cells `bounds[j]` to `bounds[j + 1]`, each with its `others` rows, so that each cell
    is listed once for each table. The tables stop at the rows `ends`. Each column of a table learns its mean,
    and has the given `variance`. A `biased` table's offsets learn theirs, and another's stay 0.
    """
    np.random.seed(seed)
    d, count = rows.shape[1], len(values) // (others.shape[1] + 1)
    root, shift, centre, prior = np.empty((d, d)), np.empty(d), np.empty(d), np.full(d, 1 / variance)
    design = np.empty((d + 1, count))  # a row's cells, and then their targets
    for _ in range(sweeps):
        squares, table = 0.0, -1
        for row in range(len(rows)):
            if table < 0 or row == ends[table]:
                table += 1
                own = rows[row : ends[table]]
                for i in range(d):
                    centre[i] = own[:, i].sum() / (len(own) + (i < d - 1))
                spread = ((own[:, d - 1] - centre[d - 1]) ** 2).sum() + noise
                prior[d - 1] = len(own) / spread if biased[table] else 1e12
            first, size = bounds[row], bounds[row + 1] - bounds[row]
            for n in range(size):
                target, weight = values[first + n], weights[first + n]
                for i in range(d):
                    design[i, n] = weight
                for k in range(others.shape[1]):
                    other = others[first + n, k]
                    target -= rows[other, d - 1]
                    for i in range(d - 1):
                        design[i, n] *= rows[other, i]
                design[d, n] = weight * target
            for i in range(d):  # the Cholesky factor of the precision, and its solve with the shift
                for j in range(i + 1):
                    total = 0.0
                    for n in range(size):
                        total += design[i, n] * design[j, n]
                    total = total / noise + prior[i] * (i == j)
                    for k in range(j):
                        total -= root[i, k] * root[j, k]
                    root[i, j] = np.sqrt(max(total, prior[i])) if i == j else total / root[j, j]
                total = 0.0
                for n in range(size):
                    total += design[i, n] * design[d, n]
                total = total / noise + prior[i] * centre[i]
                for k in range(i):
                    total -= root[i, k] * shift[k]
                shift[i] = total / root[i, i]
            for i in range(d - 1, -1, -1):
                total = shift[i] + np.random.randn()
                for k in range(i + 1, d):
                    total -= root[k, i] * rows[row, k]
                rows[row, i] = total / root[i, i]
            if table == len(ends) - 1:
                for i in range(d):
                    for n in range(size):
                        design[d, n] -= design[i, n] * rows[row, i]
                for n in range(size):
                    squares += design[d, n] ** 2
        noise = (squares + 0.02) / count
    return noise
