"""The steps of `ops/statespace/kalman.py`, one after another, which numba compiles.

On one core that takes a third of a scan's arithmetic, and none of its calls. Each loop fills its `outputs`,
which start at zero: the fields of `Filtered` or of `Smoothed`, and then some room to work in.
"""

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.loops import Array, Arrays


@inlined
def _add(out: Array, left: Array, right: Array, sign: float) -> None:
    """out += sign left right."""
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            weight = sign * left[i, k]
            for j in range(out.shape[1]):
                out[i, j] += weight * right[k, j]


@inlined
def _add_transposed(out: Array, left: Array, right: Array, sign: float) -> None:
    """out += sign left right'."""
    for i in range(len(left)):
        for j in range(len(right)):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            out[i, j] += sign * total


@inlined
def _copy(out: Array, source: Array) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]


@inlined
def _add_moved(out: Array, transition: Array, matrix: Array) -> None:
    """out += (A kron I) matrix. Most of a sum's or a season's A is zero."""
    d = len(out) // len(transition)
    for i in range(len(transition)):
        for k in range(len(transition)):
            weight = transition[i, k]
            for a in range(d if weight else 0):
                target, source = out[i * d + a], matrix[k * d + a]
                for j in range(len(target)):
                    target[j] += weight * source[j]


@inlined
def _move_columns(out: Array, transition: Array, symmetric: Array) -> None:
    """out = symmetric (A kron I)'."""
    out.fill(0.0)
    _add_moved(out, transition, symmetric)
    for i in range(len(out)):
        for j in range(i):
            out[i, j], out[j, i] = out[j, i], out[i, j]


@inlined
def _add_moved_twice(out: Array, transition: Array, symmetric: Array, work: Array) -> None:
    _move_columns(work, transition, symmetric)
    _add_moved(out, transition, work)


@inlined
def _mirror(matrix: Array) -> None:
    """The upper triangle stands for both."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


@inlined
def _invert(matrix: Array, inverse: Array) -> None:
    """By Gauss and Jordan, with pivots. `matrix` is used up."""
    d = len(matrix)
    for i in range(d):
        inverse[i, i] = 1.0
    for k in range(d):
        pivot = k
        for i in range(k + 1, d):
            pivot = i if abs(matrix[i, k]) > abs(matrix[pivot, k]) else pivot
        scale = 1 / matrix[pivot, k]
        for j in range(d):
            matrix[pivot, j], matrix[k, j] = matrix[k, j], scale * matrix[pivot, j]
            inverse[pivot, j], inverse[k, j] = inverse[k, j], scale * inverse[pivot, j]
        for i in range(d):
            if i != k:
                weight = matrix[i, k]
                for j in range(d):
                    matrix[i, j] -= weight * matrix[k, j]
                    inverse[i, j] -= weight * inverse[k, j]


@compiled
def filter_steps(chain: Arrays, outputs: Arrays) -> None:
    transition, noise, offset, precision, shift = chain
    means, covariances, predicted, remaining, alpha, beta, before, work, spread, surprise, weighed = outputs
    d = len(spread)
    values, to_rest = before[:d], before[:d, d:].T
    for k in range(len(noise)):
        mean, covariance, site, left = means[k], covariances[k], precision[k], remaining[k]
        _copy(mean, offset[k])
        _copy(before, noise[k])
        if k:
            _add_moved(mean, transition[k], means[k - 1])
            _add_moved_twice(before, transition[k], covariances[k - 1], work)
        _copy(predicted[k], mean)
        spread.fill(0.0)
        for i in range(d):
            spread[i, i] = 1.0
        _add(spread, site, values, 1.0)
        _invert(spread, left)
        _copy(surprise, shift[k])
        _add(surprise, site, mean, -1.0)
        _add(alpha[k], left, surprise, 1.0)
        _add(beta[k], left, site, 1.0)
        _add(mean, values.T, alpha[k], 1.0)
        _add(covariance, left.T, values, 1.0)  # no subtraction, so the values' variances stay positive
        weighed.fill(0.0)
        _add(weighed, beta[k], values, 1.0)
        _copy(covariance[d:], before[d:])
        _add(covariance[d:], to_rest, weighed, -1.0)
        _mirror(covariance)


@compiled
def smoother_steps(chain: Arrays, filtered: Arrays, outputs: Arrays) -> None:
    transition, precision = chain
    filtered_means, filtered_covariances, _, remaining, site_alpha, site_beta = filtered
    means, covariances, alphas, betas, alpha, beta, work, top, back = outputs
    d = len(top)
    for k in range(len(means) - 1, -1, -1):
        covariance, values = covariances[k], filtered_covariances[k, :d]
        new_alpha, new_beta = alphas[k], betas[k]
        _copy(means[k], filtered_means[k])
        _add(means[k], filtered_covariances[k], alpha, 1.0)
        top.fill(0.0)
        _add(top, values, beta, 1.0)
        _copy(covariance, values)
        _add_transposed(covariance, top, values, -1.0)
        _mirror(covariance)
        back.fill(0.0)
        _add(back, precision[k], values, -1.0)
        _copy(back[:, :d], remaining[k])
        _copy(new_alpha, alpha)
        _copy(new_alpha[:d], site_alpha[k])
        _add(new_alpha, back, alpha, 1.0)
        top.fill(0.0)
        _add(top, back, beta, 1.0)
        _copy(new_beta, beta)
        _copy(new_beta[:d], top)
        _copy(new_beta[:d, :d], site_beta[k])
        _add_transposed(new_beta, top, back, 1.0)
        _mirror(new_beta)
        alpha.fill(0.0)
        beta.fill(0.0)
        _add_moved(alpha, transition[k].T, new_alpha)
        _add_moved_twice(beta, transition[k].T, new_beta, work)


@compiled
def slope_steps(given: Arrays, outputs: Arrays) -> None:
    transition, filtered_covariances, means, alphas, betas = given
    by_transition, by_noise, moved = outputs
    p, n = transition.shape[1], len(moved)
    d = n // p
    for k in range(len(means)):
        _move_columns(moved, transition[k], filtered_covariances[k - 1])
        for a in range(d):
            for i in range(p):
                alpha, beta = alphas[k, i * d + a, 0], betas[k, i * d + a]
                for j in range(p):
                    total, row = alpha * means[k - 1, j * d + a, 0], moved[j * d + a]
                    for m in range(n):
                        total -= beta[m] * row[m]
                    by_transition[k, i, j] += total
                    by_noise[k, i, j] += (alpha * alphas[k, j * d + a, 0] - beta[j * d + a]) / 2
