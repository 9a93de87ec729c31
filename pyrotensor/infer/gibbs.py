"""Gibbs sampling, for a fixed number of sweeps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pyrotensor import poutine
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.belief import Draw, typical_values
from pyrotensor.engine.plan.reader import plan_of
from pyrotensor.engine.plan.sampler import GraphChain
from pyrotensor.engine.starts.chains import start_chains
from pyrotensor.engine.starts.start import start as start_beliefs
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.method import Program
from pyrotensor.ops.plan.race import rescue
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

    def all_chains(self, bound: Program, data: Any, seeds: list[int], last: Sequence[Any]) -> list[Chain]:
        """In compiled loops, if the model's graph has a plan."""
        start = bound.beliefs._state
        graph = GibbsMessenger.interpret(read_model(bound.model, data), start.indexes)
        if not isinstance(graph, Graph) or (planned := plan_of(graph)) is None:
            return super().all_chains(bound, data, seeds, last)
        chains = [GraphChain(planned, seed) for seed in seeds]
        with torch.no_grad():
            if start.beliefs:
                start_beliefs(graph, start.beliefs, start.seed, GibbsMessenger.trial)
                for chain, values in zip(chains, last, strict=True):
                    chain.start_at(values or typical_values(start.beliefs, graph.sites))
            else:
                start_chains(graph, chains)
        return [_draws(chain, chains, self.warmup - len(bound.past)) for chain in chains]

    def chain(self, bound: Program, data: Any, last: Values | None) -> Chain:
        state = bound.beliefs._state
        state.beliefs |= {name: state.beliefs[name].drawn(value) for name, value in (last or {}).items()}
        for figures in poutine.gibbs(None, bound.beliefs).sweeps(bound.model, data):
            yield Draw({name: belief.stored for name, belief in state.beliefs.items()}), figures


def _draws(chain: GraphChain, chains: list[GraphChain], warmup: int) -> Chain:
    """Halfway through the `warmup`, any of the `chains` that is stuck goes on from another."""
    for sweep in itertools.count(1):
        if chain is chains[0] and sweep == warmup // 2:
            rescue(chains)
        chain.sweep()
        yield chain.draws(), {GibbsMessenger.score: chain.score(), "restarted": chain.was_stuck}
