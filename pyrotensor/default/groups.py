"""Telling means of groups from rows that are merely repeated.

A weight is a power of the row's likelihood. If the row is the mean of w values, that power would take those
values to be all equal, and so would find the noise too small by the average weight. Such rows show
themselves: the heavier ones lie nearer to a fit that ignores the weights.
"""

import math
from dataclasses import replace
from typing import Any, cast

import scipy
import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.default.pilot import Pilot
from pyrotensor.errors import UnsupportedError
from pyrotensor.ops import shards

MOST, SWEEPS = 2**16, 10  # entries and sweeps of the fit that ignores the weights
SURE, LEAST_RATIO = 4.0, 1.5  # standard errors, and the light rows' variance over the heavy rows'
ROUNDS = 2  # of estimates. The first takes the errors of that fit for noise that all of a group shares


def with_groups(program: Any, data: Entries, seed: int, known: dict[type, Any] | None = None) -> Entries:
    """`data`, in units that say so if its values are means of as many values as their weights.

    A search keeps what was found for each class of model in `known`, and so looks only once.
    """
    sizes, likelihood = data.weights, program.likelihood
    if sizes is None or data._zeros or not (likelihood.standardises and likelihood.learns_scale):
        return data
    if min(shards.each(float(sizes.min()))) < 1 or not shards.moments(sizes)[1]:
        return data
    known, units = {} if known is None else known, data.units
    if type(program) not in known:
        known[type(program)] = _groups(program, data._spread(MOST // shards.processes()), units, seed)
    return replace(data, units=replace(units, groups=known[type(program)])) if known[type(program)] else data


def _groups(program: Any, some: Entries, units: Any, seed: int) -> tuple[float, float] | None:
    """The `groups` of the units."""
    sizes, everyones = cast(Tensor, some.weights), shards.joined(cast(Tensor, some.weights))
    try:
        pilot = Pilot(program, replace(some, weights=None, units=units), seed, sweeps=SWEEPS)
    except UnsupportedError:
        return None
    if not _shrink(shards.joined(pilot.residuals().square()), everyones):
        return None
    for turn in range(ROUNDS):
        rho = _correlation(shards.joined(pilot.residuals().square()), everyones)
        units = replace(units, groups=(1 / shards.moments(sizes / (1 - rho + sizes * rho))[0], rho))
        if turn < ROUNDS - 1:
            pilot = Pilot(program, replace(some, units=units), seed, pilot.last, SWEEPS)
    return units.groups


def _shrink(squares: Tensor, sizes: Tensor) -> bool:
    """Whether the heavier rows' residuals are smaller, both surely and by much."""
    heavy = sizes > sizes.log().mean().exp()
    if heavy.all() or not heavy.any() or not squares[heavy].median() * LEAST_RATIO < squares[~heavy].median():
        return False
    return bool(scipy.stats.spearmanr(squares.cpu(), sizes.cpu()).statistic * math.sqrt(len(squares)) < -SURE)


def _correlation(squares: Tensor, sizes: Tensor) -> float:
    """The likeliest rho, if a mean of w values has a variance in proportion to rho + (1 - rho) / w."""

    def nll(rho: float) -> float:
        variance = rho + (1 - rho) / sizes
        return float(variance.log().mean() + (squares / variance).mean().log())

    return min(torch.linspace(-12, 4, 65, dtype=torch.float64).sigmoid().tolist(), key=nll)
