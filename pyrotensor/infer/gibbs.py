"""Gibbs sampling, for a fixed number of sweeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from pyrotensor import poutine
from pyrotensor.beliefs import Beliefs
from pyrotensor.graph import support
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.heuristics.momentum import climb
from pyrotensor.heuristics.start import start
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.method import Past, Program, Step
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger
from pyrotensor.tracing.isolation import unvalidated
from pyrotensor.tracing.reader import ModelReader, read_model


@dataclass(frozen=True, kw_only=True)
class Gibbs(Sampler):
    """Each of `chains` takes `warmup` sweeps, and then `draws` more.

    Of all the chains' draws together, at most `keep` are stored, evenly spaced, and at most 128 MiB.
    """

    _name = "gibbs"
    draws: int = 400
    warmup: int = 200

    @staticmethod
    def _check(reader: ModelReader) -> object:
        return GibbsMessenger.interpret(reader, IndexCache())

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        """All chains hold a kernel's parameters where `cmm` finds them."""
        reader, state = read_model(program.model, data._for_sweeps()), beliefs._state
        if any(site.is_point and name not in state.beliefs for name, site in reader.latent.items()):
            support.require(self._name, reader)
            with torch.no_grad(), unvalidated():
                start(graph := Graph(reader, state.indexes), state.beliefs, state.seed, ConditionalMoments)
                climb(graph, state.beliefs, ConditionalMoments())
        del reader
        yield from super()._steps(program, data, beliefs, past)

    def _chain(self, program: Program, data: Any, beliefs: Beliefs, last: Values | None) -> Chain:
        state = beliefs._state
        state.beliefs |= {name: state.beliefs[name].drawn(value) for name, value in (last or {}).items()}
        for figures in poutine.gibbs(None, beliefs).sweeps(program.model, data):
            yield (
                {name: belief.stored for name, belief in state.beliefs.items()},
                figures,
            )
