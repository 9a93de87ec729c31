"""Conditional moment matching, until the ELBO levels off and the components have stopped."""

from dataclasses import dataclass

from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.cmm_messenger import CMMMessenger


@dataclass(frozen=True, kw_only=True)
class CMM(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges."""

    name, messenger = "cmm", CMMMessenger

    def has_converged(self, state: Sweeps) -> bool:
        if state.data._zeros:
            return state.settled()
        recent = state.scores[-10:]
        wavers = recent != sorted(recent) and state.only_wavering()  # as only an inexact ELBO can
        return (state.levelled_off() or wavers) and not state.beliefs._state.sweeper.is_drifting
