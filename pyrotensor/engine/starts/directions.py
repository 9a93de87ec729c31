"""The directions in which factors leave the saddle."""

from collections.abc import Mapping
from itertools import permutations

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.random import normal_like, uniform_like
from pyrotensor.ops.spectral import SPARE, leading_vectors


def shaken(graph: Graph, name: str, step: Tensor, generator: torch.Generator) -> Tensor:
    """A step of the same size, partly in a random direction."""
    noise = normal_like(step, generator)
    noise = noise[graph.timed[name].knots.trajectory] if name in graph.timed else noise
    return (step + step.square().mean().sqrt() * noise) / 2**0.5


def direction(
    graph: Graph, name: str, predictors: Mapping[Link, Predictor], beliefs: Known, generator: torch.Generator
) -> Tensor:
    """Directions from the residuals for a table of rows, and random ones for a shared block.

    A trajectory starts constant, like one row.
    """
    link, mean = next(link for link in predictors if name in link.linear.factors()), beliefs[name].mean
    indexes = {n: _timeless(graph, n, link.linear.indexes[n]) for n in link.linear.factors()}
    if (index := indexes.pop(name)) is None:
        return uniform_like(mean[:1] if name in graph.timed else mean, generator, (-1, 1)).expand_as(mean)
    precision, shift = link.likelihood.at_a_point(predictors[link], beliefs)
    others = [other for other in dict.fromkeys(indexes.values()) if other and other is not index]
    guess = normal_like(mean.new_empty(index.size, mean[0].numel() + SPARE), generator)
    slopes = predictors[link].slopes(precision, shift)
    if twins := [own for own in link.linear.reads(name).values() if own and own is not index]:
        # Each pair counts in both orders.
        both = (Index(torch.cat([a.rows, b.rows]), index.size) for a, b in permutations([index, twins[0]]))
        index, *partner = both
        others, slopes = (
            [*partner, *(Index(own.rows.repeat(2), own.size) for own in others)],
            slopes.repeat(2),
        )
    vectors = leading_vectors(index, others, slopes, guess, link.linear.dense)
    if not link.likelihood.is_gaussian:  # a vector on a few rows alone is large there, and exp would overflow
        vectors = vectors.clamp(-settings.SPECTRAL_CLIP, settings.SPECTRAL_CLIP)
    vectors = vectors[graph.timed[name].knots.trajectory] if name in graph.timed else vectors
    return vectors.reshape(mean.shape)


def _timeless(graph: Graph, name: str, index: Index | None) -> Index | None:
    """For a chain, the trajectory that each entry reads, or None where there is only one."""
    if index is None or name not in graph.timed:
        return index
    trajectory = graph.timed[name].knots.trajectory
    return Index(trajectory[index.rows], int(trajectory[-1]) + 1) if trajectory[-1] else None
