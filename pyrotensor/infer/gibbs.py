"""Gibbs sampling, for a fixed number of sweeps."""

from dataclasses import dataclass, replace
from typing import Any

from pyrotensor import poutine
from pyrotensor.infer.method import Program
from pyrotensor.infer.sampler import Chain, Sampler, Values
from pyrotensor.poutine.beliefs import Beliefs
from pyrotensor.poutine.families import DirichletBelief, PrecisionBelief, PrecisionDraw


@dataclass(frozen=True, kw_only=True)
class Gibbs(Sampler):
    """Each of `chains` takes `warmup` sweeps, and then `draws` more.

    Of all the chains' draws together, at most `keep` are stored, evenly spaced, and at most 128 MiB.
    """

    _name = "gibbs"
    draws: int = 400
    warmup: int = 200

    def _chain(self, program: Program, data: Any, beliefs: Beliefs, last: Values | None) -> Chain:
        state = beliefs._state
        for name, value in (last or {}).items():
            match like := state.beliefs[name]:
                case PrecisionBelief():
                    state.beliefs[name] = PrecisionDraw.at(value, like)
                case DirichletBelief():
                    state.beliefs[name] = DirichletBelief(value)
                case _:
                    state.beliefs[name] = replace(like, mean=value)
        for figures in poutine.gibbs(None, beliefs).sweeps(program.model, data):
            yield (
                {name: getattr(own, "concentration", own.mean) for name, own in state.beliefs.items()},
                figures,
            )
