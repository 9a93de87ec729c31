"""A prior that switches numbers off."""

from dataclasses import dataclass

import pyro
import torch
from torch import Tensor

from pyrotensor import distributions
from pyrotensor.data import Observations
from pyrotensor.errors import DataError, require_positive
from pyrotensor.priors.base import Prior


@dataclass(frozen=True)
class SpikeAndSlab(Prior):
    """Each number is N(0, std^2) with `probability`, and otherwise exactly 0."""

    probability: float = 0.5
    std: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("std", self.std)
        if not isinstance(self.probability, float) or not 0 < self.probability < 1:
            raise DataError(f"probability must be above 0 and below 1, not {self.probability!r}")

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        like = data.values
        prior = distributions.SpikeAndSlab(like.new_tensor(self.probability), like.new_tensor(self.std))
        return pyro.sample(name, prior.expand(torch.Size(shape)).to_event(len(shape)))
