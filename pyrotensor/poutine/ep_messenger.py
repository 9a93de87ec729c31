"""Expectation propagation."""

from collections.abc import Container, Mapping

import torch
from torch import Tensor

from pyrotensor.beliefs import Beliefs
from pyrotensor.errors import require_share, unsupported
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import Link, Moments
from pyrotensor.graph.memory import require_room_for_sites
from pyrotensor.graph.network_weights import WeightCavities
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.graph.sweep import Rule, sweep
from pyrotensor.heuristics import pruning
from pyrotensor.heuristics.kernel_search import KernelSearch
from pyrotensor.latents.belief import Belief
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.sites import Sites, Tilt
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.sweep_messenger import SweepMessenger
from pyrotensor.tracing.reader import ModelReader

DAMPING = 0.5  # the default share of an old site that stays


class ExpectationPropagation(Rule):
    """A belief is its prior times a Gaussian site for each entry. Each site is refitted in three steps.

    1. Cavity: divide the entry's own site out of the belief.
    2. Tilt: multiply the cavity by the entry's true likelihood, and take the product's mean and variance.
    3. Divide: the new site is the Gaussian with those moments, divided by the cavity.

    The predictors always hold the cavities. The latents in `conditional` take cmm's messages instead.
    """

    def __init__(
        self, damping: float = DAMPING, conditional: Container[str] = (), keeps_tangent: bool = False
    ) -> None:
        self.damping, self.conditional, self.network = damping, conditional, WeightCavities(keeps_tangent)
        self.sites: dict[tuple[str, str], Sites] = {}

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        super().begin(graph, beliefs)
        self.log_evidence: list[Tensor] = []
        self.cavity: Moments | None = None  # of the first observed site
        for link in graph.links:
            for name in link.linear.indexes:
                self.commit(link, name)

    def commit(self, link: Link, name: str) -> None:
        """The cavity. Sites that were made for other entries are dropped."""
        block, sites = link.linear.block(name, self.beliefs[name]), self.sites.pop((link.name, name), None)
        if sites is not None and sites.index is block.index and len(sites.shift) == link.linear.count:
            self.sites[link.name, name], block = sites, sites.cavity(block)
        self.predictors[link].replace(name, block)

    def tilt(self, link: Link) -> tuple[Tilt, Moments]:
        """The likelihood's integral against the cavity of f, and that cavity's moments."""
        cavity = self.predictors[link].mean(), self.predictors[link].variance()
        return link.likelihood.tilt(*cavity, self.beliefs), cavity

    def message(self, link: Link, name: str) -> Message:
        """The tilt, and the division."""
        predictor, (tilt, cavity) = self.predictors[link], self.tilt(link)
        self.gaussians[link] = tilt.beta.clamp(min=0), tilt.alpha  # around the cavity's mean
        if name in self.conditional:
            return link.linear.predictor(self.beliefs).message(name, *tilt.natural(*cavity))
        new = Sites.match(predictor.blocks[name], predictor.gradient(name), tilt)
        old = self.sites.get((link.name, name))
        self.sites[link.name, name] = new if old is None else old.toward(new, 1 - self.damping)
        return self.sites[link.name, name].message()

    def move_network(self) -> None:
        self.network.refit(self.graph, self.predictors, self.beliefs, self.damping)

    def moments(self, link: Link) -> Moments:
        tilt, cavity = self.tilt(link)
        self.log_evidence.append(tilt.log_evidence.sum())
        self.cavity = self.cavity or cavity
        return tilt.moments(*cavity)

    def score(self, moments: Mapping[Link, Moments]) -> float:
        """A cavity has not seen its own entry, so this is the leave-one-out log likelihood."""
        return float(*shards.total(torch.stack(self.log_evidence).sum()))


class EPMessenger(SweepMessenger):
    method = "ep"

    def __init__(self, beliefs: Beliefs, damping: float = DAMPING) -> None:
        super().__init__(beliefs)
        self.damping = require_share("damping is the share of the old site that stays", damping)

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        if (graph := Graph(reader, indexes)).has_zeros:
            raise unsupported("zeros", "each absent cell would need a site of its own")
        return graph

    def sweep(self, graph: Graph) -> dict[str, float]:
        rule = self.kept(ExpectationPropagation)
        if not rule.sites:
            require_room_for_sites(graph)
        beliefs = self.started(graph, ConditionalMoments)
        if pruning.is_due(graph, self.state.sweeps) and pruning.prune_aside(
            graph, beliefs, ConditionalMoments()
        ):
            rule.sites.clear()
        beliefs.update(self.kept(KernelSearch).ahead(graph, beliefs))
        # A site sees only the mean of what multiplies a number. For a component that the data do not need,
        # that mean goes to 0, so the site would say nothing, and the number would never be switched off.
        rule.damping, rule.conditional = self.damping, {*graph.sparse_cores(), *graph.cores(axes=1)}
        log_loo, self.state.cavity = sweep(graph, beliefs, rule), rule.cavity
        return {"log_loo": log_loo}
