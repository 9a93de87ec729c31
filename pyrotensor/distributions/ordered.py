"""Ordered answers, and the cut points between them."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.pieces import Scalar
from pyrotensor.ops.intervals import FAR, draw_between, log_between, tilt_between
from pyrotensor.ops.operands import broadcast_shapes
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


class _Among(constraints.Constraint):
    is_discrete = True

    def __init__(self, levels: Tensor) -> None:
        self.levels = levels

    def check(self, value: Tensor) -> Tensor:
        return (value[..., None] == self.levels).any(-1)


class OrderedProbit(Scalar):
    """The k-th of `levels`, where N(`predictor`, 1) lies above k of the rising `cuts`, (..., levels - 1)."""

    def __init__(self, predictor: Tensor, cuts: Tensor, levels: Tensor) -> None:
        self.predictor, self.cuts, self.levels = predictor, cuts, levels
        super().__init__(predictor.shape, cuts.shape[:-1])

    @property
    def support(self) -> _Among:
        return _Among(self.levels)

    @property
    def mean(self) -> Tensor:
        scaled, total = self.predictor * 0.5**0.5, (self.levels[0] + self.levels[-1]) / 2
        for cut, step in zip((self.cuts * 0.5**0.5).unbind(-1), self.levels.diff() / 2, strict=True):
            total = torch.addcmul(total, step, (scaled - cut).erf())
        return total

    @property
    def variance(self) -> Tensor:
        above, steps = self._above(), self.levels - self.levels[0]
        return (above @ steps.square().diff() - (above @ steps.diff()) ** 2).clamp(min=0)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        hidden = self.predictor + torch.randn(self._extended_shape(sample_shape)).to(self.predictor)
        return self.levels[(hidden[..., None] > self.cuts).sum(-1)]

    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.ndtr(self._bounds(value)[1] - self.predictor) * (value >= self.levels[0])

    def log_prob(self, value: Tensor) -> Tensor:
        low, high = self._bounds(value)
        return log_between(low - self.predictor, high - self.predictor)

    def tilt(self, value: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
        return tilt_between(*self._bounds(value), mean, 1 + variance)

    def augment(self, value: Tensor, predictor: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """The hidden Gaussian value, as a precision and a shift in the predictor."""
        low, high = self._bounds(value)
        return predictor.new_ones(()), predictor + draw_between(low - predictor, high - predictor, random)

    def _above(self) -> Tensor:
        return ((self.cuts - self.predictor[..., None]) * 0.5**0.5).erfc() / 2

    def _bounds(self, value: Tensor) -> tuple[Tensor, Tensor]:
        far = self.cuts.new_full((*self.cuts.shape[:-1], 1), FAR)
        edges, rank = torch.cat([-far, self.cuts, far], -1), (value[..., None] >= self.levels[1:]).sum(-1)
        if edges.dim() == 1:
            return edges[rank], edges[rank + 1]
        shape = broadcast_shapes(edges.shape[:-1], rank.shape)
        edges, rank = edges.expand(*shape, -1), rank.expand(shape)[..., None]
        return edges.gather(-1, rank)[..., 0], edges.gather(-1, rank + 1)[..., 0]


class SortedNormal(dist.TorchDistribution):
    """Independent draws from N(0, `scale`^2), as many as the last axis has, in rising order."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.ordered_vector

    def __init__(self, scale: Tensor) -> None:
        self.scale = scale
        super().__init__(scale.shape[:-1], scale.shape[-1:], validate_args=False)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return (self.scale * torch.randn(self._extended_shape(sample_shape)).to(self.scale)).sort().values

    def log_prob(self, value: Tensor) -> Tensor:
        each = dist.Normal(torch.zeros_like(self.scale), self.scale).log_prob(value)
        return each.sum(-1) + math.lgamma(self.event_shape[0] + 1)
