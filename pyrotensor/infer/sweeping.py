"""What the methods share that repeat a handler's sweep until its score levels off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pyrotensor import settings
from pyrotensor.data.zeros import total_weight
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import require_count
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.ops import shards
from pyrotensor.poutine.sweep_messenger import SweepMessenger


@dataclass
class Sweeps:
    """The `scores` so far, of so many `entries`, and what gives the figures of each `further` sweep."""

    beliefs: Beliefs
    further: Iterator[Info]
    scores: list[float]
    entries: int
    data: Any

    def levelled_off(self) -> bool:
        """Whether the last fifth of the sweeps, and at least ten, all lie within the tolerance.

        One small step proves nothing: a large fit creeps on for many sweeps.
        """
        return self._within(max(10, len(self.scores) // 5), self.entries)

    def settled(self) -> bool:
        """The same for a tensor with no unknown cell, which starts near its end."""
        return self._within(2, total_weight(self.data))

    def only_wavering(self) -> bool:
        """Whether the last ten sweeps have no trend beyond their own small jitter, which outliers keep up.

        The first ten do not count: their score may dip and rise again, which has no trend either.
        """
        if len(self.scores) < 20:
            return False
        recent = np.array(self.scores[-10:])
        trend, jitter = recent[5:].mean() - recent[:5].mean(), np.sqrt(np.mean(np.diff(recent, 2) ** 2))
        return bool(abs(trend) < jitter < 10 * settings.TOLERANCE * self.entries)

    def _within(self, sweeps: int, weight: float) -> bool:
        recent = self.scores[-sweeps - 1 :]
        return len(recent) > sweeps and max(recent) - min(recent) < settings.TOLERANCE * weight


@dataclass(frozen=True, kw_only=True)
class Sweeping(Method):
    """A subclass names its handler's class, the `messenger`, and gives its stopping rule."""

    unit = "sweep"
    resumes = shards = linearises = True
    messenger: ClassVar[type[SweepMessenger]]
    sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.sweeps is not None:
            require_count("sweeps", self.sweeps)

    @classmethod
    def check(cls, reader: ModelReader) -> object:
        return cls.messenger.interpret(reader, IndexCache())

    def handler(self, beliefs: Beliefs) -> SweepMessenger:
        return self.messenger(beliefs)

    def has_converged(self, state: Sweeps) -> bool:
        raise NotImplementedError

    def length(self, bound: Program, data: Any) -> int | None:
        return self.sweeps

    def init(self, bound: Program, data: Any) -> Sweeps:
        further = self.handler(bound.beliefs).sweeps(bound.model, data._for_sweeps())
        scores = [row[self.messenger.score] for row in bound.past]
        return Sweeps(bound.beliefs, further, scores, shards.count(len(data)), data)

    def step(self, state: Sweeps) -> tuple[Sweeps, Info]:
        figures = next(state.further)
        state.scores.append(figures[self.messenger.score])
        return state, figures | {"converged": self.has_converged(state)}

    def result(self, state: Sweeps) -> Beliefs:
        return state.beliefs
