"""Expectation maximisation."""

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import ClassAscent, MixtureGraph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import unsupported
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class EMMessenger(SweepMessenger):
    """`cmm`'s messages to a mixture, with no prior and with each table taken as certain."""

    method, score, takes_mixtures = "em", "log_likelihood", True

    def __init__(self, beliefs: Beliefs, starts: int | None = None) -> None:
        super().__init__(beliefs)
        self.starts = starts

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        raise unsupported(reader.observed, "em fits hidden classes, and this model has none")

    def mixture_rule(self, graph: MixtureGraph) -> ClassAscent:
        return ClassAscent(self.state.seed, bayesian=False, starts=self.starts)
