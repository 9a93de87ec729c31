"""The method that a fit gets when none is named. docs/results.md gives the measurements behind it."""

from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.memory import memory_held, memory_needed
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.method import Method
from pyrotensor.infer.svi import SVI
from pyrotensor.ops import shards


def best_method(reader: ModelReader) -> Method:
    if has_classes(reader):
        return CMM()
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return SVI()
    if graph.has_zeros or len({link.site for link in graph.links}) > 1:  # ep switches off no table's weights
        return CMM()
    outliers = graph.is_gaussian and any(
        _has_outliers(link.likelihood.y, link.likelihood.weights) for link in graph.observed
    )
    better = outliers or graph.is_yes_no or _is_a_loose_product(graph)
    return EP() if better and 2 * memory_needed(graph) < memory_held(graph) else CMM()


def _is_a_loose_product(graph: Graph) -> bool:
    """Whether Gaussian rows multiply one another, with no core for `ep` to copy, and mislead `cmm`.

    They do if they have few entries each, or if they are smooth in their labels: it makes those too stiff.
    """
    factors, smooth = graph.factors(), graph.chains.keys() - graph.timed
    plain = all(latent.is_gaussian or name in smooth for name, latent in graph.blocks.items())
    rows = (
        all(link.likelihood.is_tilted for link in graph.links)
        and graph.is_multilinear
        and all(graph.blocks[name].rows > 1 for name in factors)
    )
    is_loose = graph.is_sparse or not smooth.isdisjoint(factors)
    return plain and rows and is_loose and settings.SMALL_TABLE < graph.entries < settings.EP_ENTRIES


def _has_outliers(values: Tensor, weights: Tensor | None) -> bool:
    """Whether a few values are so far out that `cmm` would bend the factors to them."""
    mean, variance = shards.moments(values, weights)
    return (
        shards.moments((values - mean).square_(), weights)[1] > (settings.OUTLIER_KURTOSIS - 1) * variance**2
    )
