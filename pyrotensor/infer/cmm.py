"""Conditional moment matching, until the ELBO levels off and the components have stopped."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrotensor import poutine
from pyrotensor.data.zeros import total_weight
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.infer.stopping import levelled_off, only_wavering, settled
from pyrotensor.infer.sweeping import Sweeping, Sweeps
from pyrotensor.poutine.cmm_messenger import CMMMessenger


@dataclass(frozen=True, kw_only=True)
class CMM(Sweeping):
    """Runs exactly `sweeps` sweeps, or with None until it converges."""

    name, score = "cmm", "elbo"

    @staticmethod
    def check(reader: ModelReader) -> object:
        return CMMMessenger.interpret(reader, IndexCache())

    def handler(self, beliefs: Beliefs) -> Any:
        return poutine.cmm(None, beliefs)

    def has_converged(self, state: Sweeps) -> bool:
        elbos, entries = state.scores, state.entries
        if state.data._zeros:
            return settled(elbos, total_weight(state.data))
        wavers = any(np.diff(elbos[-10:]) < 0) and only_wavering(elbos, entries)  # as only an inexact one can
        return (levelled_off(elbos, entries) or wavers) and not state.beliefs._state.is_drifting
