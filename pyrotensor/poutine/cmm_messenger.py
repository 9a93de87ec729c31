"""Conditional moment matching."""

import math

from pyrotensor.beliefs import State
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.mixture import ClassGraph, has_classes
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.heuristics import pruning
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class CMMMessenger(SweepMessenger):
    """Given the other blocks, f is linear in each block. Match those moments, and average over the others.

    No message depends on a cavity, so only sums over entries are kept. With Gaussian noise this is
    coordinate ascent on the mean-field ELBO, which therefore never falls.
    """

    def read(self) -> Graph | ClassGraph:
        return ClassGraph(self) if has_classes(self) else super().read()

    def update(self, graph: Graph | ClassGraph, state: State) -> dict[str, float]:
        """In a mixture, each entry sends its Dirichlet tables its share of each class."""
        if isinstance(graph, ClassGraph):
            return {"elbo": graph.sweep(state, bayesian=True)}
        return super().update(graph, state)

    def sweep(self, graph: Graph, state: State) -> dict[str, float]:
        state.sites.clear()  # any of EP's would no longer be part of the beliefs
        points = state.climb.ahead(graph.chains, graph.points, state.beliefs)
        if not graph.is_gaussian:
            state.beliefs.update(points)
            return {"elbo": cmm_sweep(graph, state.beliefs, state)}
        beliefs = state.momentum.ahead(state.beliefs) | points
        elbo = cmm_sweep(graph, beliefs, state)
        if elbo >= state.diagnostics.get("elbo", -math.inf):
            state.beliefs.update(beliefs)
        else:
            state.momentum.restart()  # it overshot, and a plain sweep cannot
            state.climb.slow_down()
            elbo = cmm_sweep(graph, state.beliefs, state)
        if pruning.is_due(graph, state.sweeps):
            elbo = pruning.prune(graph, state.beliefs, elbo, state)
        return {"elbo": elbo}
