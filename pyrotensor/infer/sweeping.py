"""What the methods share that repeat a handler's sweep until its score levels off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.errors import require_count
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.ops import shards


@dataclass
class Sweeps:
    """The `scores` so far, of so many `entries`, and what gives the figures of each `further` sweep."""

    beliefs: Beliefs
    further: Iterator[Info]
    scores: list[float]
    entries: int
    data: Any


@dataclass(frozen=True, kw_only=True)
class Sweeping(Method):
    """A subclass gives its `handler`'s sweeps, the name of their `score`, and its stopping rule."""

    unit = "sweep"
    resumes = shards = linearises = True
    score: ClassVar[str]
    sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.sweeps is not None:
            require_count("sweeps", self.sweeps)

    def handler(self, beliefs: Beliefs) -> Any:
        raise NotImplementedError

    def has_converged(self, state: Sweeps) -> bool:
        raise NotImplementedError

    def length(self, bound: Program, data: Any) -> int | None:
        return self.sweeps

    def init(self, bound: Program, data: Any) -> Sweeps:
        further = self.handler(bound.beliefs).sweeps(bound.model, data._for_sweeps())
        scores = [row[self.score] for row in bound.past]
        return Sweeps(bound.beliefs, further, scores, shards.count(len(data)), data)

    def step(self, state: Sweeps) -> tuple[Sweeps, Info]:
        figures = next(state.further)
        state.scores.append(figures[self.score])
        return state, figures | {"converged": self.has_converged(state)}

    def result(self, state: Sweeps) -> Beliefs:
        return state.beliefs
