"""The guide of a mixture's tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.graph.mixture import ClassGraph
from pyrotensor.tracing.reader import ModelReader


def dirichlet_guide(model: Callable[[Any], None], data: Any, names: list[str]) -> list[Tensor]:
    """Each site's parameter is `name.concentration`, and starts at the best of several random starts."""

    @cache
    def first() -> dict[str, Any]:
        with pyro.poutine.block(), ModelReader() as reader:
            model(data)
        state = State(seed=int(torch.randint(2**62, (), device="cpu")))
        ClassGraph(reader).sweep(state, bayesian=True)
        return state.beliefs

    def sample(name: str) -> Tensor:
        concentration = pyro.param(
            f"{name}.concentration",
            lambda: first()[name].concentration.contiguous(),
            constraint=constraints.positive,
        )
        return pyro.sample(name, dist.Dirichlet(concentration).to_event())

    return [sample(name) for name in names]
