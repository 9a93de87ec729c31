"""Conditional moment matching."""

import math
from functools import partial

from pyrotensor.poutine import pruning
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.noise import AnyNoise
from pyrotensor.poutine.surrogate import surrogate
from pyrotensor.poutine.sweep_messenger import SweepMessenger

STEP = 0.6  # the weight of a new surrogate against the last one, for a likelihood that is not Gaussian


class CMMMessenger(SweepMessenger):
    """Given the other blocks, f is linear in each block. Match those moments, and average over the others.

    No message depends on a cavity, so only sums over entries are kept. With Gaussian noise this is
    coordinate ascent on the mean-field ELBO, which therefore never falls.
    """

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
            elbo = pruning.prune(graph, state.beliefs, elbo, partial(cmm_sweep, state=state))
        return {"elbo": elbo}


def cmm_sweep(graph: Graph, beliefs: dict[str, Belief], state: State) -> float:
    """Update each of `beliefs` in turn, and return the ELBO."""
    predictors = {site: site.linear.predictor(beliefs) for site in graph.observed}
    natural = {}
    for site, predictor in predictors.items():
        precision, shift = surrogate(site.noise, predictor, beliefs, caution=0.7**state.sweeps)
        if isinstance(site.noise, AnyNoise):
            last = state.surrogates.get(site.name)
            if last is not None and last[1].shape == shift.shape:
                precision, shift = last[0].lerp(precision, STEP), last[1].lerp(shift, STEP)
            state.surrogates[site.name] = precision, shift
        natural[site] = precision, shift

    for name in graph.operands:
        messages = [predictors[site].message(name, *natural[site]) for site in graph.readers(name)]
        beliefs[name] = graph.combine(name, beliefs, messages)
        for site in graph.readers(name):
            predictors[site].replace(name, site.linear.block(name, beliefs[name]))

    moments = {site: (predictor.mean(), predictor.variance()) for site, predictor in predictors.items()}
    graph.update_parents(beliefs, moments)
    return graph.elbo(beliefs, moments)
