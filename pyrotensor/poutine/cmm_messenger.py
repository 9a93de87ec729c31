"""Conditional moment matching."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link, Moments
from pyrotensor.engine.graph.mixture import ClassAscent, MixtureGraph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.heuristics.momentum import Momentum
from pyrotensor.engine.heuristics.pruning import Pruned
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.plan.tables import tables_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import PredictorMoments
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class ConditionalMoments(Rule):
    """Given the other blocks, f = a.x + c is linear in a block x. Match that, and average over the others.

    With the likelihood as exp(h f - k f^2 / 2), the entries send x the precision sum k E[a a'] and the shift
    sum h E[a] - k E[a c]. No message depends on a cavity, so only sums over entries are kept. With Gaussian
    noise this is coordinate ascent on the mean-field ELBO, which therefore never falls.
    """

    def __init__(self) -> None:
        self.step = settings.SURROGATE_STEP

    def gaussian(self, link: Link) -> Natural:
        """One that only stands for the likelihood moves a `step` of the way from that of the sweep before."""
        last = self.last.get(link.name)
        last = last if last and last[1].shape == link.likelihood.y.shape else None
        natural = link.likelihood.natural(self.predictors[link], self.beliefs, is_first=last is None)
        if last is not None:
            natural = last[0].lerp(natural[0], self.step), last[1].lerp(natural[1], self.step)
        if not link.likelihood.is_gaussian:
            self.last = {**self.last, link.name: natural}
        return natural

    def adapt(self, overshot: bool) -> None:
        self.step = self.step / 2 if overshot else min(1.1 * self.step, settings.SURROGATE_STEP)

    def message(self, link: Link, name: str) -> Message:
        precision, shift = self.once(link)
        return self.predictors[link].message(name, precision, shift)

    def moments(self, link: Link) -> Moments:
        return PredictorMoments(self.predictors[link])

    def score(self, moments: Mapping[Link, Moments]) -> float:
        return self.graph.elbo(self.beliefs, moments)


class CompiledMoments(ConditionalMoments):
    """The same rule, in the loops of a graph's plan where it has one."""

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        if (tables := tables_of(graph)) is None:
            return super().sweep(graph, beliefs)
        self.graph, self.beliefs, self.gaussians = graph, beliefs, {}
        self.predictors = cast(Any, tables.predictors)
        with np.errstate(all="ignore"):
            tables.read(beliefs, tables.predictors)
            tables.visit(graph.operands, beliefs, tables.predictors, self.once)
            moments = {
                x: Moments(self.predictors[x].mean(), self.predictors[x].variance()) for x in graph.observed
            }
            tables.update_parents(beliefs, moments)
        self.end()
        return tables.elbo(beliefs, moments)


class CMMMessenger(SweepMessenger):
    method, score, trial, takes_mixtures = "cmm", "elbo", ConditionalMoments, True

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        graph = Graph(reader, indexes)
        for latent in graph.latents.values():
            latent.require("expectation")
        return graph

    def rule(self, graph: Graph) -> ConditionalMoments:
        return CompiledMoments()

    def wrapped(self, rule: Rule) -> Sweeper:
        return Pruned(Momentum(rule))

    def mixture_rule(self, graph: MixtureGraph) -> ClassAscent:
        """Each entry sends its Dirichlet tables its share of each class."""
        return ClassAscent(self.state.seed)
