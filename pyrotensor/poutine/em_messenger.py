"""Expectation maximisation."""

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import Climbing, MixtureGraph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import unsupported
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class EMMessenger(SweepMessenger):
    """`cmm`'s messages to a mixture, with no prior and with each table taken as certain."""

    method, takes_mixtures = "em", True

    def __init__(self, beliefs: Beliefs, starts: int | None = None) -> None:
        super().__init__(beliefs)
        self.starts = starts

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        raise unsupported(reader.observed, "em fits hidden classes, and this model has none")

    def sweep_mixture(self, graph: MixtureGraph) -> dict[str, float]:
        state, last = self.state, self.kept(Climbing)
        return {
            "log_likelihood": graph.step(state.beliefs, last, state.seed, bayesian=False, starts=self.starts)
        }
