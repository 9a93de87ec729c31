"""The baseline that a decomposition has to beat."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.models.base import Decomposition


@dataclass(frozen=True)
class Biases(Decomposition):
    """An offset for each label, and no interactions. The rank has no effect."""

    rank: int = 1

    def predictor(self, data: Observations) -> Tensor:
        return torch.zeros_like(data.values)
