"""One plain sweep of conditional moment matching, which the other handlers and the start use too."""

from typing import cast

from pyrotensor.ops.linearised import Linearised
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.noise import AnyNoise
from pyrotensor.poutine.surrogate import surrogate
from pyrotensor.poutine.wide import update_wide

STEP = 0.6  # the weight of a new surrogate against the last one, for a likelihood that is not Gaussian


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

    if graph.wide:
        pulls = {}
        for site in (site for site in graph.observed if site.linear.wide):
            (precision, shift), own = natural[site], cast(Linearised, predictors[site])
            pulls[site] = own, shift - precision * own.mean(), precision.expand_as(shift)
        update_wide(graph, pulls, beliefs, STEP)
    for name in (name for name in graph.operands if name not in graph.wide):
        messages = [predictors[site].message(name, *natural[site]) for site in graph.readers(name)]
        beliefs[name] = graph.combine(name, beliefs, messages)
        for site in graph.readers(name):
            predictors[site].replace(name, site.linear.block(name, beliefs[name]))

    moments = {site: (predictor.mean(), predictor.variance()) for site, predictor in predictors.items()}
    graph.update_parents(beliefs, moments)
    return graph.elbo(beliefs, moments)
