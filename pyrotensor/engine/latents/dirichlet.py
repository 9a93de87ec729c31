"""A mixture's tables of probabilities."""

from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.engine.latents.belief import Belief


@dataclass(frozen=True, eq=False)
class DirichletBelief(Belief):
    """Probabilities that sum to 1 along the last axis. A sampler's state is a table's conditional."""

    family = "dirichlet"

    concentration: Tensor

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Dirichlet(self.concentration.to(dtype, copy=True))

    def guide_parameters(self) -> dict[str, Tensor]:
        return {"concentration": self.concentration.clamp(min=0.01)}

    def drawn(self, value: Tensor) -> Belief:
        return DirichletBelief(value)

    @property
    def stored(self) -> Tensor:
        return self.concentration
