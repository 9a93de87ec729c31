"""Alternating least squares, as a rule for the one sweep. No variance shrinks a young factor under it."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.graph.sweep import Rule, visit
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.plan.tables import Tables, tables_of
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import PredictorMoments


class LeastSquares(Rule):
    """Every other block is taken as certain, and the likelihood is raised to the power `confidence`."""

    def __init__(self, graph: Graph, beliefs: dict[str, Belief], confidence: float) -> None:
        self.confidence = confidence
        self.begin(graph, beliefs)
        for link in graph.links:
            for name in link.linear.indexes:
                self.commit(link, name)

    def gaussian(self, link: Link) -> Natural:
        return link.likelihood.trusted(self.predictors[link], self.beliefs, self.confidence)

    def message(self, link: Link, name: str) -> Message:
        return self.predictors[link].message(name, *self.once(link))

    def combine(self, name: str, messages: list[Message]) -> Belief:
        return self.moved(name, messages)

    def commit(self, link: Link, name: str) -> None:
        for key in link.linear.reads(name):
            self.predictors[link].replace(key, link.linear.block(key, self.beliefs[name]).certain())

    def solve(self, names: Sequence[str], sweeps: int = 1) -> None:
        if sweeps > 1 and (tables := tables_of(self.graph)):
            return self._solve_compiled(tables, names, sweeps)
        for _ in range(sweeps):
            self.gaussians.clear()
            visit(self, names)

    def update_parents(self) -> float:
        """Returns the mean log likelihood of an entry."""
        moments = {
            link: PredictorMoments(self.predictors[link], is_certain=True) for link in self.graph.observed
        }
        for name in self.graph.parents:
            self.beliefs[name] = self.update_parent(name, moments)
        total = sum(
            float(link.likelihood.expected_log_density(each, self.beliefs)) for link, each in moments.items()
        )
        return total / max(self.graph.entries, 1)

    def _solve_compiled(self, tables: Tables, names: Sequence[str], sweeps: int) -> None:
        def gaussian(link: Link) -> Natural:
            return link.likelihood.trusted(cast(Any, predictors[link]), self.beliefs, self.confidence)

        with np.errstate(all="ignore"):
            tables.read(self.beliefs, predictors := tables.certain_predictors)
            for _ in range(sweeps):
                tables.visit(names, self.beliefs, predictors, gaussian)
        for name in names:
            self.commit(tables.links[name], name)
