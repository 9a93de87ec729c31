"""The method that a fit gets when none is named. docs/results.md gives the measurements behind it."""

from typing import NamedTuple

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.memory import memory_needed
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.plan.reader import Planned, has_plan
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.method import Method
from pyrotensor.infer.svi import SVI

SAMPLER = Gibbs(warmup=30, draws=150, chains=4, keep=200)
EP_MEMORY = 2**31  # bytes of its sites, at most


class Choice(NamedTuple):
    """The `reason` ends a sentence that begins "The default is ..., because"."""

    method: Method
    reason: str


def default_method(reader: ModelReader) -> Choice:
    """It reads only the model's structure and the counts of the entries and the labels."""
    if has_classes(reader):
        return Choice(CMM(), "the model has latent classes")
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return Choice(SVI(), "no other method can fit this model")
    if graph.has_zeros or len({link.site for link in graph.links}) > 1:  # ep switches off no table's weights
        return Choice(CMM(), "the model has several tables, or zeros in its absent cells")
    if graph.factors() and _is_quick_to_sample(graph):
        return Choice(SAMPLER, f"{graph.entries:,} entries are few enough to sample the exact posterior")
    why = "the factors' draws would take too long" if graph.factors() else "no latents multiply each other"
    if memory_needed(graph) <= EP_MEMORY:
        if graph.is_yes_no:
            return Choice(EP(), f"{why}, and cmm stalls on yes/no values")
        if _is_a_loose_product(graph):
            return Choice(EP(), f"{why}, and cmm is too sure of rows that are smooth or have few entries")
    return Choice(CMM(), f"{why}, and it is the fastest of the others")


def _is_quick_to_sample(graph: Graph) -> bool:
    """Without a plan every sweep is dear, and only worth that where Gaussians could not describe the rows."""
    if has_plan(graph):
        return graph.entries * 10 <= settings.SAMPLED_WORK and Planned(graph).work <= settings.SAMPLED_WORK
    return (
        graph.entries <= settings.SMALL_TABLE
        and not (graph.is_rich or graph.chains)
        and graph.is_multilinear
        and all(link.likelihood.is_augmented for link in graph.links)
        and all(latent.is_gaussian for latent in graph.blocks.values())
        and all(latent.is_conjugate_to(x) for latent in graph.latents.values() for x in latent.parents)
    )


def _is_a_loose_product(graph: Graph) -> bool:
    """Whether Gaussian rows multiply one another, with no core for `ep` to copy, and mislead `cmm`.

    They do if they have few entries each, or if they are smooth in their labels: it makes those too stiff.
    Quadrature makes `ep` slow, which is worth it only for counts, whose means `cmm` would leave too low.
    """
    factors, smooth = graph.factors(), graph.chains.keys() - graph.timed
    plain = all(latent.is_gaussian or name in smooth for name, latent in graph.blocks.items())
    rows = (
        all(link.likelihood.is_tilted or link.is_count for link in graph.links)
        and graph.is_multilinear
        and all(graph.blocks[name].rows > 1 for name in factors)
    )
    is_loose = graph.is_sparse or not smooth.isdisjoint(factors)
    return plain and rows and is_loose and settings.SMALL_TABLE < graph.entries < settings.EP_ENTRIES
