"""Expectation propagation, until the leave-one-out likelihood levels off."""

from dataclasses import dataclass
from typing import Any

from pyrotensor import poutine
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import require_share
from pyrotensor.infer.stopping import levelled_off, only_wavering
from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.ep_messenger import DAMPING, EPMessenger


@dataclass(frozen=True, kw_only=True)
class EP(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges. `damping` of each old site stays."""

    name, score, most, has_cavities = "ep", "log_loo", 500, True
    damping: float = DAMPING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share("damping is the share of the old site that stays", self.damping)

    @staticmethod
    def check(reader: ModelReader) -> object:
        return EPMessenger.interpret(reader, IndexCache())

    def handler(self, beliefs: Beliefs) -> Any:
        return poutine.ep(None, beliefs, damping=self.damping)

    def has_converged(self, state: Sweeps) -> bool:
        return levelled_off(state.scores, state.entries) or only_wavering(state.scores, state.entries)
