"""Where a stream starts. It cannot go back over its entries, so the first ones must not be wasted.

A product of vague, zero-mean factors is a saddle, at which an entry says nothing about any of them.
So each row of a factor has its prior's mean moved by a small step, mostly upward. Biases start held
near zero: left free, they take the main effects, which are what lift the factors off the saddle.
Learning their variance then releases them, with all the evidence that they have gathered.

A network's random weights already tell its rows apart, so those take no step of their own, and stay wider.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import GaussianNoise
from pyrotensor.latents.base import BlockPrior
from pyrotensor.latents.families import Belief, GaussianBelief, PrecisionBelief
from pyrotensor.ops.gaussian import Message, matvec

# Steps are uniform in these ranges, in standard deviations of the prior.
ROW_STEP = (-0.1, 0.7)
CORE_STEP = (-1.0, 1.0)
WEIGHT_STEP = (-0.9, 0.9)  # of a function's shared operand
LINKED_WEIGHT_STEP = (-2.0, 2.0)  # behind a link such as the probit, where f must span several units
MEAN_STEP, NETWORK_MEAN_STEP = (0.2, 0.6), (1.0, 1.5)  # of a learned mean of rows
# First precisions, as multiples of the prior's.
FIXED_PRECISION = 8.0  # of a factor whose prior is not learned
LEARNED_PRECISION, NETWORK_PRECISION = 4.0, 1.0  # of one whose prior is
BIAS_PRECISION = 100.0
NOISE_PRECISION = 10.0  # as a multiple of one over the values' variance
NETWORK_NOISE_PRECISION = 3.0  # under which a network's first steps stay near its tangent


def random_steps(like: Tensor, bounds: tuple[float, float], generator: torch.Generator) -> Tensor:
    """Drawn on the host, so that a seed gives the same start on any device."""
    return (
        torch.empty(like.shape, dtype=like.dtype, device="cpu")
        .uniform_(*bounds, generator=generator)
        .to(like)
    )


def steps_toward(mean: Tensor, prior: BlockPrior, parents: Mapping[str, Belief]) -> Tensor:
    """The steps that start some rows at `mean`."""
    belief = prior.combine(None, {name: parents[name] for name in prior.parents})
    return ((mean - belief.mean) / belief.variance.sqrt()).reshape(prior.rows, prior.d)


def with_start(evidence: Message, steps: Tensor, prior: BlockPrior, parents: Mapping[str, Belief]) -> Message:
    """`evidence`, times the message that moves each row's prior by its step. A row may have none.

    A prior that is not learned is narrowed too. Otherwise the components that the data do not need
    would keep its whole variance, and every interval would be too wide.
    """
    own = prior.message({name: parents[name] for name in prior.parents})
    moved = matvec(own.precision, steps * own.precision.diagonal(dim1=1, dim2=2).rsqrt())
    if prior.parents:
        return Message(evidence.precision, evidence.shift + moved)
    extra = steps.any(1).to(steps) * (FIXED_PRECISION - 1)
    narrowing = own * extra
    return evidence + Message(narrowing.precision, narrowing.shift + (1 + extra[:, None]) * moved)


def shift_message(steps: Tensor, prior: BlockPrior, parents: Mapping[str, Belief]) -> Message:
    """The message that moves each row's prior by its step, and does not narrow it."""
    precision = prior.message({name: parents[name] for name in prior.parents}).precision
    return Message(0 * precision, matvec(precision, steps * precision.diagonal(dim1=1, dim2=2).rsqrt()))


def first_parents(
    graph: Graph, priors: Mapping[str, Belief], generator: torch.Generator
) -> dict[str, Belief]:
    """The priors' parents before any is learned. With no product of latents, they are at their `priors`."""
    beliefs, factors = dict(priors), graph.factors()
    bounds, precision = (
        (NETWORK_MEAN_STEP, NETWORK_PRECISION) if graph.wide else (MEAN_STEP, LEARNED_PRECISION)
    )
    for name, prior in priors.items() if factors else ():
        children = {child.name for child in graph.children(name)} & set(graph.operands) - set(graph.wide)
        of_factors = not children.isdisjoint(factors)
        if children and isinstance(prior, PrecisionBelief):
            d = prior.rate.shape[-1] if prior.is_matrix else 1  # a Wishart's mean grows with its size
            beliefs[name] = replace(
                prior, rate=prior.rate * d / (precision if of_factors else BIAS_PRECISION)
            )
        elif of_factors and isinstance(prior, GaussianBelief):
            step = random_steps(prior.mean, bounds, generator) * prior.variance.sqrt()
            beliefs[name] = replace(prior, mean=prior.mean + step)
    return beliefs


def first_noise(graph: Graph, beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
    """Each learned noise, at a small share of the values' variance."""
    noise: dict[str, Belief] = {}
    for site in graph.observed:
        if isinstance(site.noise, GaussianNoise) and len(site.noise.parents) == 1 and site.linear.indexes:
            (name,) = site.noise.parents
            wanted = (NETWORK_NOISE_PRECISION if site.linear.wide else NOISE_PRECISION) / site.noise.spread
            prior, now = graph.precisions[name], site.noise.precision.mean(beliefs).mean()
            noise[name] = replace(prior, rate=prior.rate * now / wanted)
    return noise
