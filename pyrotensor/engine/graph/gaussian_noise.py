"""Gaussian noise, for which everything is in closed form."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.engine.graph.likelihood import LikelihoodFactor, Moments
from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.latents.gaussian_precision import GaussianPrecision
from pyrotensor.engine.tracing.record import unbroadcast
from pyrotensor.ops import dense, shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.deferred import Multiple
from pyrotensor.ops.offsets import working_scale
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import Tilt


def gaussian_tilt(y: Tensor, precision: Tensor, weight: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
    beta = precision * weight / (1 + precision * weight * variance)
    alpha = (y - mean) * beta
    normaliser = weight * (precision / math.tau).log() - (precision * weight * variance).log1p()
    return Tilt((normaliser - alpha * (y - mean)) / 2, alpha, beta)


@dataclass(eq=False)
class GaussianNoise(LikelihoodFactor):
    """y ~ N(f, 1 / precision). `offsets` are the labels by which f has one. `known` is f's constant."""

    precision: GaussianPrecision
    offsets: Mapping[str, Index]
    known: Tensor

    is_gaussian = is_tilted = is_augmented = True

    @cached_property
    def spread(self) -> float:
        """The square of the values' working scale, or for equal values their own square, or 1."""
        left = self.y - self.known if unbroadcast(self.known).any() else self.y
        mean, variance = shards.moments(left, self.weights)
        if variance <= 1e-28 * mean**2:
            return mean**2 or 1.0
        indexes = [(index.given, index.size) for index in self.offsets.values()]
        return working_scale(left, variance**0.5, indexes, self.weights) ** 2

    @property
    def is_proportional(self) -> bool:
        """Whether its precision doubles when all its parents do."""
        return self.precision.is_conjugate and len(self.parents) == 1

    def at_a_point(self, predictor: Predictor, beliefs: Known) -> Natural:
        return self._exact(beliefs)

    def trusted(self, predictor: Predictor, beliefs: Known, power: float) -> Natural:
        """Unknown noise has the values' spread."""
        precision = power / self.spread * self.weight if self.parents else power * self._exact(beliefs)[0]
        return precision, self._times_y(precision)

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        return gaussian_tilt(self.y, self._precision(beliefs), self.weight, mean, variance)

    def matched(self, cavity: Moments, beliefs: Known) -> Natural:
        return self._exact(beliefs)

    def variance(self, values: Mapping[str, Tensor]) -> Tensor:
        return 1 / self.precision.at(values)[..., 0, 0]

    def log_likelihood(self, f: Moments, beliefs: Known) -> Tensor:
        precision, (count, squares) = self.precision.mean(beliefs), self._statistics(f, beliefs)
        twice = (count * (precision[..., 0, 0] / math.tau).log()).sum() - (precision * squares).sum()
        return shards.total(twice / 2)[0]

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        count, squares = self._statistics(moments, beliefs)
        return shards.total(self.precision.expected_log_density(beliefs, count, squares))[0]

    def is_conjugate_to(self, parent: str) -> bool:
        return self.precision.is_conjugate

    def message_to(self, parent: str, moments: Moments, beliefs: Known) -> Natural | None:
        if not self.precision.is_conjugate:
            return None
        count, squares = self._statistics(moments, beliefs)
        shape, rate = shards.total(*self.precision.message_to(parent, beliefs, count, squares))
        return shape, rate

    def dependence_on(self, parent: str, moments: Moments, beliefs: Known) -> Dependence:
        (count, squares), values = self._statistics(moments, beliefs), typical_values(beliefs, self.parents)

        def terms(value: Tensor) -> Iterator[Tensor]:
            precision = self.precision.at(values | {parent: value})[..., 0, 0]
            yield (count * precision.log() - precision * squares[..., 0, 0]) / 2

        return Dependence(terms, sharded=True)

    def _precision(self, beliefs: Known) -> Tensor:
        return self.precision.mean(beliefs)[..., 0, 0]

    def _exact(self, beliefs: Known) -> Natural:
        precision = self._precision(beliefs) * self.weight
        return precision, self._times_y(precision)

    def _times_y(self, precision: Tensor) -> Tensor:
        if precision.numel() == 1 and len(self.y) >= dense.MANY:
            return Multiple.of(self.y, precision)
        return precision * self.y

    def _statistics(self, moments: Moments, beliefs: Known) -> tuple[Tensor, Tensor]:
        """The entries' count and their expected squared residuals, each summed to the precision's shape."""
        shape = self.precision.mean(beliefs).shape
        if shape.numel() == self.weight.numel() == 1:
            count, squares = self.weight * len(self.y), self.weight * moments.squares(self.y)
            return count.reshape(shape[:-2]), squares.reshape(shape)
        mean, variance = moments
        count = self.weight.expand_as(self.y)
        squares = torch.sub(self.y, mean, out=dispatch.empty(mean)).square_().add_(variance).mul_(self.weight)
        return count.sum_to_size(shape[:-2]), squares[:, None, None].sum_to_size(shape)
