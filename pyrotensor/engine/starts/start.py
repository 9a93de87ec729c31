"""The first beliefs: the priors, and for products of latents a warmed-up start.

A product of vague, zero-mean factors is a saddle, from which they would shrink to zero and stay there.
So the additive terms are fitted first, the factors start along the leading directions of what those
leave over, and a few sweeps of alternating least squares let them grow. Few entries leave local optima
and cost little, so they get several such starts, or for three or more tables a search.

Beside biases, a product that varies with time gets a second start, and the ELBO chooses. In that one the
biases are held at zero, for main effects that drift, which they would otherwise keep.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.latents.belief import Belief, other_shape
from pyrotensor.engine.starts.complete import complete_start
from pyrotensor.engine.starts.descent import descend
from pyrotensor.engine.starts.directions import direction, shaken
from pyrotensor.engine.starts.least_squares import LeastSquares
from pyrotensor.engine.starts.offsets import solve_additive, solve_together
from pyrotensor.engine.starts.search import is_searchable, searched


def start(graph: Graph, beliefs: dict[str, Belief], seed: int, trial: Callable[[], Rule]) -> None:
    """Give a belief to each latent that has none. The score of a `trial` rule compares some starts."""
    new = [name for name in graph.sites if name not in beliefs]
    for name, latent in graph.latents.items():
        if name in new:
            beliefs[name] = graph.prior(name, beliefs)
        elif beliefs[name].mean.shape != latent.shape:
            raise other_shape(name, latent.shape, beliefs[name].mean.shape)
    factors = [name for name in graph.factors() if name in new] if new else []
    confounded = [name for name in new if graph.sites[name].is_confounded]
    if not (factors or confounded) and (graph.is_gaussian or not new):
        return
    if all(link.likelihood.has_zeros for link in graph.links):
        return complete_start(graph, beliefs, new, seed)
    # A chain would take the factors' share of the signal too.
    additive = [n for n in reversed(graph.operands) if n in new and n not in [*factors, *graph.timed]]
    warmed = partial(_warmed, graph, factors, additive, torch.Generator().manual_seed(seed))
    starts, biases = [warmed(dict(beliefs))], [name for name in additive if graph.blocks[name].parents]
    if biases and any(name in graph.timed for name in factors):
        starts.append(warmed(dict(beliefs), held=biases))
        starts.sort(key=lambda each: -trial().sweep(graph, dict(each)))
    beliefs.update(starts[0])
    for link in (link for link in graph.links if set(confounded) & set(link.linear.indexes)):
        solve_together(graph, link, beliefs, additive)


def additive_terms(graph: Graph) -> list[str]:
    """The latents in the predictors that are no factors, in the order in which a start fits them."""
    return [name for name in reversed(graph.operands) if name not in graph.factors()]


def additive_start(graph: Graph) -> dict[str, Belief]:
    """The additive terms and the parents, fitted while the factors stay at their priors' means."""
    beliefs: dict[str, Belief] = {}
    for name in graph.sites:
        beliefs[name] = graph.prior(name, beliefs)
    additive = additive_terms(graph)
    solve_additive(LeastSquares(graph, beliefs, confidence=1.0), _first(graph, additive), additive)
    for link in graph.links:
        if any(graph.sites[name].is_confounded for name in link.linear.indexes):
            solve_together(graph, link, beliefs, additive)
    LeastSquares(graph, beliefs, confidence=1.0).update_parents()
    return beliefs


def _warmed(
    graph: Graph,
    factors: Sequence[str],
    additive: Sequence[str],
    generator: torch.Generator,
    beliefs: dict[str, Belief],
    held: Sequence[str] = (),
) -> dict[str, Belief]:
    """The best of some warm-ups from the priors, `beliefs`."""
    for name in held:
        prior = graph.blocks[name].belief(beliefs)
        beliefs[name] = replace(prior, covariance=settings.HELD_BIAS_VARIANCE * prior.covariance)
    rule = LeastSquares(graph, beliefs, confidence=1.0)
    solve_additive(rule, [name for name in _first(graph, additive) if name not in held], additive)
    searches = is_searchable(graph, factors) and not any(beliefs[name].mean.any() for name in factors)
    found = searches and searched(graph, dict(beliefs), [*additive, *factors], generator.initial_seed())
    if found:
        return found
    steps = {
        n: direction(graph, n, rule.predictors, beliefs, generator) * beliefs[n].variance.sqrt()
        for n in factors
    }
    del rule  # it holds a few numbers for every entry
    tried: list[tuple[float, dict[str, Belief]]] = []
    processes = [name for name in graph.timed if name not in graph.factors()]  # whose sweeps are dear
    several = graph.is_multilinear and graph.entries <= settings.SMALL_TABLE and not processes
    for attempt in range((settings.STARTS if several else 1) if factors else 0):
        moved = {}
        for name, step in steps.items():
            move = shaken(graph, name, step, generator) if attempt else step
            moved[name] = beliefs[name].at_mean(beliefs[name].mean + move)
        tried.append(_warm_up(graph, beliefs | moved, [name for name in graph.operands if name not in held]))
        tried.sort(key=lambda trial: -trial[0])
        if attempt and tried[0][0] - tried[1][0] < settings.START_AGREEMENT:
            break
    return tried[0][1] if tried else beliefs


def _warm_up(
    graph: Graph, beliefs: dict[str, Belief], names: Sequence[str]
) -> tuple[float, dict[str, Belief]]:
    """The mean log likelihood of an entry after alternating least squares, and the beliefs."""
    rule = LeastSquares(graph, beliefs, settings.WARM_CONFIDENCE)
    if not graph.is_multilinear and graph.is_rich:
        descend(graph, {link: rule.gaussian(link) for link in graph.links}, beliefs)
        rule = LeastSquares(graph, beliefs, settings.WARM_CONFIDENCE)
    first = _first(graph, names)
    rule.solve([name for name in _leading_cores(graph) if name in first])
    rule.solve(first, settings.WARM_SWEEPS if graph.is_multilinear else 1)
    rule.confidence = 1.0
    rule.solve([name for name in names if name not in first], settings.WARM_SWEEPS)
    return rule.update_parents(), beliefs


def _leading_cores(graph: Graph) -> list[str]:
    """The cores of several axes, which go first where the entries are enough to show the tables' directions.

    Against a random core the tables would shrink and the core would grow, which takes many sweeps to undo.
    """
    cores = [] if graph.is_sparse else graph.cores()
    return [name for name in cores if graph.blocks[name].is_gaussian and name not in graph.cores(axes=1)]


def _first(graph: Graph, names: Sequence[str]) -> list[str]:
    """Those in a site's first predictor. The others wait, or a learned noise would explain the signal."""
    return [name for name in names if any(link.is_first for link in graph.readers(name))]
