"""Conditional moment matching, until the ELBO levels off and the components have stopped."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrotensor import poutine
from pyrotensor.data.zeros import total_weight
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import require_count
from pyrotensor.infer.method import Method, Past, Program, Step
from pyrotensor.infer.stopping import levelled_off, only_wavering, settled
from pyrotensor.ops import shards
from pyrotensor.poutine.cmm_messenger import CMMMessenger


@dataclass(frozen=True, kw_only=True)
class CMM(Method):
    """Runs exactly `sweeps` sweeps, or with None until it converges."""

    _name = "cmm"
    sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.sweeps is not None:
            require_count("sweeps", self.sweeps)

    @staticmethod
    def _check(reader: ModelReader) -> object:
        return CMMMessenger.interpret(reader, IndexCache())

    def _length(self, program: Program, data: Any) -> int | None:
        return self.sweeps

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        elbos, entries = [row["elbo"] for row in past], shards.count(len(data))
        for figures in poutine.cmm(None, beliefs).sweeps(program.model, data._for_sweeps()):
            elbos.append(figures["elbo"])
            if weight := data._zeros and total_weight(data):
                yield Step(figures, settled(elbos, weight))
                continue
            drifting = beliefs._state.is_drifting
            wavers = any(np.diff(elbos[-10:]) < 0) and only_wavering(
                elbos, entries
            )  # as only an inexact one can
            yield Step(figures, (levelled_off(elbos, entries) or wavers) and not drifting)
