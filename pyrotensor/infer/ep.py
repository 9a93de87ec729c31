"""Expectation propagation, until the leave-one-out likelihood levels off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyrotensor import poutine
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import require_count, require_share
from pyrotensor.infer.method import Method, Past, Program, Step
from pyrotensor.infer.stopping import levelled_off, only_wavering
from pyrotensor.ops import shards
from pyrotensor.poutine.ep_messenger import DAMPING, EPMessenger


@dataclass(frozen=True, kw_only=True)
class EP(Method):
    """Runs exactly `sweeps` sweeps, or with None until it converges. `damping` of each old site stays."""

    _name = "ep"
    _most = 500
    _discounts = True
    sweeps: int | None = None
    damping: float = DAMPING

    def __post_init__(self) -> None:
        if self.sweeps is not None:
            require_count("sweeps", self.sweeps)
        require_share("damping is the share of the old site that stays", self.damping)

    @staticmethod
    def _check(reader: ModelReader) -> object:
        return EPMessenger.interpret(reader, IndexCache())

    def _length(self, program: Program, data: Any) -> int | None:
        return self.sweeps

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        scores, entries = [row["log_loo"] for row in past], shards.count(len(data))
        for figures in poutine.ep(None, beliefs, damping=self.damping).sweeps(
            program.model, data._for_sweeps()
        ):
            scores.append(figures["log_loo"])
            yield Step(figures, levelled_off(scores, entries) or only_wavering(scores, entries))
