"""Gibbs sampling, for a fixed number of sweeps."""

from dataclasses import dataclass
from typing import Any

from pyrotensor import poutine
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.method import Program
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger


@dataclass(frozen=True, kw_only=True)
class Gibbs(Sampler):
    """Each of `chains` takes `warmup` sweeps, and then `draws` more.

    Of all the chains' draws together, at most `keep` are stored, evenly spaced, and at most 128 MiB.
    """

    name, unit = "gibbs", "sweep"
    resumes = shards = True
    draws: int = 400
    warmup: int = 200

    @staticmethod
    def check(reader: ModelReader) -> object:
        return GibbsMessenger.interpret(reader, IndexCache())

    def chain(self, bound: Program, data: Any, last: Values | None) -> Chain:
        state = bound.beliefs._state
        state.beliefs |= {name: state.beliefs[name].drawn(value) for name, value in (last or {}).items()}
        for figures in poutine.gibbs(None, bound.beliefs).sweeps(bound.model, data):
            yield {name: belief.stored for name, belief in state.beliefs.items()}, figures
