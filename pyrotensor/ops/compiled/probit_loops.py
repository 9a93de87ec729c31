"""The probit's Gaussian integrals, from the cubic pieces of log Phi and its slope in `ops/probit.py`."""

import math

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled, inlined
from pyrotensor.ops.compiled.loops import Array

LOW, HIGH, PIECES = -40.0, 10.0, 64  # the range of the pieces, and how many there are in each unit of it


@inlined
def _cubic(pieces: Array, z: float) -> float:
    place = (min(z, HIGH) - LOW) * PIECES
    k = np.int64(place)
    t, at = place - k, np.uint64(k)
    return pieces[at, 0] + t * (pieces[at, 1] + t * (pieces[at, 2] + t * pieces[at, 3]))


@inlined
def _far_slope(z: float) -> float:
    """phi(z) / Phi(z) below the pieces, by Laplace's continued fraction."""
    return -z - 1 / (z + 2 / (z + 3 / (z + 4 / z)))


@inlined
def _log_phi(logs: Array, z: float) -> float:
    return _cubic(logs, z) if z > LOW else -z * z / 2 - math.log(_far_slope(z) * math.sqrt(math.tau))


@compiled
def tilt(logs: Array, slopes: Array, value: Array, mean: Array, variance: Array, out: Array) -> None:
    for n in range(len(value)):
        scale = (2 * value[n] - 1) / math.sqrt(1 + variance[n])
        z = scale * mean[n]
        ratio = _cubic(slopes, z) if z > LOW else _far_slope(z)
        out[0, n], out[1, n], out[2, n] = _log_phi(logs, z), scale * ratio, ratio * (ratio + z) * scale**2


@compiled
def expected(
    logs: Array, nodes: Array, weights: Array, value: Array, mean: Array, std: Array, out: Array
) -> None:
    for n in range(len(value)):
        sign, level, slope, square = 2 * value[n] - 1, 0.0, 0.0, 0.0
        for k in range(len(nodes)):
            term = weights[k] * _log_phi(logs, sign * (mean[n] + std[n] * nodes[k]))
            level, slope, square = level + term, slope + term * nodes[k], square + term * nodes[k] ** 2
        out[0, n], out[1, n], out[2, n] = level, slope / std[n], (level - square) / std[n] ** 2
