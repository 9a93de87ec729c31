"""The start of a product of three or more tables on few cells, where least squares would go astray."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph, is_rich
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.starts.least_squares import LeastSquares
from pyrotensor.ops import shards
from pyrotensor.ops.operands import cell_numbers, hashed
from pyrotensor.ops.plan.search import best_rows


def is_searchable(graph: Graph, factors: Sequence[str]) -> bool:
    """Whether each predictor has at most one sum of products, of `factors`' Gaussian rows that are its own.

    A stream's batch, which has a `past`, must stay quick, so it is searched only where that ends soon.
    """
    if (
        graph.chains
        or any(link.linear.twins for link in graph.links)
        or not graph.is_multilinear
        or (graph.past and not graph.is_rich)
    ):
        return False
    products = [term.axes for link in graph.links for term in link.linear.products()]
    if any(len(link.linear.products()) > 1 for link in graph.links) or not products:
        return False
    plain = sorted(name for axes in products for name in axes) == sorted(factors)
    if not plain or not all(graph.blocks[name].is_gaussian for name in factors):
        return False
    if any(len(axes) < 3 or set(axes.values()) != {"na"} for axes in products):
        return False
    return graph.entries <= settings.SMALL_TABLE or is_rich(graph.sites, settings.SMALL_TABLE)


def searched(
    graph: Graph, beliefs: dict[str, Belief], names: Sequence[str], seed: int
) -> dict[str, Belief] | None:
    """The beliefs at the rows that a search finds for each predictor in turn, with their parents'."""
    for link in graph.links:
        read = [name for name in names if name in link.linear.indexes]
        rule = LeastSquares(graph, beliefs, 1.0)
        if not link.is_first:
            rule.solve([name for name in read if name not in link.linear.factors()])
        if link.linear.products():
            if not (found := _best_rows(graph, link, beliefs, rule.gaussian(link), seed)):
                return None
            beliefs.update(found[0])
            for _ in range(2):
                graph.update_priors(beliefs, list(found[0]))
            rule = LeastSquares(graph, beliefs, found[1] if link.likelihood.is_gaussian else 1.0)
            rule.solve(read)
    LeastSquares(graph, beliefs, 1.0).update_parents()
    return beliefs


def _best_rows(
    graph: Graph, link: Link, beliefs: Known, gaussian: Natural, seed: int
) -> tuple[dict[str, Belief], float] | None:
    """Certain beliefs at the best rows found, and by how much they fit better than the `gaussian` expects.

    The additive terms have been fitted. Entries of one cell count as their mean: their agreement
    shows the noise, but nothing of the cells beside them. None if searches disagree, and explain little.
    """
    linear = link.linear
    tables = {name: index for name in linear.products()[0].axes if (index := linear.indexes[name])}
    offset_of = {index: name for name, index in linear.offsets().items() if index in tables.values()}
    offsets = [offset_of.get(index) for index in tables.values()]
    rest = _sum_without(link, beliefs, [*tables, *offset_of.values()])
    precision, shift = (part.expand_as(rest) for part in gaussian)
    labels = torch.stack([index.rows for index in tables.values()])
    some = hashed(list(labels)).bitwise_and(2**32 - 1) < 2**32 * settings.SMALL_TABLE // graph.entries
    some &= link.likelihood.weight > 0
    labels, precision, shift, rest = (shards.joined(x[..., some]) for x in (labels, precision, shift, rest))
    if not len(rest):
        return None
    cell = cell_numbers(list(labels))
    weights = cell.bincount(precision).clamp(min=1e-300)
    values = cell.bincount(shift - precision * rest) / weights
    cells = cell.new_empty(len(tables), len(weights))
    cells[:, cell] = labels
    level = values @ weights / weights.sum()
    spread = float(((values - level * bool(offset_of)) ** 2 @ weights / weights.sum()).sqrt()) or 1.0
    scale = min(spread, float(precision.mean() ** -0.5)) if link.likelihood.is_gaussian else spread
    additive = sum(
        beliefs[name].mean.flatten()[rows] for name, rows in zip(offsets, cells, strict=True) if name
    )
    left = float((values - additive) ** 2 @ weights / weights.sum())
    sizes = [index.size for index in tables.values()]
    found = best_rows(
        cells.cpu().numpy(),
        _rounded(values / scale),
        _rounded(weights / weights.mean()),
        sizes,
        [_rounded(beliefs[name].mean.flatten() / scale) if name else None for name in offsets],
        graph.blocks[next(iter(tables))].d,
        seed,
    )
    if not found.is_agreed and 2 * found.noise * scale**2 > left:
        return None
    means = {}
    for name, offset, rows, own in zip(tables, offsets, found.rows, found.offsets, strict=True):
        means[name] = rest.new_tensor(rows) * scale ** (1 / len(tables))
        means |= {offset: rest.new_tensor(own) * scale} if offset else {}
    return _certain(beliefs, means), 1 / (found.noise * scale**2 * float(weights.mean()))


def _rounded(numbers: torch.Tensor) -> np.ndarray:
    """To a grid, since a search would blow up what the entries' order does to the last digits."""
    return numbers.round(decimals=5).cpu().numpy()


def _certain(beliefs: Known, means: Mapping[str, torch.Tensor]) -> dict[str, Belief]:
    return {name: beliefs[name].drawn(mean.reshape(beliefs[name].mean.shape)) for name, mean in means.items()}


def _sum_without(link: Link, beliefs: Known, names: Sequence[str]) -> torch.Tensor:
    zeros = _certain(beliefs, {name: torch.zeros_like(beliefs[name].mean) for name in names})
    return link.linear.predictor({**beliefs, **zeros}).mean()
