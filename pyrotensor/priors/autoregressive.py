"""Dynamics in discrete time."""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions.autoregression import Autoregression
from pyrotensor.errors import DataError
from pyrotensor.priors.base import Prior, mode_of
from pyrotensor.priors.gamma import Gamma
from pyrotensor.priors.gaussian import Gaussian


@dataclass(frozen=True)
class Autoregressive(Prior):
    """row[j + 1] ~ N(tanh(A row[j]) + b, v I), for a mode whose labels are in order, as time bins are.

    A, b and v are learned.
    """

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        if mode_of(name, data) is None:
            raise DataError(f"Autoregressive() goes on a mode's rows, and {name!r} has none")
        return sample_autoregression(name, shape, data, (1,), in_time=False)


def sample_autoregression(
    name: str, shape: tuple[int, ...], data: Observations, lags: tuple[int, ...], in_time: bool
) -> Tensor:
    """Labels' steps go through tanh. Linear ones would explode, unless the matrix's prior is narrower."""
    d = math.prod(shape[1:])
    root = torch.eye(d * len(lags)).to(data.values) / (d * len(lags) if in_time else 1) ** 0.5
    rows = dist.MultivariateNormal(root.new_zeros(d, len(root)), scale_tril=root)
    matrix = pyro.sample(f"{name}.matrix", rows.to_event(1))
    offset = Gaussian().sample(f"{name}.offset", (d,), data)
    precision = Gamma(1.0, 0.1).sample(f"{name}.precision", (), data)
    table = pyro.sample(name, Autoregression(shape[0], matrix, offset, precision, lags, in_time))
    return table.reshape(*table.shape[:-2], *shape)
