"""The loops of `ops/interactions.py`, with the conventions of `loops.py`. Rows may be padded with zeros."""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.loops import Array, Arrays, Size, add_to, fetch, number, residual, row_of
from pyrotensor.ops.compiled.vectors import filled, load

U = np.uint64


@compiled
def spread(
    slope: Any,
    f: Arrays,
    natural: Arrays,
    size: Size,
    target: Array,
    expected: Array,
    found: Array,
    start: int,
    stop: int,
) -> None:
    """Add the covariance of each entry's `slope` to its row's sums, times beta and times alpha squared.

    The slope is a product of rows, of which data have no covariances. A row is one vector of `size`, or
    is padded to several of four.
    """
    tables, covariances, rows = slope
    d, width = (expected.shape[1], expected.shape[2]) if len(size) == 4 else (len(size), len(size))
    for n in range(start, stop):
        precision, row = number(natural[0], n), row_of(expected, target, n)
        share = 1 / (1 + precision * f[1][np.uint64(n)])
        beta, square = share * precision, (share * residual(natural, n, f[0][np.uint64(n)])) ** 2
        if len(size) > 4:
            fetch(expected, target, n, d * width)
            fetch(found, target, n, d * width)
            for k in range(len(tables)):
                if len(covariances[k]):
                    fetch(covariances[k], rows[k], n, d * width)
        for a in range(0, width, len(size)):
            for i in range(d):
                outer, covariance = filled(1.0, size), filled(0.0, size)
                for k in range(len(tables)):
                    other = row_of(tables[k], rows[k], n)
                    means = (
                        load(tables[k], other * width + a, size) * tables[k][np.uint64(other), np.uint64(i)]
                    )
                    if len(covariances[k]):
                        own = load(covariances[k], (other * d + i) * width + a, size)
                        covariance = covariance * (means + own) + outer * own
                    else:
                        covariance = covariance * means
                    outer = outer * means
                add_to(expected, (row * d + i) * width + a, covariance * beta, size)
                add_to(found, (row * d + i) * width + a, covariance * square, size)


@inlined
def _trace(left: Array, right: Array, covariances: Array, row: int) -> float:
    """That of a row's covariance times the sum of two flattened matrices."""
    result = 0.0
    for a in range(covariances.shape[1]):
        result += (left[U(row), U(a)] + right[U(row), U(a)]) * covariances[U(row), U(a)]
    return result


@compiled
def learned(covariances: Array, own: Array, sites: Array, d: int) -> float:
    """The mean share of a row's precision that two messages make up, among the rows that have any."""
    summed, count = 0.0, 0
    for row in range(len(covariances)):
        numbers = min(max(_trace(own, sites, covariances, row), 0.0), d)
        summed, count = summed + numbers, count + (numbers > 0)
    return summed / (d * max(count, 1))


@compiled
def refit(
    belief: Arrays, expected: Arrays, found: Arrays, own: Arrays, sites: Arrays, share: float, step: float
) -> None:
    """Move the `sites` a `step`, and write their product with `own` over `found`. Matrices are flattened."""
    (means, covariances), width = belief, belief[0].shape[1]
    for row in range(len(means)):
        at = U(row)
        fading = 1 / (1 + _trace(expected[0], found[0], covariances, row) ** 2 / 4)
        for i in range(covariances.shape[1] // width):
            slope = expected[1][at, U(i)] - found[1][at, U(i)]
            for j in range(width):
                a = U(i * width + j)
                slope += (found[0][at, a] - expected[0][at, a]) * means[at, U(j)]
            shift = share * expected[1][at, U(i)] + fading * slope
            sites[1][at, U(i)] += step * (shift - sites[1][at, U(i)])
            found[1][at, U(i)] = own[1][at, U(i)] + sites[1][at, U(i)]
        for b in range(covariances.shape[1]):
            sites[0][at, U(b)] += step * (share * expected[0][at, U(b)] - sites[0][at, U(b)])
            found[0][at, U(b)] = own[0][at, U(b)] + sites[0][at, U(b)]
