"""Where a stream starts. It cannot go back over its entries, so the first ones must not be wasted.

A product of vague, zero-mean factors is a saddle, at which an entry says nothing about any of them.
So each row of a factor has its prior's mean moved by a small step, mostly upward. Biases start held
near zero: left free, they take the main effects, which are what lift the factors off the saddle.
Learning their variance then releases them, with all the evidence that they have gathered.

A network's random weights already tell its rows apart, so those take no step of their own, and stay wider.
"""

from dataclasses import replace

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.gaussian_noise import GaussianNoise
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.latents.base import Blocks
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.random import uniform_like


def steps_toward(mean: Tensor, prior: Blocks, parents: Known) -> Tensor:
    """The steps that start some rows at `mean`."""
    belief = prior.combine(None, {name: parents[name] for name in prior.parents})
    return ((mean - belief.mean) / belief.variance.sqrt()).reshape(prior.rows, prior.d)


def with_start(evidence: Message, steps: Tensor, prior: Blocks, parents: Known) -> Message:
    """`evidence`, times the message that moves each row's prior by its step. A row may have none.

    A prior that is not learned is narrowed too. Otherwise the components that the data do not need
    would keep its whole variance, and every interval would be too wide. So is one that is not Gaussian,
    whose tails a shift alone could outweigh.
    """
    message = prior.message({name: parents[name] for name in prior.parents})
    moved = matvec(message.precision, steps * message.precision.diagonal(dim1=1, dim2=2).rsqrt())
    if prior.parents and prior.is_gaussian:
        return Message(evidence.precision, evidence.shift + moved)
    extra = steps.any(1).to(steps) * (settings.ROW_PRECISION - 1)
    narrowing = message * extra
    return evidence + Message(narrowing.precision, narrowing.shift + (1 + extra[:, None]) * moved)


def shift_message(steps: Tensor, prior: Blocks, parents: Known) -> Message:
    """The message that moves each row's prior by its step, and does not narrow it."""
    precision = prior.message({name: parents[name] for name in prior.parents}).precision
    return Message(0 * precision, matvec(precision, steps * precision.diagonal(dim1=1, dim2=2).rsqrt()))


def first_parents(graph: Graph, priors: Known, generator: torch.Generator) -> dict[str, Belief]:
    """The priors' parents before any is learned. With no product of latents, they are at their `priors`."""
    beliefs, factors = dict(priors), graph.factors()
    precision = 1.0 if graph.network_weights else settings.ROW_PRECISION
    for name, prior in priors.items() if factors else ():
        children = {child.name for child in graph.children(name) if child.name in graph.operands}
        children -= set(graph.network_weights)
        of_factors = not children.isdisjoint(factors)
        if children and isinstance(prior, PrecisionBelief):
            mean = prior.mean.diagonal(dim1=-2, dim2=-1).mean() if prior.is_matrix else prior.mean
            wanted = precision if of_factors else settings.BIAS_PRECISION
            beliefs[name] = replace(prior, rate=prior.rate * mean / wanted)
        elif of_factors and isinstance(prior, GaussianBelief) and not graph.sites[name].is_regressor:
            step = uniform_like(prior.mean, generator, settings.MEAN_STEP) * prior.variance.sqrt()
            beliefs[name] = replace(prior, mean=prior.mean + step)
    return beliefs


def first_noise(graph: Graph, beliefs: Known) -> dict[str, Belief]:
    """Each learned noise, at a small share of the values' variance."""
    noise: dict[str, Belief] = {}
    for link in graph.observed:
        likelihood = link.likelihood
        if not (isinstance(likelihood, GaussianNoise) and likelihood.is_proportional and link.linear.indexes):
            continue
        is_network, now = bool(link.linear.network_weights), likelihood.precision.mean(beliefs).mean()
        wanted = settings.NETWORK_NOISE_PRECISION if is_network else settings.FIRST_NOISE_PRECISION
        for name in likelihood.parents:
            latent = graph.shared[name]
            shape, rate = latent.natural(latent.prior(beliefs))
            noise[name] = latent.from_natural((shape, rate * now / (wanted / likelihood.spread)))
    return noise
