"""What a fit does when no method is named.

Where the cells are few, no one Gaussian for each row describes the posterior, so it is sampled. Too few show
no interactions at all. A fit then bends its factors to the largest values, which raises its ELBO, so only
cells that are held out tell that it would do better with none.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyrotensor import settings
from pyrotensor.data.entries import Entries
from pyrotensor.data.first_rows import MOST
from pyrotensor.data.replicates import cells_of
from pyrotensor.default.choice import best_method
from pyrotensor.default.pilot import Pilot
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.evaluation.check import Check
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.method import Method
from pyrotensor.ops import shards
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger

SHORT = Gibbs(warmup=30, draws=130)


class Plan(NamedTuple):
    """`start` has the first beliefs, unless the method finds its own."""

    method: Method
    data: Any
    start: dict[str, Belief]
    check: Check = Check()  # if choosing the plan took one
    starts: Sequence[dict[str, Belief]] = ()  # one for each chain

    def beliefs(self, seed: int) -> Beliefs:
        beliefs = Beliefs(seed)
        beliefs._state.beliefs, beliefs._state.starts = dict(self.start), self.starts
        return beliefs

    def from_each(self, starts: Sequence[dict[str, Belief]]) -> "Plan":
        """As many draws in all, from a chain in each of several modes."""
        draws = SHORT.draws * SHORT.chains // len(starts)
        return self._replace(
            method=Gibbs(warmup=SHORT.warmup // 2, draws=draws, chains=len(starts)), starts=starts
        )


def plans(
    program: Any, data: Entries, reader: ModelReader, seed: int, samples: bool
) -> tuple[Plan, Callable[[], Plan] | None]:
    """The plan, and what makes one with no interactions, where the cells may be too few to show any."""
    method = best_method(reader)
    graph = _product(reader) if len(data) <= MOST and not shards.active() else None
    if graph is None:
        return Plan(method, data, {}), None
    cells = cells_of(data, data.clock is not None)
    count = int(cells.max()) + 1
    scarce = not graph.is_rich_in(count)
    if (
        count > settings.SMALL_TABLE
        and samples
        and scarce
        and _has_many_modes(graph)
        and _is_quick_to_sample(reader)
    ):
        return Plan(SHORT, data, {}), None
    if count > settings.SMALL_TABLE or not scarce:
        return Plan(method, data, {}), None
    pilot = Pilot(program, data, seed)

    def additive() -> Plan:
        without = pilot.without_products()
        return Plan(CMM(), data, without.last)

    samples = samples and scarce and len(data) <= settings.SMALL_TABLE and _is_quick_to_sample(reader)
    plan = Plan(SHORT, data, pilot.first) if samples else Plan(method, data, pilot.last)
    return plan, additive if scarce and pilot.has_offsets else None


def rival(
    beliefs: Known, data: Entries, reader: ModelReader, doubted: bool, converged: bool
) -> Method | None:
    """A sampler, if one is affordable and the fit is in doubt, or has switched off some of many components.

    Independent rows cannot hold a component that is slight or unsure, and real tables have many of those.
    """
    if (
        shards.active()
        or len(data) > MOST
        or (graph := _product(reader)) is None
        or not _is_quick_to_sample(reader)
    ):
        return None
    sizes = graph.component_sizes(beliefs)
    pruned = len(sizes) and 0 < (sizes < settings.TOLERANCE * sizes.max()).sum() < len(sizes) - 1
    small = len(data) <= settings.SMALL_TABLE
    return SHORT if not converged or (doubted and small) or (pruned and not graph.is_sparse) else None


def _product(reader: ModelReader) -> Graph | None:
    """The graph, if it has products of latents, no other function of them, and no zeros in absent cells."""
    if has_classes(reader):
        return None
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return None
    return graph if graph.is_multilinear and graph.factors() and not graph.has_zeros else None


def _has_many_modes(graph: Graph) -> bool:
    """Whether several predictors each multiply three tables or more. Their local optima multiply too."""
    return sum(any(len(term.axes) > 2 for term in link.linear.products()) for link in graph.links) > 1


def _is_quick_to_sample(reader: ModelReader) -> bool:
    """Whether every draw is from a closed form. Slice sampling takes ten times as long."""
    try:
        graph = GibbsMessenger.graph_of(reader, IndexCache())
    except UnsupportedError:
        return False
    children: list[Any] = [
        *graph.latents.values(),
        *(link.likelihood for link in graph.links if not link.likelihood.is_gaussian),
    ]
    return (
        all(link.likelihood.is_augmented for link in graph.links)
        and all(latent.is_gaussian for latent in graph.blocks.values())
        and not graph.chains
        and all(child.is_conjugate_to(parent) for child in children for parent in child.parents)
    )
