"""A factor graph on some rows of its tables, in which earlier batches stand beside the priors."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from operator import add

from torch import Tensor

from pyrotensor.graph.graph import Graph, Moments
from pyrotensor.graph.observed import Observed
from pyrotensor.latents.families import Belief, GaussianBelief
from pyrotensor.latents.gaussian import GaussianPrior
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.operands import Index, distinct_rows, positions_in
from pyrotensor.tracing.record import unsupported


class Narrowed(Graph):
    """`graph` without its data, and with each table cut to `rows[name]`. Updates take in the `past`."""

    def __init__(self, graph: Graph, rows: Mapping[str, Tensor]) -> None:
        self.latent, self.precisions = graph.latent, dict(graph.precisions)
        self.blocks = {n: prior.take(rows[n]) if n in rows else prior for n, prior in graph.blocks.items()}
        self.observed, self.operands = [], graph.operands
        self.past, self.entries = {}, 0


class Batch(Narrowed):
    """`graph` on the `rows` that its data read. Sweeps over it learn the noise, and no prior.

    `evidence` holds the product of the batch's last messages to each latent.
    """

    def __init__(self, graph: Graph) -> None:
        for name in graph.operands:
            for child in graph.children(name):
                raise unsupported(name, f"it is in a predictor, and in the prior of {child.name!r}", "adf")
        self.rows = _rows_read(graph)
        super().__init__(graph, self.rows)
        indexes: dict[tuple[Index, int], Index] = {}
        self.observed = [_renumbered(site, self.rows, indexes) for site in graph.observed]
        self.entries = graph.entries
        self.noise = [
            name for name in graph.precisions if any(name in s.noise.parents for s in self.observed)
        ]
        self.evidence: dict[str, Message] = {}

    def children(self, name: str) -> list[GaussianPrior]:
        return []

    def combine(self, name: str, beliefs: Mapping[str, Belief], messages: list[Message]) -> GaussianBelief:
        self.evidence[name] = reduce(add, messages)
        return super().combine(name, beliefs, [self.evidence[name]])

    def update_parents(
        self, beliefs: dict[str, Belief], moments: Moments, children: Sequence[str] | None = None
    ) -> None:
        for name in self.noise if children is None else ():
            self.update_precision(name, beliefs, moments)

    def elbo(self, beliefs: Mapping[str, Belief], moments: Moments) -> float:
        """The data's part of it, which is enough to tell when the sweeps have settled."""
        return float(sum(site.noise.expected_log_density(*moments[site], beliefs) for site in self.observed))


def _rows_read(graph: Graph) -> dict[str, Tensor]:
    """For each table, the distinct rows that the observed sites read, in order."""
    found: dict[tuple[Index, ...], Tensor] = {}
    rows = {}
    for name in (name for name in graph.operands if name not in graph.chains):
        if indexes := tuple(i for site in graph.readers(name) if (i := site.linear.indexes[name])):
            if indexes not in found:
                found[indexes] = distinct_rows(indexes)
            rows[name] = found[indexes]
    return rows


def _renumbered(site: Observed, rows: Mapping[str, Tensor], done: dict[tuple[Index, int], Index]) -> Observed:
    linear = copy(site.linear)
    linear.indexes = dict(linear.indexes)
    for name, index in site.linear.indexes.items():
        if index is not None and name in rows:
            if (key := (index, id(rows[name]))) not in done:
                done[key] = Index(positions_in(rows[name], index), len(rows[name]))
            linear.indexes[name] = done[key]
    return replace(site, linear=linear)
