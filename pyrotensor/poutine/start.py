"""The first beliefs: the priors, and for products of latents a warmed-up start.

A product of vague, zero-mean factors is a saddle, from which they would shrink to zero and stay there.
So the additive terms are fitted first, the factors start along the leading directions of what those
leave over, and a few sweeps of alternating least squares let them grow. Few entries leave local optima
and cost little, so they get several such starts. Factors that vary with time start nearly constant,
and again with a short lengthscale if that leaves much unexplained.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.spectral import SPARE, leading_vectors
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import Belief, GaussianBelief, PointBelief, other_shape
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.noise import GaussianNoise
from pyrotensor.poutine.observed import Observed
from pyrotensor.poutine.surrogate import surrogate

SWEEPS = 10  # of alternating least squares
CONFIDENCE = 10.0  # how much more than is due those sweeps trust the data
STARTS = 8  # at most, and no more than fit in the budget
BUDGET = 40_000  # entries of all the starts together
AGREEMENT = 0.02  # nats an entry, within which the best two starts have found the same optimum
LONG = 4.0  # a lengthscale, in spans of time
UNEXPLAINED = 0.1  # of the values' mean square, from which a short lengthscale is tried
MARGIN = 0.3  # nats an entry that it must gain, since it fits more of the noise too


def start(graph: Graph, state: State) -> None:
    """Give a belief to each latent that has none."""
    beliefs, generator = state.beliefs, torch.Generator().manual_seed(state.seed)
    steps = _aim(graph, beliefs, generator)
    if not steps:
        return
    chains = [prior for name, prior in graph.chains.items() if name in steps and prior.knots.span]
    long: dict[str, Belief] = {
        name: PointBelief(torch.full_like(beliefs[name].mean, LONG * prior.knots.span))
        for prior in chains
        if (name := prior.kernel[0])
    }
    score, best = _best_start(graph, beliefs | long, steps, generator)
    if long and any(_unexplained(site, best) > UNEXPLAINED for site in graph.observed):
        short = _best_start(graph, beliefs, steps, generator)
        best = short[1] if short[0] > score + MARGIN else best
    beliefs.update(best)


def _best_start(
    graph: Graph, beliefs: dict[str, Belief], steps: Mapping[str, Tensor], generator: torch.Generator
) -> tuple[float, dict[str, Belief]]:
    tried: list[tuple[float, dict[str, Belief]]] = []
    for attempt in range(min(STARTS, BUDGET // max(graph.entries, 1)) or 1):
        own = {
            name: _shaken(graph, name, step, generator) if attempt else step for name, step in steps.items()
        }
        moved = {name: _moved(beliefs[name], step) for name, step in own.items()}
        tried.append(_warm_up(graph, beliefs | moved))
        tried.sort(key=lambda trial: -trial[0])
        if attempt and tried[0][0] - tried[1][0] < AGREEMENT:
            break
    return tried[0]


def _unexplained(site: Observed, beliefs: Mapping[str, Belief]) -> float:
    """The share of the values' mean square, or 1 where they are not on the predictor's scale."""
    if not isinstance(site.noise, GaussianNoise):
        return 1.0
    return float((site.noise.y - _certain(site, beliefs).mean()).square().sum() / site.noise.y.square().sum())


def _aim(graph: Graph, beliefs: dict[str, Belief], generator: torch.Generator) -> dict[str, Tensor]:
    """Fill in `beliefs` from the priors, and return a first step from there for each new factor."""
    new = [name for name in graph.latent if name not in beliefs]
    for name, site in graph.latent.items():
        if name in new:
            beliefs[name] = graph.prior(name, beliefs)
        elif beliefs[name].mean.shape != site.shape:
            raise other_shape(name, site.shape, beliefs[name].mean.shape)
    factors = [name for name in graph.factors() if name in new]
    if not factors:
        return {}
    # A chain would take the factors' share of the signal too.
    additive = [
        n for n in reversed(graph.operands) if n in new and n not in factors and n not in graph.chains
    ]
    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    _least_squares(graph, additive, predictors, beliefs, confidence=1.0)
    graph.update_parents(beliefs, {}, children=additive)
    return {
        name: _direction(graph, name, predictors, beliefs, generator) * beliefs[name].variance.sqrt()
        for name in factors
    }


def _warm_up(graph: Graph, beliefs: dict[str, Belief]) -> tuple[float, dict[str, Belief]]:
    """The mean log likelihood of an entry after alternating least squares, and the beliefs."""
    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    for _ in range(SWEEPS):
        _least_squares(graph, graph.operands, predictors, beliefs, CONFIDENCE)
    moments = {site: (p.mean(), torch.zeros_like(p.offset)) for site, p in predictors.items()}
    graph.update_parents(beliefs, moments)
    total = sum(float(site.noise.expected_log_density(*moments[site], beliefs)) for site in moments)
    return total / max(graph.entries, 1), beliefs


def _moved(belief: Belief, step: Tensor) -> Belief:
    assert isinstance(belief, GaussianBelief)
    return replace(belief, mean=belief.mean + step)


def _shaken(graph: Graph, name: str, step: Tensor, generator: torch.Generator) -> Tensor:
    """A step of the same size, partly in a random direction."""
    noise = random_like(torch.randn, step, generator)
    noise = noise[graph.chains[name].knots.trajectory] if name in graph.chains else noise
    return (step + step.square().mean().sqrt() * noise) / 2**0.5


def _direction(
    graph: Graph,
    name: str,
    predictors: Mapping[Observed, Predictor],
    beliefs: Mapping[str, Belief],
    generator: torch.Generator,
) -> Tensor:
    """Directions from the residuals for a table of rows, and random ones for a shared block.

    A trajectory starts constant, like one row.
    """
    site, mean = next(site for site in predictors if name in site.linear.factors()), beliefs[name].mean
    indexes = {own: _timeless(graph, own, site.linear.indexes[own]) for own in site.linear.factors()}
    if (index := indexes.pop(name)) is None:
        return (
            2 * random_like(torch.rand, mean[:1] if name in graph.chains else mean, generator) - 1
        ).expand_as(mean)
    precision, shift = surrogate(site.noise, predictors[site], beliefs, caution=1.0)
    others = [other for other in indexes.values() if other and other is not index]
    guess = random_like(torch.randn, mean.new_empty(index.size, mean[0].numel() + SPARE), generator)
    vectors = leading_vectors(index, others, shift - precision * predictors[site].mean(), guess)
    return (vectors[graph.chains[name].knots.trajectory] if name in graph.chains else vectors).reshape(
        mean.shape
    )


def _timeless(graph: Graph, name: str, index: Index | None) -> Index | None:
    """For a chain, the trajectory that each entry reads, or None where there is only one."""
    if index is None or name not in graph.chains:
        return index
    trajectory = graph.chains[name].knots.trajectory
    return Index(trajectory[index.rows], int(trajectory[-1]) + 1) if trajectory[-1] else None


def _least_squares(
    graph: Graph,
    names: Sequence[str],
    predictors: Mapping[Observed, Predictor],
    beliefs: dict[str, Belief],
    confidence: float,
) -> None:
    """One sweep over `names` in which every other block is taken as certain."""
    natural = {site: _confident(site, p, beliefs, confidence) for site, p in predictors.items()}
    for name in names:
        messages = [predictors[site].message(name, *natural[site]) for site in graph.readers(name)]
        beliefs[name] = graph.combine(name, beliefs, messages)
        for site in graph.readers(name):
            predictors[site].replace(name, site.linear.block(name, beliefs[name]).certain())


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
        precision, shift = surrogate(noise, predictor, beliefs, caution=1.0)
        return confidence * precision, confidence * shift
    precision = confidence / noise.spread() * noise.weight
    return precision, precision * noise.y


def random_like(draw: Callable[..., Tensor], like: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the host, so that a seed gives the same start on any device."""
    return draw(like.shape, generator=generator, dtype=torch.float64, device="cpu").to(like)
