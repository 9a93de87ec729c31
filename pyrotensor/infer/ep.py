"""Expectation propagation, until the leave-one-out likelihood levels off."""

from dataclasses import dataclass

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.errors import require_share
from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.ep_messenger import DAMPING, EPMessenger


@dataclass(frozen=True, kw_only=True)
class EP(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges. `damping` of each old site stays."""

    name, messenger, most, has_cavities = "ep", EPMessenger, 500, True
    damping: float = DAMPING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share("damping is the share of the old site that stays", self.damping)

    def handler(self, beliefs: Beliefs) -> EPMessenger:
        return EPMessenger(beliefs, self.damping)

    def has_converged(self, state: Sweeps) -> bool:
        return state.levelled_off() or state.only_wavering()
