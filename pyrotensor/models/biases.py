"""The baselines that a decomposition has to beat."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyrotensor import priors
from pyrotensor.data import Observations
from pyrotensor.data.side.side import NOTHING
from pyrotensor.data.units import Units
from pyrotensor.models.base import Decomposition


@dataclass(frozen=True)
class Biases(Decomposition):
    """An offset for each label, and no interactions. The rank has no effect."""

    rank: int = 1

    def predictor(self, data: Observations) -> Tensor:
        return torch.zeros_like(data.values)


@dataclass(frozen=True, kw_only=True)
class Mean(Decomposition):
    """One offset for all entries."""

    rank: int = 1
    bias: bool | priors.Prior = False

    def predictor(self, data: Observations) -> Tensor:
        return self._offset(data)

    def _units(self, data: Observations) -> Units:
        return replace(super()._units(data), side=NOTHING)

    @property
    def _has_offset(self) -> bool:
        return True
