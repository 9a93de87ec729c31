"""The guide of a mixture's tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints

from pyrotensor.engine.graph.mixture import ClassAscent, MixtureGraph
from pyrotensor.engine.tracing.reader import read_model


def dirichlet_guide(model: Callable[[Any], None], data: Any, names: list[str]) -> None:
    """Each site's parameter is `name.concentration`, and starts at the best of several random starts."""

    @cache
    def first() -> dict[str, Any]:
        beliefs, seed = dict[str, Any](), int(torch.randint(2**62, (), device="cpu"))
        ClassAscent(seed).sweep(MixtureGraph(read_model(model, data)), beliefs)
        return beliefs

    for name in names:
        concentration = pyro.param(
            f"{name}.concentration",
            lambda: first()[name].concentration.contiguous(),  # noqa: B023
            constraint=constraints.positive,
        )
        pyro.sample(name, dist.Dirichlet(concentration).to_event())
