"""A short first fit of a small table, from which the default fit is planned."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.method import Program
from pyrotensor.models import Decomposition

SWEEPS = 100  # at most


class Pilot:
    """By `cmm`. The beliefs after its `first` sweep still have the components that its `last` has lost."""

    def __init__(
        self,
        program: Decomposition,
        data: Entries,
        seed: int,
        start: Known | None = None,
        sweeps: int = SWEEPS,
    ) -> None:
        self.program, self.data, self.seed, beliefs = program, data, seed, Beliefs(seed)
        self.graph, method = Graph(read_model(program.model, data), IndexCache()), CMM()
        beliefs._state.beliefs = dict(start or {})
        state, _ = method.step(method.init(Program(program.model, program.guide, beliefs), data))
        self.first = dict(beliefs._state.beliefs)
        any(method.step(state)[1]["converged"] for _ in range(sweeps))
        self.last = dict(beliefs._state.beliefs)

    @property
    def has_offsets(self) -> bool:
        """Whether offsets stand beside products of Gaussian rows, and could stand without them."""
        graph = self.graph
        plain = not graph.chains and all(latent.is_gaussian for latent in graph.blocks.values())
        return plain and len(graph.links) == 1 and bool(graph.links[0].linear.offsets())

    def without_products(self) -> "Pilot":
        """The fit whose factors stay at zero, a saddle that no sweep leaves."""
        graph = self.graph
        names = [
            name for factor in graph.factors() for name in (factor, *sorted(graph.blocks[factor].parents))
        ]
        start: dict[str, Any] = {name: self.last[name] for name in names}
        start |= {
            name: replace(belief, mean=torch.zeros_like(belief.mean))
            for name, belief in start.items()
            if name in graph.blocks
        }
        return Pilot(self.program, self.data, self.seed, start)

    def residuals(self) -> Tensor:
        link = self.graph.observed[0]
        return link.likelihood.y - link.linear.predictor(self.last).mean()

    def mean_squared_residual(self) -> Tensor:
        variance = self.graph.observed[0].linear.predictor(self.last).variance()
        return (self.residuals().square() + variance).mean()
