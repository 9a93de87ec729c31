"""First beliefs around given factors, or around random ones."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.base import Blocks, Role
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.starts.least_squares import LeastSquares
from pyrotensor.engine.starts.offsets import solve_additive
from pyrotensor.engine.tracing.isolation import unvalidated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError

Beliefs = dict[str, Belief]


def at_random(reader: ModelReader) -> Beliefs:
    """Least squares from uniform factors, under which none collapses. A mixture's own start is random."""
    if has_classes(reader):
        return {}
    priors, drawn = _drawn(reader)
    graph = _multilinear(reader)
    return drawn if graph is None else _completed(graph, priors | drawn, graph.factors())


def around(means: Mapping[str, Tensor], reader: ModelReader, by_column: bool) -> Beliefs:
    """With some tables at their `means`. Where a column's scale can move to another factor, it is dropped.

    The other factors are fitted to those or, if there are none, the longest one is. That puts the product
    into the model's units, and takes out of it what the biases hold.
    """
    (priors, drawn), latents, given = _drawn(reader), latents_of(reader), Beliefs()
    for name, mean in means.items():
        latent, std = latents[name], priors[name].variance.sqrt().clamp(max=1)
        mean = _unit_columns(mean) if by_column else mean
        narrow = mean.where(mean.isfinite(), priors[name].mean), (settings.GUIDE_WIDTH * std).square()
        given[name] = latent.matching(GaussianBelief.independent(*narrow, latent.site.block_dims), priors)
    if (graph := _multilinear(reader)) is None:
        return given
    free = [name for name in graph.factors() if name not in given]
    free = free or [max(given, key=lambda name: graph.blocks[name].rows)]
    return _completed(graph, priors | drawn | given | {free[0]: priors[free[0]]}, free)


def _drawn(reader: ModelReader) -> tuple[Beliefs, Beliefs]:
    """Each latent's prior, and a narrow belief at random for those that multiply each other."""
    priors, drawn = Beliefs(), Beliefs()
    for name, latent in latents_of(reader).items():
        priors[name] = latent.prior(priors)
        if isinstance(latent, Blocks) and name in reader.operands - reader.additive and not latent.over_time:
            drawn[name] = latent.guide_start(priors, Role(True, name in reader.curved, False, None))
    return priors, drawn


def _multilinear(reader: ModelReader) -> Graph | None:
    """The model's graph, if least squares can fit its factors."""
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return None
    return graph if graph.is_multilinear and graph.factors() else None


def _unit_columns(rows: Tensor) -> Tensor:
    """Each has a mean square of 1 and a positive sum, which suits a prior on positive numbers too.

    One of zeros would stay so for good, and is drawn at random.
    """
    rows = rows.where(rows.nan_to_num().any(0), torch.rand_like(rows))
    rows = rows / rows.nan_to_num().abs().amax(0)
    return rows / rows.square().nanmean(0).sqrt() * torch.where(rows.nansum(0) < 0, -1, 1)


def _completed(graph: Graph, beliefs: Beliefs, free: list[str]) -> Beliefs:
    """After least squares for the `free` factors and the additive terms of each site's first predictor."""
    first = [name for name in graph.operands if any(link.is_first for link in graph.readers(name))]
    additive = [name for name in reversed(first) if name not in [*graph.factors(), *graph.timed]]
    with torch.no_grad(), unvalidated():
        if not graph.is_gaussian:
            solve_additive(LeastSquares(graph, beliefs, confidence=1.0), additive, additive)
        rule = LeastSquares(graph, beliefs, settings.WARM_CONFIDENCE)
        rule.solve([*(name for name in free if name in first), *additive], settings.WARM_SWEEPS)
        rule.update_parents()
    return {
        name: beliefs[name]
        for name in [*additive, *graph.parents, *(n for n in graph.factors() if n in first)]
    }
