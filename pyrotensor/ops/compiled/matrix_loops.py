"""Loops over many small positive definite matrices, which numba compiles.

LAPACK spends longer on calling than on such a matrix. Here one instruction works on several of them: `work`
is (2, d, d or more, ABREAST), with the matrices side by side. Each returns whether all were
positive definite.
"""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled
from pyrotensor.ops.compiled.loops import Array

ABREAST = 64


@compiled
def _cholesky(matrices: Array, added: Array, start: int, root: Array) -> Any:
    """Of each matrix plus `added`. Fill the lower triangle of `root`, with reciprocals on its diagonal."""
    d, positive = len(root), True
    for m in range(ABREAST):
        matrix = matrices[min(start + m, len(matrices) - 1)]
        for i in range(d):
            for j in range(i + 1):
                root[i, j, m] = matrix[i, j] + added[i, j]
    for i in range(d):
        for j in range(i + 1):
            for k in range(j):
                for m in range(root.shape[2]):
                    root[i, j, m] -= root[i, k, m] * root[j, k, m]
            for m in range(root.shape[2]):
                if i == j:
                    positive &= root[i, i, m] > 0
                    root[i, i, m] = 1 / np.sqrt(root[i, i, m])
                else:
                    root[i, j, m] *= root[j, j, m]
    return positive


@compiled
def _inverse_root(root: Array, inverse: Array) -> None:
    for i in range(len(root)):
        for j in range(i + 1):
            for m in range(root.shape[2]):
                inverse[i, j, m] = root[i, i, m] * (i == j)
            for k in range(j, i):
                for m in range(root.shape[2]):
                    inverse[i, j, m] -= root[i, k, m] * inverse[k, j, m] * root[i, i, m]


@compiled
def inverses(matrices: Array, work: Array, out: Array, added: Array) -> Any:
    (result, root), d, positive = (work[0], work[1]), work.shape[1], True
    for start in range(0, len(matrices), ABREAST):
        positive &= _cholesky(matrices, added, start, result)
        _inverse_root(result, root)
        for i in range(d):
            for j in range(i + 1):
                for m in range(work.shape[3]):
                    result[i, j, m] = 0.0
                for k in range(i, d):
                    for m in range(work.shape[3]):
                        result[i, j, m] += root[k, i, m] * root[k, j, m]
        for m in range(min(ABREAST, len(matrices) - start)):
            for i in range(d):
                for j in range(i + 1):
                    out[start + m, i, j] = out[start + m, j, i] = result[i, j, m]
    return positive


@compiled
def diagonals(matrices: Array, work: Array, out: Array, added: Array) -> Any:
    """Those of the Cholesky factors."""
    positive = True
    for start in range(0, len(matrices), ABREAST):
        positive &= _cholesky(matrices, added, start, work[0])
        for m in range(min(ABREAST, len(matrices) - start)):
            for i in range(out.shape[1]):
                out[start + m, i] = 1 / work[0, i, i, m]
    return positive


@compiled
def solutions(matrices: Array, work: Array, shifts: Array, out: Array, added: Array) -> Any:
    """L'^-1 (L^-1 shift + noise), for the Cholesky factors L. `out` holds the noise at first."""
    (root, x), d, positive = (work[0], work[1, 0]), work.shape[1], True
    for start in range(0, len(matrices), ABREAST):
        positive &= _cholesky(matrices, added, start, root)
        count = min(ABREAST, len(matrices) - start)
        for i in range(d):
            for m in range(count):
                x[i, m] = shifts[start + m, i]
            for k in range(i):
                for m in range(count):
                    x[i, m] -= root[i, k, m] * x[k, m]
            for m in range(count):
                x[i, m] *= root[i, i, m]
        for i in range(d - 1, -1, -1):
            for m in range(count):
                x[i, m] += out[start + m, i]
            for k in range(i + 1, d):
                for m in range(count):
                    x[i, m] -= root[k, i, m] * x[k, m]
            for m in range(count):
                out[start + m, i] = x[i, m] = x[i, m] * root[i, i, m]
    return positive


@compiled
def images(matrices: Array, work: Array, vectors: Array, out: Array) -> Any:
    """Each matrix times its vector. These may be any square matrices."""
    for m in range(len(matrices)):
        for i in range(out.shape[1]):
            result = 0.0
            for j in range(vectors.shape[1]):
                result += matrices[m, i, j] * vectors[m, j]
            out[m, i] = result
    return True


@compiled
def second_moments(matrices: Array, work: Array, vectors: Array, out: Array) -> Any:
    """The upper triangle of each matrix plus its vector's outer product."""
    d = vectors.shape[1]
    for m in range(len(matrices)):
        first = 0
        for i in range(d):
            row, vector, packed = matrices[m, i, i:], vectors[m, i:], out[m, first:]
            for j in range(d - i):
                packed[j] = row[j] + vector[0] * vector[j]
            first += d - i
    return True


@compiled
def symmetric(matrices: Array, work: Array, triangles: Array, positions: Array) -> Any:
    """Fill each matrix from its upper triangle, in which `positions` has the place of each number."""
    for m in range(len(matrices)):
        for i in range(matrices.shape[1]):
            for j in range(matrices.shape[2]):
                matrices[m, i, j] = triangles[m, np.uint64(positions[i, j])]
    return True
