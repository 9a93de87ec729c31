"""The first beliefs: the priors, and for products of latents a warmed-up start.

A product of vague, zero-mean factors is a saddle, from which they would shrink to zero and stay there.
So the additive terms are fitted first, the factors start along the leading directions of what those
leave over, and a few sweeps of alternating least squares let them grow. Few entries leave local optima
and cost little, so they get several such starts.

A product that varies with time starts nearly constant. If that leaves much unexplained, the ELBO chooses
among two more starts: a short lengthscale, for fast cycles, and biases held at zero, for main effects that
drift, which constant biases would otherwise keep.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import GaussianNoise
from pyrotensor.graph.observed import Observed
from pyrotensor.graph.surrogate import surrogate
from pyrotensor.graph.sweep import cmm_sweep, visit
from pyrotensor.heuristics.descent import descend, mode_is_sound
from pyrotensor.heuristics.directions import direction, shaken
from pyrotensor.latents.families import Belief, GaussianBelief, PointBelief, other_shape
from pyrotensor.ops.predictor import Predictor

SWEEPS = 10  # of alternating least squares
CONFIDENCE = 10.0  # how much more than is due those sweeps trust the data
STARTS = 8  # at most, and no more than fit in the budget
BUDGET = 40_000  # entries of all the starts together
AGREEMENT = 0.02  # nats an entry, within which the best two starts have found the same optimum
LONG = 4.0  # a lengthscale, in spans of time
UNEXPLAINED = 0.1  # of the values' mean square
TRIAL = 4  # sweeps, after which starts are compared
HELD = 0.003  # the variance of a bias that is held, as a share of its prior's


def start(graph: Graph, state: State) -> None:
    """Give a belief to each latent that has none."""
    beliefs, generator = state.beliefs, torch.Generator().manual_seed(state.seed)
    new = [name for name in graph.latent if name not in beliefs]
    for name, site in graph.latent.items():
        if name in new:
            beliefs[name] = graph.prior(name, beliefs)
        elif beliefs[name].mean.shape != site.shape:
            raise other_shape(name, site.shape, beliefs[name].mean.shape)
    factors = [name for name in graph.factors() if name in new] if new else []
    if not factors:
        return
    # A chain would take the factors' share of the signal too.
    additive = [n for n in reversed(graph.operands) if n in new and n not in [*factors, *graph.chains]]
    chains = [graph.chains[name] for name in factors if name in graph.chains]
    long: dict[str, Belief] = {
        own: PointBelief(torch.full_like(beliefs[own].mean, LONG * prior.knots.span))
        for prior in chains
        if (own := prior.kernel[0]) and prior.knots.span
    }
    starts = [_warmed(graph, beliefs | long, factors, additive, generator)]
    if chains and any(_unexplained(site, starts[0]) > UNEXPLAINED for site in graph.observed):
        if long:
            starts.append(_warmed(graph, dict(beliefs), factors, additive, generator))
        if biases := [name for name in additive if graph.blocks[name].parents]:
            starts.append(_warmed(graph, beliefs | long, factors, additive, generator, held=biases))
        starts = [max(starts, key=lambda own: _elbo_soon(graph, dict(own)))]
    beliefs.update(starts[0])


def _warmed(
    graph: Graph,
    beliefs: dict[str, Belief],
    factors: Sequence[str],
    additive: Sequence[str],
    generator: torch.Generator,
    held: Sequence[str] = (),
) -> dict[str, Belief]:
    """The best of some warm-ups from the priors, `beliefs`."""
    for name in held:
        prior = cast(GaussianBelief, beliefs[name])
        beliefs[name] = replace(prior, covariance=HELD * prior.covariance)
    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    _least_squares(
        graph, [name for name in additive if name not in held], predictors, beliefs, confidence=1.0
    )
    graph.update_parents(beliefs, {}, children=additive)
    steps = {
        n: direction(graph, n, predictors, beliefs, generator) * beliefs[n].variance.sqrt() for n in factors
    }
    del predictors  # each holds a few numbers for every entry
    tried: list[tuple[float, dict[str, Belief]]] = []
    for attempt in range(min(STARTS if graph.is_multilinear else 1, BUDGET // max(graph.entries, 1)) or 1):
        own = {
            name: shaken(graph, name, step, generator) if attempt else step for name, step in steps.items()
        }
        moved = {name: _moved(beliefs[name], step) for name, step in own.items()}
        tried.append(_warm_up(graph, beliefs | moved, [name for name in graph.operands if name not in held]))
        tried.sort(key=lambda trial: -trial[0])
        if attempt and tried[0][0] - tried[1][0] < AGREEMENT:
            break
    return tried[0][1]


def _elbo_soon(graph: Graph, beliefs: dict[str, Belief]) -> float:
    """After enough sweeps to undo the warm-up's overfit."""
    state = State()
    return max(cmm_sweep(graph, beliefs, state) for _ in range(TRIAL))


def _unexplained(site: Observed, beliefs: Mapping[str, Belief]) -> float:
    """The share of the values' mean square, or 1 where they are not on the predictor's scale."""
    if not isinstance(site.noise, GaussianNoise):
        return 1.0
    return float((site.noise.y - _certain(site, beliefs).mean()).square().sum() / site.noise.y.square().sum())


def _warm_up(
    graph: Graph, beliefs: dict[str, Belief], names: Sequence[str]
) -> tuple[float, dict[str, Belief]]:
    """The mean log likelihood of an entry after alternating least squares, and the beliefs."""
    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    if not graph.is_multilinear and mode_is_sound(graph.latent, graph.entries):
        descend(
            graph, {site: _confident(site, p, beliefs, CONFIDENCE) for site, p in predictors.items()}, beliefs
        )
        predictors = {site: _certain(site, beliefs) for site in graph.observed}
    for _ in range(SWEEPS if graph.is_multilinear else 1):
        _least_squares(graph, names, predictors, beliefs, CONFIDENCE)
    moments = {site: (p.mean(), p.offset.new_zeros(())) for site, p in predictors.items()}
    graph.update_parents(beliefs, moments)
    total = sum(float(site.noise.expected_log_density(*moments[site], beliefs)) for site in moments)
    return total / max(graph.entries, 1), beliefs


def _moved(belief: Belief, step: Tensor) -> Belief:
    assert isinstance(belief, GaussianBelief)
    return replace(belief, mean=belief.mean + step)


def _least_squares(
    graph: Graph,
    names: Sequence[str],
    predictors: Mapping[Observed, Predictor],
    beliefs: dict[str, Belief],
    confidence: float,
) -> None:
    """One sweep over `names` in which every other block is taken as certain."""
    natural = {site: _confident(site, p, beliefs, confidence) for site, p in predictors.items()}
    visit(graph, names, predictors, natural, beliefs, certain=True)


def _certain(site: Observed, beliefs: Mapping[str, Belief]) -> Predictor:
    predictor = site.linear.predictor(beliefs)
    for name in site.linear.indexes:
        predictor.replace(name, predictor.blocks[name].certain())
    return predictor


def _confident(
    site: Observed, predictor: Predictor, beliefs: Mapping[str, Belief], confidence: float
) -> tuple[Tensor, Tensor]:
    """The likelihood as a Gaussian in f, to the power `confidence`. Unknown noise has the values' spread."""
    noise = site.noise
    if not isinstance(noise, GaussianNoise) or not noise.parents:
        precision, shift = surrogate(noise, predictor, beliefs, caution=1.0, certain=True)
        return confidence * precision, confidence * shift
    precision = confidence / noise.spread * noise.weight
    return precision, precision * noise.y
