"""The steps of cmm's and EP's sweeps over a plan. Each is compiled once for all ranks.

A row of `d` numbers is padded with zeros to a `width` that is a multiple of four, and a matrix is `d` such
rows. A row of `reads` has an entry's number, and then where the rows begin that it multiplies.
"""

import math

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.draw_loops import FOUR, U, factorise, substitute
from pyrotensor.ops.compiled.loops import Array
from pyrotensor.ops.compiled.vectors import filled, load, rolled, store, total


@compiled
def row_sums(values: Array, reads: Array, bounds: Array, weights: Array, out: Array) -> None:
    """For each row, the weighted sum of its entries' elementwise products."""
    size = out.shape[1]
    for row in range(len(out)):
        for a in range(0, size, 4):
            summed = filled(0.0, FOUR)
            for n in range(bounds[U(row)], bounds[U(row + 1)]):
                product = filled(weights[U(reads[U(n), 0])], FOUR)
                for k in range(1, reads.shape[1]):
                    rolled()
                    product = product * load(values, reads[U(n), U(k)] + a, FOUR)
                summed = summed + product
            store(out, row * size + a, summed)


@compiled
def entry_sums(values: Array, reads: Array, size: int, out: Array) -> None:
    """For each entry, the sum of its elementwise product."""
    for n in range(len(reads)):
        summed = filled(0.0, FOUR)
        for a in range(0, size, 4):
            product = load(values, reads[U(n), 1] + a, FOUR)
            for k in range(2, reads.shape[1]):
                rolled()
                product = product * load(values, reads[U(n), U(k)] + a, FOUR)
            summed = summed + product
        out[U(n)] = total(summed)


@inlined
def _leading(values: Array, reads: Array, n: int, sizes: Array, work: Array) -> int:
    """`work[0]` times the Kronecker product of all but the last of an entry's rows. It returns its length."""
    length = 1
    for k in range(len(sizes) - 1):
        for b in range(length - 1, -1, -1):
            factor = work[U(b)]
            for a in range(0, sizes[k], 4):
                rolled()
                store(work, b * sizes[k] + a, load(values, reads[U(n), U(k + 1)] + a, FOUR) * factor)
        length *= sizes[k]
    return length


@compiled
def outer_sums(
    values: Array, reads: Array, bounds: Array, sizes: Array, work: Array, weights: Array, out: Array
) -> None:
    """Add to each row the weighted sum of its entries' Kronecker products."""
    size = sizes[len(sizes) - 1]
    for row in range(len(out)):
        for n in range(bounds[U(row)], bounds[U(row + 1)]):
            work[0], last = weights[U(reads[U(n), 0])], reads[U(n), U(len(sizes))]
            length = _leading(values, reads, n, sizes, work)
            for a in range(0, size, 4):
                part, at = load(values, last + a, FOUR), row * length * size + a
                for b in range(length):
                    store(out, at + b * size, load(out, at + b * size, FOUR) + part * work[U(b)])


@compiled
def outer_dots(
    values: Array, reads: Array, bounds: Array, sizes: Array, work: Array, table: Array, out: Array
) -> None:
    """For each entry, its Kronecker product times its row of `table`."""
    size = sizes[len(sizes) - 1]
    for row in range(len(table)):
        for n in range(bounds[U(row)], bounds[U(row + 1)]):
            work[0], last = 1.0, reads[U(n), U(len(sizes))]
            length, summed = _leading(values, reads, n, sizes, work), filled(0.0, FOUR)
            for a in range(0, size, 4):
                part, at = filled(0.0, FOUR), row * length * size + a
                for b in range(length):
                    part = part + load(table, at + b * size, FOUR) * work[U(b)]
                summed = summed + part * load(values, last + a, FOUR)
            out[U(reads[U(n), 0])] = total(summed)


@compiled
def solve(
    prior_means: Array,
    prior_precisions: Array,
    work: Array,
    means: Array,
    covariances: Array,
    precisions: Array,
    shifts: Array,
) -> float:
    """Each row's moments under a prior, which is not padded, times a message, which need not be.

    It returns the sum of the covariances' log determinants.
    """
    d, width, stride, log_det = prior_means.shape[1], means.shape[1], shifts.shape[1], 0.0
    vector = width * width
    for row in range(len(means)):
        mean, precision = U(row * (len(prior_means) > 1)), U(row * (len(prior_precisions) > 1))
        for i in range(d):
            shift = shifts[U(row), U(i)]
            for j in range(d):
                rolled()
                prior = prior_precisions[precision, U(i * d + j)]
                work[U(i * width + j)] = prior + precisions[U(row), U(i * stride + j)]
                shift += prior * prior_means[mean, U(j)]
            work[U(vector + i)] = shift
        factorise(work, d, width)
        substitute(work, d, width)
        for a in range(0, width, 4):
            rolled()
            store(means, row * width + a, load(work, vector + a, FOUR))
        for i in range(d - 1, -1, -1):  # R V is lower triangular, which gives each row from the later ones
            inverse, at = work[U(i * width + i)], (row * d + i) * width
            for a in range(i & ~3, d, 4):
                summed = filled(0.0, FOUR)
                for k in range(i + 1, d):
                    rolled()
                    summed = (
                        summed + load(covariances, (row * d + k) * width + a, FOUR) * work[U(i * width + k)]
                    )
                store(covariances, at + a, summed * -inverse)
            diagonal = inverse
            for k in range(i + 1, d):
                rolled()
                covariances[U(row), U(k * width + i)] = covariances[U(row), U(i * width + k)]
                diagonal -= work[U(i * width + k)] * covariances[U(row), U(i * width + k)]
            covariances[U(row), U(i * width + i)] = diagonal * inverse
            log_det += 2 * math.log(inverse)
    return log_det


@compiled
def refit(
    rows: Array,
    directions: Array,
    sites: Array,
    means: Array,
    seconds: Array,
    slopes: Array,
    f: Array,
    natural: Array,
    step: float,
    precisions: Array,
    shifts: Array,
) -> None:
    """Move each entry's site a `step` toward a Gaussian in f, and add it to its row's message.

    `means` and `seconds` are the moments of the entries' cavities, and `f` has f's under those.
    """
    width = means.shape[1]
    d = seconds.shape[1] // width
    for n in range(len(rows)):
        first = second = filled(0.0, FOUR)
        for a in range(0, width, 4):
            slope, image = load(slopes, n * width + a, FOUR), filled(0.0, FOUR)
            for i in range(d):
                rolled()
                image = image + load(seconds, (n * d + i) * width + a, FOUR) * slopes[U(n), U(i)]
            first, second = first + slope * load(means, n * width + a, FOUR), second + slope * image
            store(
                directions, n * width + a, load(directions, n * width + a, FOUR) * (1 - step) + slope * step
            )
        own, precision = total(first), natural[0, U(n)]
        share = step / (1 + precision * max(f[1, U(n)] - (total(second) - own * own), 0.0))
        shift = (1 - step) * sites[U(n), 1] + share * (natural[1, U(n)] - precision * (f[0, U(n)] - own))
        precision = (1 - step) * sites[U(n), 0] + share * precision
        sites[U(n), 0], sites[U(n), 1], row = precision, shift, rows[U(n)]
        for a in range(0, width, 4):
            direction = load(directions, n * width + a, FOUR)
            store(shifts, row * width + a, load(shifts, row * width + a, FOUR) + direction * shift)
            for i in range(d):
                rolled()
                at, times = (row * d + i) * width + a, precision * directions[U(n), U(i)]
                store(precisions, at, load(precisions, at, FOUR) + direction * times)


@compiled
def divide(
    rows: Array,
    directions: Array,
    sites: Array,
    means: Array,
    seconds: Array,
    work: Array,
    row_means: Array,
    covariances: Array,
) -> None:
    """Each entry's cavity: its row's belief without its site, by the Sherman-Morrison formula."""
    width = means.shape[1]
    d = seconds.shape[1] // width
    for n in range(len(rows)):
        row, first, second = rows[U(n)], filled(0.0, FOUR), filled(0.0, FOUR)
        for a in range(0, width, 4):
            direction, pull = load(directions, n * width + a, FOUR), filled(0.0, FOUR)
            for i in range(d):
                rolled()
                pull = pull + load(covariances, (row * d + i) * width + a, FOUR) * directions[U(n), U(i)]
            store(work, a, pull)
            first = first + direction * load(row_means, row * width + a, FOUR)
            second = second + direction * pull
        widening = 1 / max(1 - sites[U(n), 0] * total(second), 1e-15)
        move, growth = (sites[U(n), 0] * total(first) - sites[U(n), 1]) * widening, sites[U(n), 0] * widening
        for a in range(0, width, 4):
            pull = load(work, a, FOUR)
            mean = load(row_means, row * width + a, FOUR) + pull * move
            store(means, n * width + a, mean)
            for i in range(d):
                rolled()
                moment = load(covariances, (row * d + i) * width + a, FOUR) + pull * (growth * work[U(i)])
                moment = moment + mean * (row_means[U(row), U(i)] + work[U(i)] * move)
                store(seconds, (n * d + i) * width + a, moment)


@compiled
def moments(means: Array, covariances: Array, firsts: Array, seconds: Array) -> None:
    """Each row's E[x] and E[x x']."""
    width = means.shape[1]
    d = seconds.shape[1] // width
    for row in range(len(means)):
        for a in range(0, width, 4):
            mean = load(means, row * width + a, FOUR)
            store(firsts, row * width + a, mean)
            for i in range(d):
                rolled()
                at = (row * d + i) * width + a
                store(seconds, at, load(covariances, at, FOUR) + mean * means[U(row), U(i)])


@compiled
def scatter(centres: Array, means: Array, covariances: Array, out: Array) -> None:
    """The sum over the rows of E[(x - c)(x - c)'] / 2. Each row has a centre c, or all have one."""
    for i in range(len(out)):
        for j in range(len(out)):
            summed = 0.0
            for row in range(len(means)):
                centre = U(row * (len(centres) > 1))
                deviation = means[U(row), U(i)] - centres[centre, U(i)]
                summed += deviation * (means[U(row), U(j)] - centres[centre, U(j)])
                summed += covariances[U(row), U(i * means.shape[1] + j)]
            out[U(i), U(j)] = summed / 2
