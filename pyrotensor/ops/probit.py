"""The probit's integrals in compiled loops, which read log Phi from a table that is right to 1e-11."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, quadrature
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.deferred import whole
from pyrotensor.ops.sites import Tilt

MANY = 2**8  # entries, from which the loops are worth loading
LEAST_WEIGHT = 1e-18  # of a node that counts, since log Phi falls no faster than a square


def suits(value: Tensor, mean: Tensor, variance: Tensor) -> bool:
    alike = value.dim() == 1 and value.shape == mean.shape == variance.shape
    return alike and len(value) >= MANY and all(map(dispatch.is_plain, (value, mean, variance)))


def tilt(value: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
    out = np.empty((3, len(value)))
    compiled.probit_loops.tilt(*_pieces(), *_arrays(value, mean, variance), out)
    return Tilt(*map(torch.from_numpy, out))


def expected_derivatives(value: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
    """Those of `ops/quadrature.py`, at the same nodes."""
    nodes, weights = (part.numpy() for part in quadrature.rule_for(mean, quadrature.EXPECTED_NODES))
    counts, out = weights > LEAST_WEIGHT, np.empty((3, len(value)))
    given = _arrays(value, mean, variance.clamp(min=quadrature.MIN_VARIANCE).sqrt())
    compiled.probit_loops.expected(_pieces()[0], nodes[counts], weights[counts], *given, out)
    return tuple(map(torch.from_numpy, out))


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(whole(tensor).numpy()) for tensor in tensors]


@cache
def _pieces() -> tuple[np.ndarray, ...]:
    """The coefficients of log Phi and of its slope in each piece, through four of Chebyshev's points."""
    loops, points = compiled.probit_loops, np.array([0, 0.25, 0.75, 1])
    z = loops.LOW + (np.arange((loops.HIGH - loops.LOW) * loops.PIECES + 1)[:, None] + points) / loops.PIECES
    logs = torch.special.log_ndtr(torch.from_numpy(z)).numpy()
    slopes = (2 / np.pi) ** 0.5 / torch.special.erfcx(torch.from_numpy(-z / 2**0.5)).numpy()
    vandermonde = np.vander(points, increasing=True)
    return tuple(np.ascontiguousarray(np.linalg.solve(vandermonde, each.T).T) for each in (logs, slopes))
