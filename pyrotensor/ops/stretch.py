"""A distribution that is wider or narrower than another, and has its median and its range.

A value's *normal score* is z = Phi^-1(F(y)), which is standard normal if the cdf F is right. A *stretch* by s
has the cdf Phi(z / s). That multiplies a Gaussian's std by s, and a log-normal's std of the log.
"""

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from pyrotensor.ops.cumulative import EVERY, Cumulative, Point, Rows, of_rows

FARTHEST = 8.0  # of a normal score, beyond which a cdf has no digits


def scores_of(ranks: Tensor) -> Tensor:
    return ndtri(ranks.clamp(0, 1)).clamp(-FARTHEST, FARTHEST)


def stretched(ranks: Tensor, spread: Tensor) -> Tensor:
    """Some values of the cdf, after the stretch."""
    return ndtr(ndtri(ranks.clamp(0, 1)) / spread).where(spread != 1, ranks)


def log_gain(below: Tensor, through: Tensor, spread: Tensor) -> Tensor:
    """What it adds to the log of a value's density or probability, from the cdf before and at the value."""
    slope = scores_of((below + through) / 2) ** 2 * (1 - spread**-2) / 2 - spread.log()
    ratio = (stretched(through, spread) - stretched(below, spread)) / (through - below)
    return ratio.log().where(through - below > 1e-6, slope)


class Stretch(Cumulative):
    def __init__(self, inner: Cumulative, spread: Tensor) -> None:
        self.inner, self.spread, self.atoms, self.is_whole = inner, spread, inner.atoms, inner.is_whole

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        (ranks, mass, density), spread = self.inner.at(value, rows), of_rows(self.spread, rows)
        below, through = stretched(ranks - mass, spread), stretched(ranks, spread)
        return Point(through, through - below, density * log_gain(ranks, ranks, spread).exp())


def interpolated(x: Tensor, known: Tensor, values: Tensor) -> Tensor:
    """Along the last axis, where the `known` points rise. Beyond them it goes on in a straight line."""
    known, values = (each.contiguous() for each in torch.broadcast_tensors(known, values))
    right = torch.searchsorted(known, x.contiguous()).clamp(1, known.shape[-1] - 1)
    start, stop = known.gather(-1, right - 1), known.gather(-1, right)
    share = ((x - start) / (stop - start)).nan_to_num(0.0, 0.0, 0.0)
    return values.gather(-1, right - 1).lerp(values.gather(-1, right), share)
