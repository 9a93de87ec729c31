"""The cdf of a weighted sum of distributions, whose batch shape is (parts, rows).

Those that are Gaussian underneath have closed forms. Any other is asked for its own `cdf`, and the density of
one that has none is summed.
"""

from collections.abc import Callable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.distributions import gated
from pyrotensor.distributions.censored import CensoredNormal
from pyrotensor.distributions.ordered import OrderedProbit
from pyrotensor.distributions.rescaled import Exponentiated, Rescaled
from pyrotensor.engine.tracing.record import unbroadcast
from pyrotensor.likelihoods.parts import Parts
from pyrotensor.likelihoods.summed import summed
from pyrotensor.ops.cumulative import (
    EVERY,
    Clamped,
    Cumulative,
    Normals,
    OfExponential,
    Point,
    Rows,
    Scaled,
    Steps,
    Sum,
)


def cumulative_of(parts: Parts) -> Cumulative:
    if closed := CLOSED.get(type(parts.fn)):
        return closed(parts, parts.fn)
    return _open(parts)


def _open(parts: Parts) -> Cumulative:
    if (levels := getattr(parts.fn.support, "levels", None)) is not None:
        return Steps(levels, parts.densities(levels[:, None].expand(-1, len(parts))).cumsum(0).mT)
    return Asked(parts) if parts.has_cdf() else summed(parts)


class Asked(Cumulative):
    """From the parts' own `cdf` and `log_prob`."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.atoms, self.is_whole = parts, parts.atoms, parts.fn.support.is_discrete

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        some, nearest = self.parts.take(rows), value.floor() if self.is_whole else value
        through, density = some.cdf(nearest), some.density(value)
        if self.is_whole:
            return Point(through, density)
        mass = density.where(some.is_atom(value), 0.0)
        return Point(through, mass, density - mass)


def _by_row(table: Tensor) -> Tensor:
    """One that broadcasts to (parts, rows), as (rows or 1, parts or 1)."""
    return torch.atleast_2d(unbroadcast(table)).mT


def _normals(parts: Parts, loc: Tensor, scale: Tensor) -> Normals:
    return Normals(_by_row(loc), _by_row(scale).to(loc), parts.weights.mT)


def _censored(parts: Parts, fn: CensoredNormal) -> Cumulative:
    normals = _normals(parts, fn.offset + fn.unit * fn.predictor, fn.unit * fn.scale)
    return Clamped(normals, fn.lower, fn.upper, parts.weights.sum(0))


def _ordered(parts: Parts, fn: OrderedProbit) -> Cumulative:
    zero, total = parts.weights.new_zeros(parts.shape[1]), parts.weights.sum(0).expand(parts.shape[1])
    below = [
        _normals(parts, fn.predictor - cut, zero.new_ones(())).at(zero).through for cut in fn.cuts.unbind(-1)
    ]
    return Steps(fn.levels, torch.stack([*below, total], 1))


def _gated(parts: Parts, fn: gated.ZeroInflated) -> Cumulative:
    if fn.support.is_discrete:
        return _open(parts)
    shut = parts.weights * torch.special.ndtr(fn.gate).expand(parts.shape)
    zero = Steps(shut.new_zeros(1), shut.sum(0)[:, None])
    return Sum(
        [zero, cumulative_of(Parts(fn.base, parts.weights - shut, parts.shape))], parts.weights.new_ones(2, 1)
    )


def _base(parts: Parts, fn: Any) -> Cumulative:
    return cumulative_of(Parts(fn.base, parts.weights, parts.shape))


CLOSED: dict[type, Callable[[Parts, Any], Cumulative]] = {
    dist.Normal: lambda parts, fn: _normals(parts, fn.loc, fn.scale),
    CensoredNormal: _censored,
    OrderedProbit: _ordered,
    gated.Hurdle: _gated,
    gated.ZeroInflated: _gated,
    Rescaled: lambda parts, fn: Scaled(
        _base(parts, fn), *(x.to(parts.weights) for x in (fn.offset, fn.unit))
    ),
    Exponentiated: lambda parts, fn: OfExponential(_base(parts, fn)),
}
