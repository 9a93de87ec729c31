"""Dynamics in discrete time."""

import math
from dataclasses import dataclass

import pyro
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
        d = math.prod(shape[1:])
        matrix = Gaussian().sample(f"{name}.matrix", (d, d), data)
        offset = Gaussian().sample(f"{name}.offset", (d,), data)
        std = Gamma(1.0, 0.1).sample(f"{name}.precision", (), data).rsqrt()
        rows = pyro.sample(name, Autoregression(shape[0], matrix, offset, std))
        return rows.reshape(*rows.shape[:-2], *shape)
