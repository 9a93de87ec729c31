"""Gaussian noise whose variance is a sum of parts, each with a precision of its own."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.engine.graph.gaussian_noise import GaussianNoise
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.graph.variance_sum import VarianceSum
from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops import shards
from pyrotensor.ops.predictor import Predictor


@dataclass(eq=False)
class SummedNoise(GaussianNoise):
    """Its parents hear only from sums over the groups of its `parts`."""

    parts: VarianceSum

    @property
    def is_proportional(self) -> bool:
        return True

    def trusted(self, predictor: Predictor, beliefs: Known, power: float) -> Natural:
        """The entries keep their precisions' ratios."""
        precision, shift = super().trusted(predictor, beliefs, power)
        each = self._precision(beliefs).expand_as(self.y)
        ratio = each / shards.moments(each)[0]
        return precision * ratio, shift * ratio

    def log_likelihood(self, f: Moments, beliefs: Known) -> Tensor:
        return shards.total(self.parts.log_density(beliefs, self._counts, self._squares(f)))[0]

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        return shards.total(self.parts.expected_log_density(beliefs, self._counts, self._squares(moments)))[0]

    def dependence_on(self, parent: str, moments: Moments, beliefs: Known) -> Dependence:
        return self.parts.dependence_on(parent, beliefs, self._counts, self._squares(moments))

    def _precision(self, beliefs: Known) -> Tensor:
        return self.parts.precision(beliefs)

    @cached_property
    def _counts(self) -> Tensor:
        return self.parts.summed(self.weight.expand_as(self.y))

    def _squares(self, moments: Moments) -> Tensor:
        if len(self._counts) == self.weight.numel() == 1:
            return (self.weight * moments.squares(self.y)).reshape(1)
        squares = torch.sub(self.y, moments.mean).square_()
        squares = squares if moments.is_certain else squares.add_(moments.variance)
        return self.parts.summed(squares.mul_(self.weight))
