"""Expectation propagation."""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link, Moments
from pyrotensor.engine.graph.memory import require_room_for_sites
from pyrotensor.engine.graph.network_weights import WeightCavities
from pyrotensor.engine.graph.predictor import IndexCache, LinearPredictor
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.heuristics.kernel_search import KernelSearch
from pyrotensor.engine.heuristics.pruning import PrunedAside
from pyrotensor.engine.heuristics.steadying import Steadied
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.plan.tables import MOST_WORK_WITH_SITES, Tables, tables_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import require_share, unsupported
from pyrotensor.ops import shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.compiled.cavities import cavities_of
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.interactions import Interactions, Product, spread_of
from pyrotensor.ops.plan.layout import Sum
from pyrotensor.ops.plan.predictor import PlannedCavities
from pyrotensor.ops.sites import Cavities, slope_covariance
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.sweep_messenger import SweepMessenger

DAMPING = 0.5  # the default share of an old site that stays
LEAST_STRIDE = 1 / 8


class Propagation(Rule):
    """A belief is its prior times a Gaussian site for each entry. Each site is refitted in three steps.

    1. Cavity: divide the entry's own site out of the belief.
    2. Tilt: multiply the cavity by the entry's true likelihood, and take the product's mean and variance.
    3. Divide: the new site is the Gaussian with those moments, divided by the cavity.

    A site sees only the mean of a block's slope, so by itself it leaves a spare component as vague as its
    prior. The subclasses add what the slope's variance says.
    """

    siteless: Container[str] = ()  # the latents that take cmm's messages

    def __init__(self, damping: float = DAMPING, keeps_tangent: bool = False) -> None:
        self.damping, self.network = damping, WeightCavities(keeps_tangent)
        self.cavities: dict[str, Cavities] = {}  # by link
        self.stride = 1.0  # the share of its usual step that a site takes

    @property
    def step(self) -> float:
        return self.stride * (1 - self.damping)

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        super().begin(graph, beliefs)
        self.log_evidence: list[Tensor] = []
        self.cavity: Moments | None = None  # of the first observed site
        self.matched: dict[Link, Natural] = {}
        for link, predictor in self.predictors.items():
            last = self.cavities.get(link.name)
            self.cavities[link.name] = cavities_of(predictor, last, self.siteless, not link.linear.twins)

    def commit(self, link: Link, name: str) -> None:
        """The cavity."""
        for key in link.linear.reads(name):
            self.cavities[link.name].replace(key, link.linear.block(key, self.beliefs[name]))

    def turns(self, name: str) -> list[None]:
        """All rows move at once, since a belief must stay the product of its sites."""
        return [None]

    def gaussian(self, link: Link) -> Natural:
        """The tilt, as the Gaussian in f that has the same effect. Many entries keep theirs for a sweep."""
        cavities = self.cavities[link.name]
        if link not in self.matched or not cavities.is_running:
            cavity = cavities.moments(afresh=False)
            precision, shift = self.matched[link] = self._matched(link, cavity)
            if link.linear.curves:  # a trust region weighs each entry by the curvature that its cavity leaves
                precision = precision / (1 + precision * cavity.variance)
            self.gaussians[link] = precision, shift
        return self.matched[link]

    def message(self, link: Link, name: str) -> Message:
        """The division."""
        if name in self.siteless:
            return link.linear.predictor(self.beliefs).message(name, *self.gaussian(link))
        return self.cavities[link.name].refit(name, *self.gaussian(link), self.step)

    def move_network(self) -> None:
        self.network.refit(self.graph, self.predictors, self.beliefs, self.damping)

    def moments(self, link: Link) -> Moments:
        return self._tilted(link, self.cavities[link.name].moments())

    def _tilted(self, link: Link, cavity: Moments) -> Moments:
        tilt = link.likelihood.tilt(cavity.mean, cavity.variance, self.beliefs)
        self.log_evidence.append(tilt.log_evidence.sum())
        self.cavity = self.cavity or cavity
        return tilt.moments(cavity.mean, cavity.variance)

    def score(self, moments: Mapping[Link, Moments]) -> float:
        """A cavity has not seen its own entry, so this is the leave-one-out log likelihood."""
        return float(*shards.total(torch.stack(self.log_evidence).sum()))

    def adapt(self, overshot: bool) -> None:
        self.stride = max(self.stride / 2, LEAST_STRIDE) if overshot else min(1.1 * self.stride, 1.0)

    def forget(self) -> None:
        self.cavities.clear()

    def end(self) -> None:
        super().end()
        self.matched = {}

    def _matched(self, link: Link, cavity: Moments) -> Natural:
        return link.likelihood.matched(cavity, self.beliefs)


class BatchPropagation(Propagation):
    """For one batch of a stream, whose sites are never revisited, so that any bias in them adds up.

    The latents in `conditional` take cmm's messages. A row x adds x' Cov[a] x to f's variance, so where a
    sensitive link has too much variance, each row gets the precision sum beta Cov[a], times the excess.
    """

    def __init__(
        self, damping: float = DAMPING, conditional: Container[str] = (), keeps_tangent: bool = False
    ) -> None:
        super().__init__(damping, keeps_tangent)
        self.siteless = conditional

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        super().begin(graph, beliefs)
        self.sensitive = graph.sensitive_links
        self.narrowing: dict[Link, Tensor | None] = {}  # each entry's weight of Cov[a]

    def message(self, link: Link, name: str) -> Message:
        message, weights = super().message(link, name), self.narrowing.get(link)
        if weights is None or name in self.siteless or name not in link.linear.factors():
            return message
        more = slope_covariance(link.linear.predictor(self.beliefs), name, weights)
        return Message(message.precision + more, message.shift)

    def end(self) -> None:
        super().end()
        self.sensitive, self.narrowing = [], {}

    def _matched(self, link: Link, cavity: Moments) -> Natural:
        if link not in self.sensitive:
            return super()._matched(link, cavity)
        tilt = link.likelihood.tilt(cavity.mean, cavity.variance, self.beliefs)
        excess = tilt.excess(cavity.variance)
        self.narrowing[link] = None if dispatch.known_true(excess == 0) else excess * tilt.beta.clamp(min=0)
        return tilt.natural(cavity.mean, cavity.variance)


class ProductPropagation(Propagation):
    """For a whole table. Each row of a factor of a product also has a site of `ops/interactions.py`."""

    def __init__(self, damping: float = DAMPING) -> None:
        super().__init__(damping)
        self.interactions: dict[str, Interactions] = defaultdict(Interactions)  # by link

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        """One number that scales a table, as in `tau * eta`, may learn from that table's variance alone."""
        self.siteless = graph.cores(axes=0)
        super().begin(graph, beliefs)

    def message(self, link: Link, name: str) -> Message:
        if name in self.siteless or not (product := _product_with(link.linear, name)):
            return super().message(link, name)
        cavities, natural = self.cavities[link.name], self.gaussian(link)
        predictor, step = link.linear.predictor(self.beliefs), self.step if cavities.has_sites(name) else 1.0
        spread = spread_of(predictor, name, cavities.moments(afresh=False), *natural)
        own = cavities.refit(name, *natural, step)
        return self.interactions[link.name].refit(name, product, predictor.blocks[name], spread, own, step)


def _product_with(linear: LinearPredictor, name: str) -> Product | None:
    """A block's products as one, if it is in any and its predictor has no curve."""
    products = [term for term in linear.products() if name in term.axes]
    if linear.curves or not products:
        return None
    tables = [
        {x: term.letters(x) for x in term.axes if linear.indexes.get(x) or x in linear.twins}
        for term in products
    ]
    ways = ("".join(axes or "." for axes in each.values()) for each in tables)  # scalars share one index
    return Product(list(chain(*tables)), max((x.count(a) for x in ways for a in x), default=1))


class CompiledPropagation(ProductPropagation):
    """The same rule, in the loops of a graph's plan for elementwise products and closed-form tilts.

    Its sites are the plan's own, so another graph starts without any.
    """

    planned: Mapping[Sum, PlannedCavities] = {}

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        if (tables := self._tables(graph)) is None:
            self.planned = {}
            return super().sweep(graph, beliefs)
        sums = tables.planned.sums
        self.planned = {x: self.planned.get(x) or PlannedCavities(x, tables.values) for x in sums.values()}
        cavities, heard = {link: self.planned[each] for link, each in sums.items()}, set()
        self.cavities, self.beliefs, self.log_evidence, self.cavity = {}, beliefs, [], None
        with np.errstate(all="ignore"):
            tables.read(beliefs, cavities)
            for name, link in tables.links.items():
                own, likelihood = cavities[link], link.likelihood
                if link not in heard or not likelihood.is_gaussian:
                    heard.add(link)
                    own.hear(*likelihood.matched(Moments(own.mean(), own.variance()), beliefs))
                beliefs[name] = tables.solved(name, own, own.refit(tables.planned.operands[name], self.step))
            moments = {
                x: self._tilted(x, Moments(cavities[x].mean(), cavities[x].variance()))
                for x in graph.observed
            }
            tables.update_parents(beliefs, moments)
        del self.beliefs
        return self.score(moments)

    def forget(self) -> None:
        super().forget()
        self.planned = {}

    def _tables(self, graph: Graph) -> Tables | None:
        if not all(link.likelihood.is_tilted for link in graph.links):
            return None
        tables = tables_of(graph, MOST_WORK_WITH_SITES)
        return None if tables is None or tables.has_core else tables


class EPMessenger(SweepMessenger):
    method, score, trial = "ep", "log_loo", ConditionalMoments

    def __init__(self, beliefs: Beliefs, damping: float = DAMPING) -> None:
        super().__init__(beliefs)
        self.damping = require_share("damping is the share of the old site that stays", damping)

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        if (graph := Graph(reader, indexes)).has_zeros:
            raise unsupported("zeros", "each absent cell would need a site of its own")
        return graph

    def rule(self, graph: Graph) -> Propagation:
        require_room_for_sites(graph)
        return CompiledPropagation()

    def wrapped(self, rule: Rule) -> Sweeper:
        return PrunedAside(KernelSearch(Steadied(rule)), self.trial())

    def sweep(self, graph: Graph) -> dict[str, float]:
        rule, _ = self.carried(graph)
        rule.damping = self.damping  # the sites outlast a handler, and the next may damp them otherwise
        figures = super().sweep(graph)
        self.state.cavity = rule.cavity
        return figures
