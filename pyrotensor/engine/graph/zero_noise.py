"""Gaussian noise on the entries and on every absent cell, which is a 0.

The absent cells are all cells less the entries' own. So each entry's weight falls by that of a zero, and each
block hears one more message, from the whole grid.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.zeros import Absent
from pyrotensor.engine.graph.gaussian_noise import GaussianNoise
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import Predictor

ByTable = dict[Hashable, Tensor]


@dataclass(eq=False)
class NoiseWithZeros(GaussianNoise):
    absent: Absent

    has_zeros = True

    def __post_init__(self) -> None:
        self.taken = self.absent.weight * self.absent.shares
        self.tables = {table.key: table for term in self.absent.grid.terms for table in term}
        self._kept: dict[Hashable, tuple[Any, Tensor, Tensor]] = {}

    def beside(self, name: str, beliefs: Known) -> list[Message]:
        """The slopes of the sum of squares, which is linear in a table's means and second moments."""
        if name not in self.tables:
            return []
        means, seconds = self._moments(beliefs, but=name)
        with torch.enable_grad():
            like, (rows, d) = means[name], means[name].shape
            free = [like.new_zeros(n, d, requires_grad=True) for n in (rows, d)]
            means[name], seconds[name] = free
            squares = self.absent.grid.squares(means, seconds, only=name)
            linear, square = torch.autograd.grad(squares, free, materialize_grads=True)
        half = self._precision(beliefs) * self.absent.weight / 2
        return [Message((half * (square + square.T)).expand(rows, d, d), -half * linear)]

    def trusted(self, predictor: Predictor, beliefs: Known, power: float) -> Natural:
        """No more than is due, or the entries would outweigh the zeros."""
        return self._exact(beliefs)

    def _exact(self, beliefs: Known) -> Natural:
        precision = self._precision(beliefs)
        return precision * (self.weight - self.taken), precision * self.weight * self.y

    def _statistics(self, moments: Moments, beliefs: Known) -> tuple[Tensor, Tensor]:
        (mean, variance), weights, absent = moments, self.weight.expand_as(self.y), self.absent
        present = weights @ ((self.y - mean) ** 2 + variance) - self.taken @ (mean**2 + variance)
        squares = present + absent.weight * absent.grid.squares(*self._moments(beliefs))
        count, shape = weights.sum() + absent.weight * absent.cells, self.precision.mean(beliefs).shape
        return count.reshape(shape[:-2]), squares.reshape(shape)

    def _precision(self, beliefs: Known) -> Tensor:
        return self.precision.mean(beliefs).reshape(())

    def _moments(self, beliefs: Known, but: str = "") -> tuple[ByTable, ByTable]:
        """Each table's means, and the sum of its rows' second moments."""
        for key, table in self.tables.items():
            belief: Any = beliefs[key] if isinstance(key, str) else None
            if key not in self._kept or (self._kept[key][0] is not belief and key != but):
                d = math.prod(table.shape)
                mean = (self.absent.tables[key].double() if belief is None else belief.mean).reshape(-1, d)
                spread = 0.0 if belief is None else belief.covariance.reshape(-1, d, d).sum(0)
                self._kept[key] = belief, mean, mean.T @ mean + spread
        means = {key: mean for key, (_, mean, _) in self._kept.items()}
        return means, {key: second for key, (_, _, second) in self._kept.items()}
