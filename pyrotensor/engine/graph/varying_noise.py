"""Gaussian noise whose size has a predictor of its own."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.engine.graph.any_likelihood import AnyLikelihood, Grid
from pyrotensor.engine.graph.gaussian_noise import gaussian_tilt
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.tracing.record import Node, replay
from pyrotensor.ops import shards
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import Tilt


@dataclass(eq=False)
class Location(AnyLikelihood):
    """As a function of the mean f. It is Gaussian, with the expected precision of the noise's `scale`."""

    scale: Any

    is_tilted = is_augmented = True

    @property
    def spread(self) -> float:
        return shards.moments(self.y, self.weights)[1] or 1.0

    def natural(self, predictor: Predictor, beliefs: Known, is_first: bool) -> Natural:
        return self._gaussian(beliefs, certain=False)

    def at_a_point(self, predictor: Predictor, beliefs: Known) -> Natural:
        return self._gaussian(beliefs, certain=True)

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        return gaussian_tilt(self.y, self._precision(beliefs, certain=False), self.weight, mean, variance)

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        log_density = self.log_density(beliefs, moments.is_certain)
        return shards.total(log_density(_stand_in(self.y, *moments)).sum())[0]

    def _gaussian(self, beliefs: Known, certain: bool) -> Natural:
        precision = self.weight * self._precision(beliefs, certain)
        return precision, precision * self.y

    def _precision(self, beliefs: Known, certain: bool) -> Tensor:
        values = typical_values(beliefs, self.parents)
        return self._grid(beliefs, certain).average(lambda given: replay(self.scale, given) ** -2, values)


@dataclass(eq=False)
class Scale(AnyLikelihood):
    """As a function of a predictor in the noise's size. It needs only one node of the mean, `location`."""

    location: Node

    def _grid(self, beliefs: Known, certain: bool) -> Grid:
        if certain or len(self.others) > 1:
            return super()._grid(beliefs, certain)
        mean, std = self._moments(self.location, beliefs)
        return Grid({self.location: _stand_in(self.y, mean, std**2)})


def _stand_in(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The f whose squared residual is the expected one."""
    return y + ((y - mean).square() + variance).sqrt()
