"""Expectation maximisation, for the maximum likelihood of a mixture."""

from dataclasses import dataclass

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.errors import MOST_RUNS, require_count
from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.em_messenger import EMMessenger


@dataclass(frozen=True, kw_only=True)
class EM(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges, from the best of `restarts` starts."""

    name, messenger, shards = "em", EMMessenger, False
    restarts: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.restarts is not None:
            require_count("restarts", self.restarts, MOST_RUNS)

    def handler(self, beliefs: Beliefs) -> EMMessenger:
        return EMMessenger(beliefs, self.restarts)

    def has_converged(self, state: Sweeps) -> bool:
        return state.beliefs._state.sweeper.is_fixed or state.levelled_off()
