"""The warm-up of functions' operands. Taken one at a time, they would creep."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.ops.gaussian import matvec
from pyrotensor.ops.predictor import Predictor


def descend(graph: Graph, natural: Mapping[Link, tuple[Tensor, Tensor]], beliefs: dict[str, Belief]) -> None:
    """Move their means together, by L-BFGS, toward the mode under each link's precision and shift in f."""
    curved = {name for link in graph.links for curve in link.linear.curves for name in curve.names}
    priors = {
        name: graph.before_data(name, beliefs)
        for name in graph.operands
        if name in curved and name not in graph.chains
    }
    scales = {name: beliefs[name].variance.sqrt() for name in priors}
    free = {name: (beliefs[name].mean / scales[name]).requires_grad_() for name in priors}
    blocks = {link: link.linear.predictor(beliefs).blocks for link in graph.links}
    rest = {link: Predictor(link.linear.terms, link.linear.offset, blocks[link]).mean() for link in blocks}
    steps = min(settings.DESCENT_STEPS, settings.DESCENT_BUDGET // max(graph.entries, 1))
    if not free or not steps:
        return
    optimiser = torch.optim.LBFGS(
        free.values(), max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        means = {n: (free[n] * scales[n]).reshape(prior.shift.shape) for n, prior in priors.items()}
        terms = (((matvec(p.precision, means[n]) / 2 - p.shift) * means[n]).sum() for n, p in priors.items())
        total = reduce(add, terms)
        for link, (precision, shift) in natural.items():
            moved = {n: replace(block, mean=means.get(n, block.mean)) for n, block in blocks[link].items()}
            f = rest[link] + sum(curve.values(moved, link.linear.count, {}) for curve in link.linear.curves)
            total = total + (f * (precision * f / 2 - shift)).sum()
        total = total / graph.entries
        total.backward()
        return total

    optimiser.step(loss)
    if all(scaled.isfinite().all() for scaled in free.values()):
        for name, solved in free.items():
            beliefs[name] = beliefs[name].at_mean(solved.detach() * scales[name])
