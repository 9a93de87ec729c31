"""Switching off a component that sweeps alone would keep.

Each of two components that share one's work, or one that fits the noise, is needed while the other
blocks stay as they are. Only a sweep without it shows that it is not.
"""

from dataclasses import replace
from typing import cast

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.heuristics.momentum import Momentum
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.sparse import SparseBelief


class Pruned(Sweeper):
    """Every few sweeps, drops the components without which the ELBO is higher."""

    def __init__(self, inner: Momentum) -> None:
        self.inner, self.sweeps = inner, 0

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        inner, self.sweeps = self.inner, self.sweeps + 1
        inner.sweep(graph, beliefs)
        if _is_due(graph, self.sweeps):
            inner.elbo = _prune(graph, beliefs, inner.elbo, inner.rule)
        return inner.elbo

    @property
    def is_drifting(self) -> bool:
        return self.inner.is_drifting


class PrunedAside(Sweeper):
    """The same for sweeps that have no ELBO. A `trial` rule judges, on a copy of the beliefs."""

    def __init__(self, inner: Sweeper, trial: Rule) -> None:
        self.inner, self.trial, self.sweeps = inner, trial, 0

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        self.sweeps += 1
        if _is_due(graph, self.sweeps):
            tried = dict(beliefs)
            elbo = self.trial.sweep(graph, tried)
            if _prune(graph, tried, elbo, self.trial) > elbo:
                beliefs.update(tried)
                self.inner.forget()
        return self.inner.sweep(graph, beliefs)


def _is_due(graph: Graph, sweeps: int) -> bool:
    return sweeps % settings.PRUNE_EVERY == 0 and graph.is_gaussian and bool(graph.sparse_cores(axes=1))


def _prune(graph: Graph, beliefs: dict[str, Belief], elbo: float, rule: Rule) -> float:
    """Drop the least certain of the selected weights for as long as that raises the ELBO, and return it."""
    for name in graph.sparse_cores(axes=1):
        while isinstance(belief := beliefs[name], SparseBelief) and (belief.probability >= 0.5).sum() > 1:
            certainty = belief.mean**2 / belief.variance
            weakest = torch.where(belief.probability < 0.5, torch.inf, certainty).argmin()
            trial = beliefs | {name: replace(belief, mean=belief.mean.index_fill(0, weakest, 0.0))}
            score = rule.sweep(graph, trial)
            if score <= elbo or cast(SparseBelief, trial[name]).probability[weakest] >= 0.5:
                break
            elbo = score
            beliefs.update(trial)
    return elbo
