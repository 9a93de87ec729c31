"""Parts as a user would write them, which have no closed forms."""

from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch

import pyrotensor as pt


class Heavy(pt.priors.Prior):
    def sample(self, name: str, shape: tuple[int, ...], data: pt.Observations) -> torch.Tensor:
        return pyro.sample(name, dist.StudentT(3.0, data.values.new_zeros(shape), 1.0).to_event(len(shape)))


class Pointed(pt.likelihoods.Likelihood):
    def distribution(self, predictor: torch.Tensor) -> Any:
        return dist.Laplace(predictor, pyro.sample("scale", dist.LogNormal(0.0, 1.0)))


@dataclass(frozen=True)
class Noisy(pt.likelihoods.Likelihood):
    spread: pt.Decomposition = pt.Biases()

    def distribution(self, predictor: torch.Tensor, spread: torch.Tensor) -> Any:
        return dist.Normal(predictor, spread.exp())


class Distances(pt.Decomposition):
    def predictor(self, data: pt.Observations) -> torch.Tensor:
        rows = [(self.sample_factor(data, mode, (self.rank,)), data.index[mode]) for mode in data.modes]
        return pt.entrywise(lambda a, b: (a - b).square().sum().neg().exp() * 4, *rows)


class Shares(pt.likelihoods.Likelihood):
    """Torch's Beta has no cdf."""

    def distribution(self, predictor: torch.Tensor) -> Any:
        concentration = pyro.sample("concentration", dist.LogNormal(2.0, 1.0))
        return dist.Beta(predictor.sigmoid() * concentration, (-predictor).sigmoid() * concentration)
