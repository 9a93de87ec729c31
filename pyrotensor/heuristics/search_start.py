"""The start of a product of three or more tables on few cells, where least squares would go astray."""

from collections.abc import Mapping, Sequence

import torch

from pyrotensor import settings
from pyrotensor.graph.graph import Graph, is_rich
from pyrotensor.latents.base import Natural
from pyrotensor.latents.belief import Belief, Known
from pyrotensor.ops import shards
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.ops.search import Search


def is_searchable(graph: Graph, factors: Sequence[str]) -> bool:
    """Whether the predictor is one sum of products of `factors`' Gaussian rows, beside additive terms."""
    if len(graph.links) > 1 or graph.chains or not graph.is_multilinear or shards.active():
        return False
    linear = graph.links[0].linear
    if len(products := linear.products()) != 1:
        return False
    axes = products[0].axes
    plain = set(axes) == set(factors) and all(graph.blocks[name].is_gaussian for name in axes)
    if not plain or len(axes) < 3 or set(axes.values()) != {"na"}:
        return False
    return graph.entries <= settings.SMALL_TABLE or is_rich(graph.sites, settings.SMALL_TABLE)


def searched(graph: Graph, beliefs: Known, gaussian: Natural, seed: int) -> tuple[dict[str, Belief], float]:
    """Certain beliefs at the best rows found, and by how much they fit better than the `gaussian` expects.

    The additive terms have been fitted. Entries of one cell count as their mean: their agreement
    shows the noise, but nothing of the cells beside them.
    """
    linear = graph.links[0].linear
    tables = {name: index for name in linear.products()[0].axes if (index := linear.indexes[name])}
    offset_of = {index: name for name, index in linear.offsets().items() if index in tables.values()}
    offsets = [offset_of.get(index) for index in tables.values()]
    rest = _sum_without(graph, beliefs, [*tables, *offset_of.values()])
    precision, shift = (part.expand_as(rest) for part in gaussian)
    labels = torch.stack([index.rows for index in tables.values()])
    if len(rest) > settings.SMALL_TABLE:  # as many are enough
        some = torch.randperm(len(rest), generator=torch.Generator().manual_seed(seed))[: settings.SMALL_TABLE]
        labels, precision, shift, rest = labels[:, some], precision[some], shift[some], rest[some]
    cell = cell_numbers(list(labels))
    weights = cell.bincount(precision).clamp(min=1e-300)
    values = cell.bincount(shift - precision * rest) / weights
    cells = cell.new_empty(len(tables), len(weights))
    cells[:, cell] = labels
    level = values @ weights / weights.sum()
    spread = float(((values - level * bool(offset_of)) ** 2 @ weights / weights.sum()).sqrt()) or 1.0
    scale = min(spread, float(precision.mean() ** -0.5)) if graph.is_gaussian else spread
    sizes = [index.size for index in tables.values()]
    found = Search(
        cells.cpu().numpy(),
        (values / scale).cpu().numpy(),
        (weights / weights.mean()).cpu().numpy(),
        sizes,
        [name and (beliefs[name].mean / scale).cpu().numpy().ravel() for name in offsets],
        graph.blocks[next(iter(tables))].d,
        seed,
    ).best()
    means = {}
    for name, offset, rows in zip(tables, offsets, rest.new_tensor(found.rows).split(sizes), strict=True):
        means[name] = rows[:, :-1] * scale ** (1 / len(tables))
        means |= {offset: rows[:, -1] * scale} if offset else {}
    return _certain(beliefs, means), 1 / (found.noise * scale**2 * float(weights.mean()))


def _certain(beliefs: Known, means: Mapping[str, torch.Tensor]) -> dict[str, Belief]:
    return {name: beliefs[name].drawn(mean.reshape(beliefs[name].mean.shape)) for name, mean in means.items()}


def _sum_without(graph: Graph, beliefs: Known, names: Sequence[str]) -> torch.Tensor:
    zeros = _certain(beliefs, {name: torch.zeros_like(beliefs[name].mean) for name in names})
    return graph.links[0].linear.predictor({**beliefs, **zeros}).mean()
