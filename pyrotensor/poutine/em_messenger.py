"""Expectation maximisation."""

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.graph.mixture import ClassGraph, has_classes, needs_classes
from pyrotensor.poutine.sweep_messenger import SweepMessenger


class EMMessenger(SweepMessenger):
    """`cmm`'s messages to a mixture, with no prior and with each table taken as certain."""

    def __init__(self, beliefs: Beliefs, starts: int | None = None) -> None:
        super().__init__(beliefs)
        self.starts = starts

    def read(self) -> ClassGraph:
        if not has_classes(self):
            raise needs_classes("em")
        return ClassGraph(self)

    def update(self, graph: ClassGraph, state: State) -> dict[str, float]:
        return {"log_likelihood": graph.sweep(state, bayesian=False, starts=self.starts)}
