"""Rows that share a learned mean and covariance."""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions.precision_normal import PrecisionNormal
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.priors.base import Prior, mode_of, repeat
from pyrotensor.priors.gamma import Gamma
from pyrotensor.priors.gaussian import Gaussian


@dataclass(frozen=True)
class Hierarchical(Prior):
    """Each row is N(mean, precision^-1), with mean ~ N(0, v I / 2) and precision ~ Wishart(d + 1 + 2 / v, I).

    So each of its d numbers has the variance v, half of it shared. With K modes v is d^(-1 / K), which gives
    a sum of d products the variance 1.
    A label with few observations borrows from the others. On biases or a core, each number is a row.
    """

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        if len(shape) < 2 or mode_of(name, data) is None:
            mean = Gaussian().sample(f"{name}.mean", (), data)
            std = Gamma(0.5, 0.5).sample(f"{name}.precision", (), data).rsqrt()
            each = dist.Normal(repeat(mean, (), shape), repeat(std, (), shape))
            return pyro.sample(name, each.to_event(len(shape)))
        rows, d = shape[0], math.prod(shape[1:])
        shared = d ** (-1 / len(data.modes)) / 2
        mean = Gaussian(std=shared**0.5).sample(f"{name}.mean", (d,), data)
        identity = torch.eye(d, dtype=data.values.dtype, device=data.values.device)
        precision = pyro.sample(f"{name}.precision", Wishart(d + 1 + 1 / shared, scale_tril=identity))
        prior = PrecisionNormal(repeat(mean, (d,), (rows, d)), precision.unsqueeze(-3))
        return pyro.sample(name, prior.to_event(1)).unflatten(-1, shape[1:])
