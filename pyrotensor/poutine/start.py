"""The first beliefs: the priors, and for products of latents a warmed-up start.

A product of vague, zero-mean factors is a saddle, from which they would shrink to zero and stay there.
So the additive terms are fitted first, the factors start along the leading directions of what those
leave over, and a few sweeps of alternating least squares let them grow.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyrotensor.errors import DataError
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.spectral import SPARE, leading_vectors
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import Belief, GaussianBelief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.noise import GaussianNoise
from pyrotensor.poutine.observed import Observed
from pyrotensor.poutine.surrogate import surrogate

K = dict(add=1, warm=10, conf=10.0, parents=True, pos=False, sc=1.0, pc=10.0)


def start(graph: Graph, state: State) -> None:
    """Give a belief to each latent that has none."""
    beliefs, new = state.beliefs, [name for name in graph.latent if name not in state.beliefs]
    for name, site in graph.latent.items():
        if name in new:
            prior = graph.gaussians.get(name)
            beliefs[name] = graph.precisions[name] if prior is None else prior.combine(prior.message(beliefs))
        elif beliefs[name].mean.shape != site.shape:
            raise DataError(
                f"site {name!r} has the shape {tuple(site.shape)}, but these beliefs hold "
                f"{tuple(beliefs[name].mean.shape)}; start a new pt.Beliefs()"
            )
    factors = [name for name in new if any(name in _factors(site) for site in graph.observed)]
    if not factors:
        return
    additive = [name for name in reversed(graph.operands) if name in new and name not in factors]
    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    for _ in range(K["add"] if additive else 0):
        _least_squares(graph, additive, predictors, beliefs, confidence=1.0)
        graph.update_parents(beliefs, {}, children=additive)

    generator = torch.Generator().manual_seed(state.seed)
    for name in factors:
        prior, direction = beliefs[name], _direction(name, predictors, beliefs, generator)
        if K["pos"]: direction = _random(torch.rand, prior.mean, generator)
        assert isinstance(prior, GaussianBelief)
        beliefs[name] = replace(prior, mean=prior.mean + direction * prior.variance.sqrt() * K["sc"])

    predictors = {site: _certain(site, beliefs) for site in graph.observed}
    for _ in range(K["warm"]):
        _least_squares(graph, graph.operands, predictors, beliefs, K["conf"])
    if K["parents"]:
        graph.update_parents(beliefs, {s: (p.mean(), torch.zeros_like(p.offset)) for s, p in predictors.items()})


def _factors(site: Observed) -> list[str]:
    """The latents that multiply another one in a site's predictor."""
    return [name for name in site.linear.indexes if any(name in t.axes for t in site.linear.products())]


def _direction(
    name: str,
    predictors: Mapping[Observed, Predictor],
    beliefs: Mapping[str, Belief],
    generator: torch.Generator,
) -> Tensor:
    """Directions from the residuals for a table of rows, and random ones of either sign for a shared block."""
    site = next(site for site in predictors if name in _factors(site))
    indexes, mean = site.linear.indexes, beliefs[name].mean
    if (index := indexes[name]) is None:
        return 2 * _random(torch.rand, mean, generator) - 1
    precision, shift = surrogate(site.noise, predictors[site], beliefs, caution=1.0)
    others = [other for factor in _factors(site) if (other := indexes[factor]) and other is not index]
    guess = _random(torch.randn, mean.new_empty(index.size, mean.numel() // index.size + SPARE), generator)
    residuals = shift - precision * predictors[site].mean()
    return leading_vectors(index, others, residuals, guess).reshape(mean.shape)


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
    """The likelihood as a Gaussian in f. A noise yet to be learned has `confidence` times the values' precision."""
    noise = site.noise
    if not isinstance(noise, GaussianNoise) or not noise.parents:
        return tuple(x * (K['pc'] if confidence > 1 else 1) for x in surrogate(noise, predictor, beliefs, caution=1.0))
    spread = float(noise.y.var(correction=0)) or float(noise.y.square().mean()) or 1.0
    precision = confidence / spread * noise.weight
    return precision, precision * noise.y


def _random(draw: Callable[..., Tensor], like: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the host, so that a seed gives the same start on any device."""
    return draw(like.shape, generator=generator, dtype=torch.float64, device="cpu").to(like)
