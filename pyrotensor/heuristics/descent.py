"""The warm-up of functions' operands. Taken one at a time, they would creep."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from pyrotensor.graph.graph import Graph
from pyrotensor.graph.observed import Observed
from pyrotensor.latents.families import Belief, GaussianBelief
from pyrotensor.ops.gaussian import matvec
from pyrotensor.ops.predictor import Predictor
from pyrotensor.tracing.reader import Site

RICH = 6  # entries for each number in the tables
STEPS = 200  # at most
BUDGET = 2_000_000  # entries of all the steps together


def mode_is_sound(latent: Mapping[str, Site], entries: int) -> bool:
    """Whether the entries are enough for the tables' numbers. With fewer, the mode overfits for good."""
    return entries >= RICH * sum(
        own.shape.numel() for own in latent.values() if own.block_dims and own.blocks[0] > 1
    )


def descend(
    graph: Graph, natural: Mapping[Observed, tuple[Tensor, Tensor]], beliefs: dict[str, Belief]
) -> None:
    """Move their means together, by L-BFGS, toward the mode under each site's precision and shift in f."""
    curved = {name for site in graph.observed for curve in site.linear.curves for name in curve.names}
    priors = {
        name: graph.before_data(name, beliefs)
        for name in graph.operands
        if name in curved and name not in graph.chains
    }
    scales = {name: beliefs[name].variance.sqrt() for name in priors}
    free = {name: (beliefs[name].mean / scales[name]).requires_grad_() for name in priors}
    blocks = {site: site.linear.predictor(beliefs).blocks for site in graph.observed}
    rest = {
        site: Predictor(site.linear.terms, site.linear.offset, own).mean() for site, own in blocks.items()
    }
    steps = min(STEPS, BUDGET // max(graph.entries, 1))
    if not free or not steps:
        return
    optimiser = torch.optim.LBFGS(
        free.values(), max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        means = {name: (free[name] * scales[name]).reshape(own.shift.shape) for name, own in priors.items()}
        total = sum(
            ((matvec(own.precision, means[n]) / 2 - own.shift) * means[n]).sum() for n, own in priors.items()
        )
        for site, (precision, shift) in natural.items():
            own = {n: replace(block, mean=means.get(n, block.mean)) for n, block in blocks[site].items()}
            f = rest[site] + sum(curve.values(own, site.linear.count, {}) for curve in site.linear.curves)
            total = total + (f * (precision * f / 2 - shift)).sum()
        total = cast(Tensor, total) / graph.entries
        total.backward()
        return total

    optimiser.step(loss)
    if all(own.isfinite().all() for own in free.values()):
        for name, own in free.items():
            beliefs[name] = replace(cast(GaussianBelief, beliefs[name]), mean=own.detach() * scales[name])
