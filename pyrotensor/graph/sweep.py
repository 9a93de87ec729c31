"""One plain sweep of conditional moment matching, which the other handlers and the start use too."""

from collections.abc import Mapping, Sequence
from typing import cast

from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import AnyNoise
from pyrotensor.graph.network_weights import Pull, update_wide
from pyrotensor.graph.observed import Observed
from pyrotensor.graph.surrogate import surrogate
from pyrotensor.graph.trust_region import combine_within_reach
from pyrotensor.latents.families import Belief
from pyrotensor.ops.linearised import Linearised
from pyrotensor.ops.predictor import Predictor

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

    visit(graph, graph.operands, predictors, natural, beliefs)
    moments = {site: (predictor.mean(), predictor.variance()) for site, predictor in predictors.items()}
    graph.update_parents(beliefs, moments)
    return graph.elbo(beliefs, moments)


def visit(
    graph: Graph,
    names: Sequence[str],
    predictors: Mapping[Observed, Predictor],
    natural: Mapping[Observed, tuple[Tensor, Tensor]],
    beliefs: dict[str, Belief],
    certain: bool = False,
) -> None:
    """Update `names` in turn, from each site's precision and shift in f. `certain` hides their variances."""
    if wide := set(names) & set(graph.wide):
        pulls = {}
        for site in (site for site in graph.observed if site.linear.wide):
            (precision, shift), own = natural[site], cast(Linearised, predictors[site])
            pulls[site] = Pull(own, shift - precision * own.mean(), *[precision.expand_as(shift)] * 2)
        update_wide(graph, pulls, beliefs, 1.0)
    for name in (name for name in names if name not in wide):
        messages = [predictors[site].message(name, *natural[site]) for site in graph.readers(name)]
        weights = {predictors[site]: natural[site][0] for site in graph.readers(name)}
        beliefs[name] = combine_within_reach(graph, name, beliefs, messages, weights)
        for site in graph.readers(name):
            block = site.linear.block(name, beliefs[name])
            predictors[site].replace(name, block.certain() if certain else block)
