"""Shorter steps for sites that move together. Far out in a likelihood's tail they can swing apart."""

import math

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.latents.belief import Belief


class Steadied(Sweeper):
    """Tells a `rule` when a sweep has lowered its score by much."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.score = rule, -math.inf

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        before, self.score = self.score, self.rule.sweep(graph, beliefs)
        has_fallen = before - self.score > settings.SWING * graph.entries
        self.rule.adapt(overshot=has_fallen and not graph.is_gaussian)
        return self.score

    def forget(self) -> None:
        self.rule.forget()
