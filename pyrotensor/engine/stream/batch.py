"""A factor graph on some rows of its tables, in which earlier batches stand beside the priors."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial, reduce
from operator import add

from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link, Moments
from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.base import Latent
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.errors import unsupported
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.operands import Index, distinct_rows, positions_in


class SomeRows(Graph):
    """`graph` without its data, and with each table cut to `rows[name]`. Updates take in the `past`."""

    def __init__(self, graph: Graph, rows: Mapping[str, Tensor]) -> None:
        vars(self).update(vars(graph))
        self.blocks = {
            name: latent.take(rows[name]) if name in rows else latent for name, latent in graph.blocks.items()
        }
        self.shared, self.links, self.past, self.entries = dict(graph.shared), [], {}, 0
        self.kept, self.is_repeated, self._colours = {}, False, {}


class Batch(SomeRows):
    """`graph` on the `rows` that its data read. Its `parents` are the likelihoods', and no prior's.

    `evidence` holds the product of the batch's last messages to each latent.
    """

    def __init__(self, graph: Graph) -> None:
        if graph.has_zeros:
            raise unsupported("zeros", "a later batch may hold an event in any absent cell")
        for name in graph.operands:
            for child in graph.children(name):
                raise unsupported(name, f"it is in a predictor, and in the prior of {child.name!r}")
        self.rows = _rows_read(graph)
        super().__init__(graph, self.rows)
        renumbered = cache(partial(_renumbered, self.rows, {}))
        for link in graph.links:
            linear, likelihood = renumbered(link.linear), link.likelihood.with_predictors(renumbered)
            self.links.append(replace(link, linear=linear, likelihood=likelihood))
        read = {name for link in self.links for name in link.likelihood.parents}
        self.parents = [name for name in graph.parents if name in read]
        self.entries, self.evidence = graph.entries, dict[str, Message]()

    def children(self, name: str) -> list[Latent]:
        return []

    def regression(self, name: str) -> None:
        return None

    def combine(self, name: str, beliefs: Known, messages: list[Message]) -> Belief:
        self.evidence[name] = reduce(add, messages)
        return super().combine(name, beliefs, [self.evidence[name]])

    def elbo(self, beliefs: Known, moments: Mapping[Link, Moments]) -> float:
        """The data's part of it, which is enough to tell when the sweeps have settled."""
        parts = (link.likelihood.expected_log_density(each, beliefs) for link, each in moments.items())
        return float(sum(parts))


def _rows_read(graph: Graph) -> dict[str, Tensor]:
    """For each table, the distinct rows that the observed sites read, in order."""
    found: dict[tuple[Index, ...], Tensor] = {}
    rows = {}
    for name in (name for name in graph.operands if name not in graph.chains):
        if indexes := tuple(i for link in graph.readers(name) for i in link.linear.reads(name).values() if i):
            if indexes not in found:
                found[indexes] = distinct_rows(indexes)
            rows[name] = graph.blocks[name].tied_to(found[indexes])
    return rows


def _renumbered(
    rows: Mapping[str, Tensor], done: dict[tuple[Index, int], Index], linear: LinearPredictor
) -> LinearPredictor:
    renumbered = copy(linear)
    renumbered.indexes, renumbered.dense = dict(linear.indexes), None

    def within(name: str, index: Index) -> Index:
        if (key := (index, id(rows[name]))) not in done:
            done[key] = Index(positions_in(rows[name], index), len(rows[name]))
        return done[key]

    renumbered.indexes |= {
        name: within(name, own) for name, own in linear.indexes.items() if own and name in rows
    }
    renumbered.twins = {key: (name, within(name, own)) for key, (name, own) in linear.twins.items()}
    return renumbered
