"""Gibbs sampling, for a fixed number of sweeps."""

from dataclasses import dataclass
from typing import Any

from pyrotensor import poutine
from pyrotensor.beliefs import Beliefs
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.method import Program
from pyrotensor.latents.families import drawn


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
        state.beliefs |= {name: drawn(value, state.beliefs[name]) for name, value in (last or {}).items()}
        for figures in poutine.gibbs(None, beliefs).sweeps(program.model, data):
            yield (
                {name: getattr(own, "concentration", own.mean) for name, own in state.beliefs.items()},
                figures,
            )
