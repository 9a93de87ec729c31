"""Switching off a component that sweeps alone would keep.

Each of two components that share one's work, or one that fits the noise, is needed while the other
blocks stay as they are. Only a few sweeps without it show that it is not.
"""

from dataclasses import replace
from typing import cast

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule, sweep
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.sparse import SparseBelief


def is_due(graph: Graph, sweeps: int) -> bool:
    return (sweeps + 1) % settings.PRUNE_EVERY == 0 and graph.is_gaussian and bool(graph.sparse_cores(axes=1))


def prune(graph: Graph, beliefs: dict[str, Belief], elbo: float, rule: Rule) -> float:
    """Drop the least certain of the selected weights for as long as that raises the ELBO, and return it."""
    for name in graph.sparse_cores(axes=1):
        while isinstance(belief := beliefs[name], SparseBelief) and (belief.probability >= 0.5).sum() > 1:
            weakest = torch.where(
                belief.probability < 0.5, torch.inf, belief.mean**2 / belief.variance
            ).argmin()
            trial = beliefs | {name: replace(belief, mean=belief.mean.index_fill(0, weakest, 0.0))}
            scores = [sweep(graph, trial, rule) for _ in range(settings.TRIAL_SWEEPS)]
            if scores[-1] <= elbo or cast(SparseBelief, trial[name]).probability[weakest] >= 0.5:
                break
            elbo = scores[-1]
            beliefs.update(trial)
    return elbo


def prune_aside(graph: Graph, beliefs: dict[str, Belief], rule: Rule) -> bool:
    """The same for beliefs that have no ELBO of their own. They change only if a weight is dropped."""
    trial = dict(beliefs)
    elbo = max(sweep(graph, trial, rule) for _ in range(settings.TRIAL_SWEEPS))
    if pruned := prune(graph, trial, elbo, rule) > elbo:
        beliefs.update(trial)
    return pruned
