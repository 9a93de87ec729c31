"""Expectation maximisation, for the maximum likelihood of a mixture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import MOST_RUNS, require_count
from pyrotensor.infer.method import Method, Past, Program, Step
from pyrotensor.infer.stopping import levelled_off
from pyrotensor.poutine.em_messenger import EMMessenger


@dataclass(frozen=True, kw_only=True)
class EM(Method):
    """Runs exactly `sweeps` sweeps, or with None until it converges, from the best of `restarts` starts."""

    _name = "em"
    _shards = False
    sweeps: int | None = None
    restarts: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("sweeps", None), ("restarts", MOST_RUNS)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), most)

    @staticmethod
    def _check(reader: ModelReader) -> object:
        return EMMessenger.interpret(reader, IndexCache())

    def _length(self, program: Program, data: Any) -> int | None:
        return self.sweeps

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        scores = [row["log_likelihood"] for row in past]
        handler = EMMessenger(beliefs, self.restarts)
        for figures in handler.sweeps(program.model, data):
            scores.append(figures["log_likelihood"])
            fixed = beliefs._state.is_fixed
            yield Step(figures, fixed or levelled_off(scores, len(data)))
