"""The method that a fit gets when none is named. docs/results.md gives the measurements behind it."""

from torch import Tensor

from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.mixture import has_classes
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.method import Method
from pyrotensor.infer.svi import SVI
from pyrotensor.latents.gaussian import GaussianPrior
from pyrotensor.ops import shards
from pyrotensor.poutine.ep_messenger import memory_held, memory_needed
from pyrotensor.tracing.reader import ModelReader

KURTOSIS = 25  # a Gaussian's is 3
FEW = 10  # entries for each number in the factors, below which `cmm` bends rows to their few entries
ENTRIES = range(10_000, 250_000)  # `ep` was not measured on fewer, and is far slower on more


def best_method(reader: ModelReader) -> Method:
    if has_classes(reader):
        return CMM()
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return SVI()
    outliers = graph.is_gaussian and any(_has_outliers(site.noise.y) for site in graph.observed)
    better = outliers or graph.is_yes_no or _is_a_sparse_product(graph)
    return EP() if better and 2 * memory_needed(graph) < memory_held(graph) else CMM()


def _is_a_sparse_product(graph: Graph) -> bool:
    """Whether Gaussian rows with few entries each multiply one another, with no core for `ep` to copy."""
    factors = [graph.blocks[name] for name in graph.factors()]
    plain = all(isinstance(prior, GaussianPrior) for prior in graph.blocks.values())
    rows = graph.is_gaussian and graph.is_multilinear and all(own.rows > 1 for own in factors)
    return (
        plain
        and rows
        and graph.entries in ENTRIES
        and graph.entries < FEW * sum(f.rows * f.d for f in factors)
    )


def _has_outliers(values: Tensor) -> bool:
    """Whether a few values are so far out that `cmm` would bend the factors to them."""
    mean, variance = shards.moments(values)
    return shards.moments((values - mean).square_())[1] > (KURTOSIS - 1) * variance**2
