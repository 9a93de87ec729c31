"""Loops over EP's sites and cavities, with the conventions of `loops.py`.

An entry's row of `sites` is its direction u, its precision and its shift. Its row of a `cavity` is V u, by
how much of that the mean moves and of its outer product the covariance grows, and what that growth adds to
f's variance. `running` has the mean and the variance of f for each entry.
"""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.loops import Array, Arrays, Size, add_to, fetch, number, residual, row_of, times
from pyrotensor.ops.compiled.vectors import filled, load, store, total


@inlined
def _mean(means: Array, row: int, cavity: Array, n: int, size: Size) -> Any:
    """That of entry n's cavity. With no `cavity`, it is the row's own."""
    mean, d = load(means, row * len(size), size), len(size)
    return mean + load(cavity, n * (d + 3), size) * cavity[np.uint64(n), d] if len(cavity) else mean


@inlined
def _slope(slope: Any, n: int, size: Size) -> Any:
    """The product of some blocks' cavity means."""
    (tables, rows, cavities), g = slope, filled(1.0, size)
    for k in range(len(tables)):
        if len(size) > 1:
            fetch(tables[k], rows[k], n, len(size))
        g = g * _mean(tables[k], row_of(tables[k], rows[k], n), cavities[k], n, size)
    return g


@inlined
def _growth(cavity: Array, n: int, g: Any, size: Size) -> float:
    d = len(size)
    if not len(cavity):
        return 0.0
    return cavity[np.uint64(n), d + 1] * total(load(cavity, n * (d + 3), size) * g) ** 2


@compiled
def slopes(slope: Any, size: Size, out: Array, start: int, stop: int) -> None:
    for n in range(start, stop):
        store(out, n * len(size), _slope(slope, n, size))


@compiled
def refit(
    slope: Any,
    block: Any,
    natural: Arrays,
    running: Arrays,
    sites: Array,
    step: float,
    size: Size,
    target: Array,
    out: Array,
    shifts: Array,
    start: int,
    stop: int,
) -> None:
    """Move each site a `step` toward the likelihood, with the rest of f integrated out, and sum the sites.

    `running` is left with the moments of that rest.
    """
    (means, covariances, cavity), d = block, len(size)
    for n in range(start, stop):
        if d > 1:
            fetch(covariances, target, n, d * d)
            fetch(out, target, n, d * d)
        at, row, g = np.uint64(n), row_of(means, target, n), _slope(slope, n, size)
        mean = running[0][at] - total(g * _mean(means, row, cavity, n, size))
        variance = running[1][at] - total(g * times(g, d, covariances, row, size))
        variance = max(variance - _growth(cavity, n, g, size), 0.0)
        running[0][at], running[1][at], precision = mean, variance, number(natural[0], n)
        share = step / (1 + precision * variance)
        store(sites, n * (d + 2), load(sites, n * (d + 2), size) * (1 - step) + g * step)
        sites[at, d] = (1 - step) * sites[at, d] + share * precision
        sites[at, d + 1] = (1 - step) * sites[at, d + 1] + share * residual(natural, n, mean)
        u = load(sites, n * (d + 2), size)  # as it is stored, so that the cavity divides out just this
        add_to(shifts, row * d, u * sites[at, d + 1], size)
        weighted = u * sites[at, d]
        for a in range(d):
            add_to(out, (row * d + a) * d, weighted * u[a], size)


@compiled
def divide(
    slope: Any, block: Any, running: Arrays, sites: Array, size: Size, target: Array, start: int, stop: int
) -> None:
    """Fill a block's `cavity` by the Sherman-Morrison formula, and add its part of f to `running`."""
    (means, covariances, cavity), d = block, len(size)
    for n in range(start, stop):
        if d > 1:
            fetch(covariances, target, n, d * d)
        at, row, g = np.uint64(n), row_of(means, target, n), _slope(slope, n, size)
        u = load(sites, n * (d + 2), size)
        pull, precision = times(u, d, covariances, row, size), np.float64(sites[at, d])
        widening = 1 / max(1 - precision * total(u * pull), 1e-15)
        store(cavity, n * (d + 3), pull)
        cavity[at, d] = (precision * total(u * load(means, row * d, size)) - sites[at, d + 1]) * widening
        cavity[at, d + 1] = precision * widening
        cavity[at, d + 2] = growth = _growth(cavity, n, g, size)
        running[0][at] += total(g * _mean(means, row, cavity, n, size))
        running[1][at] += total(g * times(g, d, covariances, row, size)) + growth


@compiled
def moments(
    slope: Any, covariances: Arrays, running: Arrays, size: Size, work: Array, start: int, stop: int
) -> None:
    """Add those of the sum of the product of the cavities in `slope`. Data has no `covariances`."""
    (tables, rows, cavities), d = slope, len(size)
    for n in range(start, stop):
        product = filled(1.0, size)
        for k in range(len(tables)):
            if d > 1 and len(covariances[k]):
                fetch(covariances[k], rows[k], n, d * d)
            mean = _mean(tables[k], row_of(tables[k], rows[k], n), cavities[k], n, size)
            pull, grown = filled(0.0, size), 0.0
            if len(cavities[k]):
                pull = load(cavities[k], n * (d + 3), size)
                grown = np.float64(cavities[k][np.uint64(n), d + 1])
            product = product * mean
            store(work, 3 * k * d, mean)
            store(work, (3 * k + 1) * d, pull)
            store(work, (3 * k + 2) * d, pull * grown)
        squares = filled(0.0, size)
        for a in range(d):
            second = filled(1.0, size)
            for k in range(len(tables)):
                moment = load(work, 3 * k * d, size) * work[3 * k * d + a]
                moment = moment + load(work, (3 * k + 1) * d, size) * work[(3 * k + 2) * d + a]
                if len(covariances[k]):
                    moment = moment + load(covariances[k], (row_of(tables[k], rows[k], n) * d + a) * d, size)
                second = second * moment
            squares = squares + second
        running[0][np.uint64(n)] += total(product)
        running[1][np.uint64(n)] += max(total(squares) - total(product) ** 2, 0.0)
