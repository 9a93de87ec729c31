"""Gaussian noise whose size has a predictor of its own."""

from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.graph.any_likelihood import AnyLikelihood
from pyrotensor.engine.graph.gaussian_noise import gaussian_tilt
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.tracing.record import Node, replay
from pyrotensor.ops import shards
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


class Location(AnyLikelihood):
    """As a function of the mean f. It is Gaussian, with the expected precision of the noise's `scale`."""

    is_tilted = is_augmented = True

    def __init__(self, *arguments: Any) -> None:
        *usual, self.scale = arguments
        super().__init__(*usual)

    @property
    def spread(self) -> float:
        return shards.moments(self.y, self.weights)[1] or 1.0

    def natural(self, predictor: Predictor, beliefs: Known, is_first: bool) -> Natural:
        return self._gaussian(beliefs, certain=False)

    def at_a_point(self, predictor: Predictor, beliefs: Known) -> Natural:
        return self._gaussian(beliefs, certain=True)

    def augment(self, predictor: Predictor, beliefs: Known, random: Random) -> Natural:
        return self._gaussian(beliefs, certain=True)

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        return gaussian_tilt(self.y, self._precision(beliefs, certain=False), self.weight, mean, variance)

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        return shards.total(self.log_density(beliefs, moments.is_certain)(_stand_in(self.y, *moments)).sum())[
            0
        ]

    def _gaussian(self, beliefs: Known, certain: bool) -> Natural:
        precision = self.weight * self._precision(beliefs, certain)
        return precision, precision * self.y

    def _precision(self, beliefs: Known, certain: bool) -> Tensor:
        nodes, weights = self._other_nodes(beliefs, certain)
        values: dict[Any, Tensor] = {**typical_values(beliefs, self.parents)}

        def at(*others: Tensor) -> Tensor:
            return replay(self.scale, values | dict(zip(nodes, others, strict=True))) ** -2

        return at(*nodes.values()) if weights is None else weights @ torch.vmap(at)(*nodes.values())


class Scale(AnyLikelihood):
    """As a function of a predictor in the noise's size. It needs only one node of the mean, `location`."""

    def __init__(self, *arguments: Any) -> None:
        *usual, self.location = arguments
        super().__init__(*usual)

    def _other_nodes(self, beliefs: Known, certain: bool) -> tuple[dict[Node, Tensor], Tensor | None]:
        if certain or len(self.others) > 1:
            return super()._other_nodes(beliefs, certain)
        mean, std = self._moments(self.location, beliefs)
        return {self.location: _stand_in(self.y, mean, std**2)}, None


def _stand_in(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The f whose squared residual is the expected one."""
    return y + ((y - mean).square() + variance).sqrt()
