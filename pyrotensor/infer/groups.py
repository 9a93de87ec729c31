"""Telling means of groups from rows that are merely repeated.

A weight is a power of the row's likelihood. If the row is the mean of w values, that power would take those
values to be all equal, and so would find the noise too small by the average weight. Such rows show
themselves: the heavier ones lie nearer to a fit that ignores the weights.
"""

import math
from dataclasses import replace
from typing import Any, cast

import torch
from scipy.stats import spearmanr
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import UnsupportedError
from pyrotensor.infer.pilot import Pilot
from pyrotensor.ops import shards

MOST = 2**16  # entries of the fit that ignores the weights
SURE = 4.0  # standard errors


def with_groups(program: Any, data: Observations, seed: int) -> Observations:
    """`data`, in units that say so if its values are means of as many values as their weights."""
    sizes, likelihood = data._weights, program.likelihood
    if sizes is None or not (likelihood._standardises and likelihood._learns_scale):
        return data
    if min(shards.each(float(sizes.min()))) < 1 or not shards.moments(sizes)[1]:
        return data
    units, some = program._units(data), data._spread(MOST // shards.processes())
    try:
        squares = Pilot(program, replace(some, _weights=None, _units=units), seed).residuals().square()
    except UnsupportedError:
        return data
    squares, some_sizes = shards.joined(squares), shards.joined(cast(Tensor, some._weights))
    constant = bool((squares == squares[0]).all() or (some_sizes == some_sizes[0]).all())
    if constant or spearmanr(squares.cpu(), some_sizes.cpu()).statistic * math.sqrt(len(squares)) > -SURE:
        return data
    rho = _correlation(squares, some_sizes)
    average = shards.moments(sizes / (1 - rho + sizes * rho))[0]
    return data._as_stream(replace(units, groups=(1 / average, rho)))


def _correlation(squares: Tensor, sizes: Tensor) -> float:
    """The likeliest rho, if a mean of w values has a variance in proportion to rho + (1 - rho) / w."""

    def nll(rho: float) -> float:
        variance = rho + (1 - rho) / sizes
        return float(variance.log().mean() + (squares / variance).mean().log())

    return min(torch.linspace(-12, 4, 65, dtype=torch.float64).sigmoid().tolist(), key=nll)
