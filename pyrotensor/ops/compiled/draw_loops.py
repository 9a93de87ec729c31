"""The steps of a Gibbs sweep over a plan, which `ops/plan/layout.py` describes.

Each is compiled once for all ranks, and works on four numbers at a time. So a row may be read or written past
its end, into room that nothing else depends on. The random numbers are drawn by the caller.
"""

import math

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled
from pyrotensor.ops.compiled.loops import AHEAD, Array
from pyrotensor.ops.compiled.vectors import filled, load, prefetch, store, total

FOUR = (0, 0, 0, 0)
U = np.uint64  # an index that cannot be negative saves a test


@compiled
def factorise(work: Array, d: int, width: int) -> None:
    """`work` holds a square of some `width`, and then a vector. The first `d` numbers of each row count.

    The matrix A becomes the upper R of A = R'R, with reciprocals on its diagonal, and the vector b R'^-1 b.
    """
    for k in range(d):
        at = k * width
        inverse = 1 / math.sqrt(max(work[U(at + k)], 1e-300))
        for j in range(k & ~3, d, 4):
            store(work, at + j, load(work, at + j, FOUR) * inverse)
        solved = work[U(width * width + k)] * inverse
        for i in range(k + 1, d):
            share = -work[U(at + i)]
            work[U(width * width + i)] += share * solved
            for j in range(i & ~3, d, 4):
                store(work, i * width + j, load(work, i * width + j, FOUR) + load(work, at + j, FOUR) * share)
        work[U(at + k)], work[U(width * width + k)] = inverse, solved


@compiled
def substitute(work: Array, d: int, width: int) -> None:
    """After `factorise`, the vector z becomes R^-1 z."""
    for k in range(d - 1, -1, -1):
        value = work[U(width * width + k)] * work[U(k * width + k)]
        work[U(width * width + k)] = value
        for i in range(k):
            work[U(width * width + i)] -= work[U(i * width + k)] * value


@compiled
def rows(
    values: Array,
    state: Array,
    blocks: Array,
    reads: Array,
    bounds: Array,
    normals: Array,
    stay: Array,
    work: Array,
    first: int,
    last: int,
) -> None:
    """Draw some rows of a `Group` from their conditionals, and move the entries' f with them.

    A draw keeps the share `stay[0]` of the old row's distance from the conditional mean.
    """
    size, d = blocks[0, 1], blocks[0, 1] + blocks[1, 1]
    width, entries, operands = (d + 3) & ~3, len(reads), reads.shape[1]
    vector, slopes = width * width, (width + 1) * width
    stride = width + 4  # an entry's slope, and then the likelihood's curvature and its pull
    for row in range(first, last):
        start, count = bounds[U(row)], bounds[U(row + 1)] - bounds[U(row)]
        for n in range(count):
            at, later = slopes + n * stride, min(start + n + AHEAD, entries - 1)
            for k in range(1, operands):
                prefetch(values, reads[U(later), U(k)])
            prefetch(state, 3 * reads[U(later), 0])
            for a in range(0, size, 4):
                slope = filled(1.0, FOUR)
                for k in range(1, operands):
                    slope = slope * load(values, reads[U(start + n), U(k)] + a, FOUR)
                store(work, at + a, slope)
            entry = U(reads[U(start + n), 0])
            work[U(at + size)], work[U(at + width + 1)] = 1.0, state[entry, 1]
            work[U(at + width + 2)] = state[entry, 2] - state[entry, 1] * state[entry, 0]
        for i in range(0, d, 4):
            for j in range(i, d, 4):
                s0 = s1 = s2 = s3 = pull = filled(0.0, FOUR)
                for at in range(slopes, slopes + count * stride, stride):
                    slope = load(work, at + j, FOUR)
                    pull, slope = pull + slope * work[U(at + width + 2)], slope * work[U(at + width + 1)]
                    s0, s1 = s0 + slope * work[U(at + i)], s1 + slope * work[U(at + i + 1)]
                    s2, s3 = s2 + slope * work[U(at + i + 2)], s3 + slope * work[U(at + i + 3)]
                at = i * width + j
                store(work, at, s0)
                store(work, at + width, s1)
                store(work, at + 2 * width, s2)
                store(work, at + 3 * width, s3)
                store(work, vector + j, pull)
        for b in range(2):
            own, e, corner = blocks[b, 0] + row * blocks[b, 1], blocks[b, 1], b * size
            mean, precision = blocks[b, 2] + row * blocks[b, 3], blocks[b, 4] + row * blocks[b, 5]
            for i in range(e):
                deviation = values[U(mean + i)] - values[U(own + i)]
                for j in range(e):
                    work[U((corner + i) * width + corner + j)] += values[U(precision + i * e + j)]
                    work[U(vector + corner + j)] += values[U(precision + i * e + j)] * deviation
        factorise(work, d, width)
        spread = math.sqrt(1 - stay[0] ** 2)
        for i in range(d):
            work[U(vector + i)] = (1 - stay[0]) * work[U(vector + i)] + spread * normals[U(row * d + i)]
        substitute(work, d, width)
        for i in range(d):
            values[U(blocks[0, 0] + row * size + i if i < size else blocks[1, 0] + row)] += work[
                U(vector + i)
            ]
        for i in range(d, width):
            work[U(vector + i)] = 0.0
        for n in range(count):
            rise = filled(0.0, FOUR)
            for a in range(0, d, 4):
                rise = rise + load(work, slopes + n * stride + a, FOUR) * load(work, vector + a, FOUR)
            state[U(reads[U(start + n), 0]), 0] += total(rise)


@compiled
def parents(
    values: Array, block: Array, count: int, priors: Array, normals: Array, gammas: Array, work: Array
) -> None:
    """Draw the mean and then the precision that `count` rows share, as `Parents` describes them."""
    table, d, mean, precision = block[0], block[1], block[2], block[4]
    width = (d + 3) & ~3
    vector = width * width
    if priors[2 * d, 0] == priors[2 * d, 0]:  # or the mean is known
        for i in range(d):
            work[U(vector + i)] = priors[2 * d, i]
        for i in range(d):
            summed = 0.0
            for row in range(count):
                summed += values[U(table + row * d + i)]
            for j in range(d):
                work[U(i * width + j)] = priors[d + i, j] + count * values[U(precision + i * d + j)]
                work[U(vector + j)] += values[U(precision + i * d + j)] * summed
        factorise(work, d, width)
        for i in range(d):
            work[U(vector + i)] += normals[U(d * d + i)]
        substitute(work, d, width)
        for i in range(d):
            values[U(mean + i)] = work[U(vector + i)]
    if not len(gammas):
        return
    for i in range(d):
        centre = values[U(mean + i)]
        for j in range(0, d, 4):
            scatter, back = filled(0.0, FOUR), load(values, mean + j, FOUR) * -1.0
            for at in range(table, table + count * d, d):
                scatter = scatter + (load(values, at + j, FOUR) + back) * (values[U(at + i)] - centre)
            store(work, i * width + j, scatter * 0.5 + load(priors, i * d + j, FOUR))
            store(work, vector + j, filled(0.0, FOUR))
        for j in range(d):
            values[U(precision + i * d + j)] = 0.0
            work[U(i * width + j)] *= (i == j) or priors[2 * d + 1, 0]
    factorise(work, d, width)
    for column in range(d):  # Bartlett's decomposition
        for i in range(d):
            below = normals[U(column * d + i)] * 0.5**0.5 * priors[2 * d + 1, 0] * (i > column)
            work[U(vector + i)] = math.sqrt(max(gammas[U(i)], 1e-150)) if i == column else below
        substitute(work, d, width)
        for i in range(d):
            for j in range(d):
                values[U(precision + i * d + j)] += work[U(vector + i)] * work[U(vector + j)]


@compiled
def noise(
    precisions: Array, state: Array, data: Array, places: Array, rates: Array, normals: Array, gammas: Array
) -> float:
    """Draw a `Noise`'s precisions, unless there are no `gammas`, and give each entry its Gaussian in f.

    Each residual is first split at random among the components. It returns the log likelihood.
    """
    parts, learned = places.shape[1], len(gammas)
    for j in range(learned):
        rates[1, j] = rates[0, j]
    for n in range(len(state) * (learned > 0)):
        left, variance = data[U(n), 0] - state[U(n), 0], 0.0
        for k in range(parts * (parts > 1)):
            variance += data[U(n), U(2 + k)] / precisions[U(places[U(n), U(k)])]
        for k in range(parts):
            part = left
            if k < parts - 1:
                own = data[U(n), U(2 + k)] / precisions[U(places[U(n), U(k)])]
                rest = max(variance - own, 0.0)
                part = (
                    left * own + math.sqrt(own * rest * variance) * normals[U(n * (parts - 1) + k)]
                ) / variance
                left, variance = left - part, rest + 1e-300
            rates[1, U(places[U(n), U(k)])] += data[U(n), 1] * part**2 / (2 * data[U(n), U(2 + k)])
    for j in range(learned):
        precisions[j] = max(gammas[j], 1e-150) / rates[1, j]
    twice, last, log = 0.0, 0.0, 0.0
    for n in range(len(state)):
        variance = 0.0
        for k in range(parts):
            variance += data[U(n), U(2 + k)] / precisions[U(places[U(n), U(k)])]
        if variance != last:
            last, log = variance, math.log(math.tau * variance)
        state[U(n), 1] = data[U(n), 1] / variance
        state[U(n), 2] = state[U(n), 1] * data[U(n), 0]
        twice -= data[U(n), 1] * log + state[U(n), 1] * (data[U(n), 0] - state[U(n), 0]) ** 2
    return twice / 2


@compiled
def kronecker(values: Array, reads: Array, sizes: Array, out: Array) -> None:
    """Each entry's Kronecker product of the rows that it `reads`, which have these `sizes`."""
    for n in range(len(reads)):
        out[U(n), 0], length = 1.0, 1
        for k in range(len(sizes) - 1, -1, -1):
            for a in range(sizes[k] - 1, -1, -1):
                factor = values[U(reads[U(n), U(k)] + a)]
                for b in range(length):
                    out[U(n), U(a * length + b)] = factor * out[U(n), U(b)]
            length *= sizes[k]
