"""Gibbs sampling."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link, Moments
from pyrotensor.engine.graph.mixture import ClassDraws, MixtureGraph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import unsupported
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import PredictorMoments
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class ConditionalDraws(Rule):
    """`cmm`'s sweep, in which each latent is drawn from its belief, and is then taken as certain.

    With no variance in the other blocks, the messages to one are its exact conditional. A likelihood that
    no hidden draw makes Gaussian sends no message, and its blocks take a step of Metropolis-Hastings instead.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        # All processes draw the same latents, and each draws its own entries' hidden values.
        self.random, self.local_random = _random(seed, 0, device), _random(seed, 1 + shards.rank(), device)
        self.anchors: dict[str, Tensor] = {}  # the predictors at the first sweep

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        beliefs.update({name: beliefs[name].drawn(beliefs[name].typical) for name in graph.sites})
        super().begin(graph, beliefs)

    def gaussian(self, link: Link) -> Natural:
        return link.likelihood.augment(self.predictors[link], self.beliefs, self.local_random)

    def message(self, link: Link, name: str) -> Message | None:
        return self.predictors[link].message(name, *self.once(link)) if link.likelihood.is_augmented else None

    def commit(self, link: Link, name: str) -> None:
        super().commit(link, name)
        self.gaussians = {
            other: kept for other, kept in self.gaussians.items() if not other.likelihood.reads(name)
        }

    def combine(self, name: str, messages: list[Message]) -> Belief:
        entries = [
            Entries(
                predictor.mean(),
                predictor.gradient(key),
                predictor.blocks[key].index,
                link.likelihood.log_density(self.beliefs, certain=True),
                self._anchor(link),
            )
            for link, predictor in self.predictors.items()
            if name in link.linear.indexes and not link.likelihood.is_augmented
            for key in link.linear.reads(name)
        ]
        evidence = self.graph.heard(name, self.beliefs, messages)
        latent, random = self.graph.blocks[name], self.random
        if (coefficients := self.graph.regression(name)) is not None:
            whole = None if entries else evidence
            self.beliefs.update(coefficients.draw_regression(latent, whole, self.beliefs, random))
        return latent.draw_given(evidence, entries, self.beliefs, random)

    def _anchor(self, link: Link) -> Tensor:
        if link.name not in self.anchors or len(self.anchors[link.name]) != link.linear.count:
            self.anchors[link.name] = self.predictors[link].mean().clone()
        return self.anchors[link.name]

    def moments(self, link: Link) -> Moments:
        return PredictorMoments(self.predictors[link], is_certain=True)

    def update_parent(self, name: str, moments: Mapping[Link, Moments]) -> Belief:
        children = self.graph.all_children(name, moments)
        return self.graph.latents[name].draw(self.beliefs, children, self.random)

    def score(self, moments: Mapping[Link, Moments]) -> float:
        return float(sum(link.likelihood.log_likelihood(f, self.beliefs) for link, f in moments.items()))


class GibbsMessenger(SweepMessenger):
    """After a sweep, each belief is a `Delta` at the new draw. A mixture's tables are conditionals."""

    method, score, trial, takes_mixtures = "gibbs", "log_likelihood", ConditionalMoments, True

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        graph = Graph(reader, indexes)
        for latent in reversed(graph.latents.values()):
            latent.require("conditional")
        for curve in (curve for link in graph.links for curve in link.linear.curves):
            raise unsupported(set(curve.names) & set(graph.sites), "pt.entrywise is not linear in a block")
        return graph

    def rule(self, graph: Graph) -> ConditionalDraws:
        return ConditionalDraws(self.state.seed, graph.device)

    def mixture_rule(self, graph: MixtureGraph) -> ClassDraws:
        return ClassDraws(self.state.seed, _random(self.state.seed, 0, graph.counts.device))


def _random(seed: int, source: int, device: torch.device) -> Random:
    return Random(int(np.random.SeedSequence([seed, source]).generate_state(1)[0]), device)
