"""The start of a tensor whose every cell is known, because the absent ones are zeros.

Nothing is missing, so the leading singular vectors of its unfoldings are close to the factors themselves.
"""

from collections.abc import Sequence

import torch

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.ops.spectral import singular_vectors

SURE = 1e-6  # the variance of a first belief


def complete_start(graph: Graph, beliefs: dict[str, Belief], new: Sequence[str], seed: int) -> None:
    """Replace the priors of the `new` latents."""
    generator = torch.Generator().manual_seed(seed)
    means = {name: torch.zeros_like(beliefs[name].mean) for name in graph.operands if name in new}
    for link in reversed(graph.links):
        means |= {name: mean for name, mean in _factors(graph, link, generator).items() if name in new}
    for name, mean in means.items():
        mean, latent = mean.reshape(beliefs[name].mean.shape), graph.blocks[name]
        sure = GaussianBelief.independent(mean, torch.full_like(mean, SURE), latent.block_dims)
        beliefs[name] = latent.matching(sure, beliefs)
    graph.update_priors(beliefs, [name for name in graph.factors() if name in new])


def _factors(graph: Graph, link: Link, generator: torch.Generator) -> dict[str, torch.Tensor]:
    """Each table of a product takes an equal root of the singular values. A shared block starts near 1."""
    values, factors = link.likelihood.y * link.likelihood.weight.sqrt(), {}
    for term in link.linear.products():
        indexes = {name: index for name in term.axes if (index := link.linear.indexes.get(name))}
        for name in (name for name in term.axes if name in graph.blocks):
            latent, others = graph.blocks[name], [index for other, index in indexes.items() if other != name]
            if name in indexes and others:
                vectors, sizes = singular_vectors(indexes[name], others, values, latent.d, generator)
                factors[name] = vectors * sizes ** (1 / len(indexes))
            else:
                factors[name] = 0.5 + torch.rand(latent.shape, generator=generator, device="cpu").to(values)
    return factors
