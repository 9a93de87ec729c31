"""Expectation maximisation, for the maximum likelihood of a mixture."""

from dataclasses import dataclass
from typing import Any

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import MOST_RUNS, require_count
from pyrotensor.infer.stopping import levelled_off
from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.em_messenger import EMMessenger


@dataclass(frozen=True, kw_only=True)
class EM(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges, from the best of `restarts` starts."""

    name, score, shards = "em", "log_likelihood", False
    restarts: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.restarts is not None:
            require_count("restarts", self.restarts, MOST_RUNS)

    @staticmethod
    def check(reader: ModelReader) -> object:
        return EMMessenger.interpret(reader, IndexCache())

    def handler(self, beliefs: Beliefs) -> Any:
        return EMMessenger(beliefs, self.restarts)

    def has_converged(self, state: Sweeps) -> bool:
        return state.beliefs._state.is_fixed or levelled_off(state.scores, state.entries)
