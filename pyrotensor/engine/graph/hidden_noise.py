"""Gaussian noise, where of some values only an interval is known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.graph.ruled_likelihood import RuledLikelihood
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.latents.gaussian_precision import GaussianPrecision
from pyrotensor.ops import quadrature, shards
from pyrotensor.ops.intervals import tilt_between
from pyrotensor.ops.plan.layout import Intervals

NODES = 8  # of f, at each interval


@dataclass(eq=False)
class HiddenNoise(RuledLikelihood):
    """That of an `IntervalNormal`. Only its intervals need quadrature, and a plan's loops can sample it."""

    precision: GaussianPrecision

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rows = self.fn.hidden.nonzero()[:, 0]
        self.low, self.high = self.fn.low[self.rows], self.fn.high[self.rows]

    @property
    def intervals(self) -> Intervals | None:
        return Intervals(*(x.numpy() for x in (self.rows, self.low, self.high))) if self.unweighted else None

    def variance(self, values: Mapping[str, Tensor]) -> Tensor:
        return 1 / self.precision.at(values)[..., 0, 0]

    def message_to(self, parent: str, moments: Moments, beliefs: Known) -> Natural | None:
        """A step of EM, from the expected squares of the hidden residuals. A sampler needs exact terms."""
        if moments.is_certain or not self.precision.is_conjugate:
            return None
        (mean, variance), precision = moments, self.precision.mean(beliefs)
        noise, squares = self._noise(beliefs)[self.rows], (self.y - mean).square() + variance
        weights, (_, slope, curvature) = self._at_nodes(mean, variance, noise)
        squares[self.rows] = noise + noise**2 * (weights @ (slope**2 - curvature))
        count = self.weight.expand_as(self.y).sum_to_size(precision.shape[:-2])
        squares = (self.weight * squares)[:, None, None].sum_to_size(precision.shape)
        shape, rate = shards.total(*self.precision.message_to(parent, beliefs, count, squares))
        return shape, rate

    def _expected(self, mean: Tensor, variance: Tensor, beliefs: Known) -> tuple[Tensor, ...]:
        noise = self._noise(beliefs)
        log_density = -(((self.y - mean).square() + variance) / noise + (math.tau * noise).log()) / 2
        weights, hidden = self._at_nodes(mean, variance, noise[self.rows])
        pairs = zip((log_density, (self.y - mean) / noise, 1 / noise), hidden, strict=True)
        return tuple(self.weight * seen.index_put((self.rows,), weights @ each) for seen, each in pairs)

    def _noise(self, beliefs: Known) -> Tensor:
        return (1 / self.precision.mean(beliefs)[..., 0, 0]).expand_as(self.y)

    def _at_nodes(self, mean: Tensor, variance: Tensor, noise: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The nodes' weights, and each interval's log probability there, with its slope and its curvature."""
        nodes, weights = quadrature.gauss_hermite(NODES, mean.dtype, mean.device)
        std = torch.broadcast_to(variance, mean.shape)[self.rows].sqrt()
        return weights, tilt_between(self.low, self.high, mean[self.rows] + std * nodes[:, None], noise)
