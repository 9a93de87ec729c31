"""Counts whose variance is their mean."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions import cumulative
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood

MAX_LOG_MEAN = 50.0  # keeps a vague predictor's rates finite
SUSPECTS, FAR = 5, 50  # how many of the largest counts are looked at, and by what factor they must stand out


@dataclass(frozen=True)
class Poisson(Likelihood):
    """y ~ Poisson(exposure x exp(f))."""

    def distribution(self, predictor: Tensor, exposure: Tensor | float = 1.0) -> Any:
        return cumulative.Poisson(predictor.clamp(max=MAX_LOG_MEAN).exp() * exposure)

    def doubts(self, data: Observations) -> list[str]:
        """A count weighs as much as its size, so the factors bend to one that dwarfs its neighbours."""
        exposures = torch.ones_like(data.values) if data.exposures is None else data.exposures
        rates = (data.values + 1) / exposures
        largest = (data.values / exposures).topk(min(SUSPECTS, len(data) // 10 + 1)).indices
        others = rates.index_fill(0, largest, 0.0)
        for position in largest:
            near = torch.stack([index == index[position] for index in data.index.values()]).any(0)
            if 0 < FAR * others[near].max() < data.values[position] / exposures[position]:
                problem = (
                    f"is over {FAR} times the counts that share a label with it. Under Poisson it pulls up "
                    "the cells near it: check the value, or use NegativeBinomial"
                )
                try:
                    data.refuse(torch.arange(len(data)).to(position) == position, problem)
                except DataError as error:  # whose message names the row
                    return [str(error)]
        return []
