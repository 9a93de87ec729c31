"""What a fit does when no method is named.

On a small table, it allows for two things that would make any method too sure of itself. Entries of one cell
share whatever the model misses there, so they count for less than as many cells do. And where the cells are
few, no one Gaussian for each row describes the posterior, so it is sampled.
"""

from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrotensor import poutine, settings
from pyrotensor.beliefs import Beliefs
from pyrotensor.data import Observations
from pyrotensor.data.replicates import averaged, cells_of
from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph, is_rich
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.infer.choice import best_method
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.method import Method, Program
from pyrotensor.latents.belief import Belief
from pyrotensor.ops import shards
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger
from pyrotensor.tracing.reader import ModelReader, read_model

MOST = 2**18  # entries, among which replicates are looked for
SHORT = Gibbs(warmup=30, draws=130)


class Plan(NamedTuple):
    """`data` has each entry's weight, and `start` the first beliefs, if the method is not to find its own."""

    method: Method
    data: Observations
    start: dict[str, Belief]


def planned(
    program: Any, data: Observations, reader: ModelReader, timed: bool, seed: int, samples: bool = True
) -> Plan:
    plain = Plan(best_method(reader), data, {})
    if shards.active() or program._kind != "predictor" or len(data) > MOST or not _is_a_product(reader):
        return plain
    cells, start = cells_of(data, timed), dict[str, Belief]()
    if (count := int(cells.max()) + 1) > settings.SMALL_TABLE:
        return plain
    if program.likelihood._learns_scale and count < len(data):
        data, start = _discounted(program, data._as_stream(program._units(data)), cells, seed)
    small = len(data) <= settings.SMALL_TABLE
    if samples and small and not is_rich(reader.latent, count) and _is_quick_to_sample(reader):
        return Plan(SHORT, data, start or _started(program, data, seed))
    return Plan(plain.method, data, start)


def _is_a_product(reader: ModelReader) -> bool:
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return False
    return graph.is_multilinear and bool(graph.factors())


def _started(program: Program, data: Observations, seed: int) -> dict[str, Belief]:
    """One start for all the chains, since a second costs as much as their draws."""
    beliefs = Beliefs(seed)
    poutine.cmm(program.model, beliefs)(data)
    return beliefs._state.beliefs


def _discounted(program: Program, data: Observations, cells: Tensor, seed: int) -> tuple[Observations, dict[str, Belief]]:
    """Each entry's weight is one over its cell's design effect, 1 + (n - 1) rho.

    The correlation rho is the share of the residual variance that a fit to the cells' means leaves between
    the cells, beyond what the scatter within them explains. That fit is also the start.
    """
    means, counts, beliefs = averaged(data, cells), cells.bincount().to(data.values), Beliefs(seed)
    graph = Graph(read_model(program.model, means), IndexCache())
    steps = CMM()._steps(program, means, beliefs, [])
    next(steps)
    start = dict(beliefs._state.beliefs)
    any(step.converged for step in islice(steps, CMM._most))
    link = graph.observed[0]
    f = link.linear.predictor(beliefs._state.beliefs)
    left = ((link.likelihood.y - f.mean()).square() + f.variance()).mean()
    scatter = (data.values - means.values[cells]) / data._units.of(data)[1]
    within = scatter.square().sum() / (len(data) - len(means))
    between = (left - within * counts.reciprocal().mean()).clamp(min=0)
    rho = between / (between + within).clamp(min=torch.finfo(within.dtype).tiny)
    return replace(data, _weights=1 / (1 + (counts[cells] - 1) * rho)), start


def _is_quick_to_sample(reader: ModelReader) -> bool:
    """Whether every draw is from a closed form. Slice sampling takes ten times as long."""
    try:
        graph = GibbsMessenger.graph_of(reader, IndexCache())
    except UnsupportedError:
        return False
    children = [*graph.latents.values(), *(link.likelihood for link in graph.links)]
    return (
        all(link.likelihood.is_augmented for link in graph.links)
        and all(latent.is_gaussian for latent in graph.blocks.values())
        and not graph.chains
        and all(child.is_conjugate_to(parent) for child in children for parent in child.parents)
    )
