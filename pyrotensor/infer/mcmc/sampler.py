"""What the samplers share: chains that run side by side, and a bounded store of their draws."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.beliefs import Beliefs, Sampled, State
from pyrotensor.engine.graph import support
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.heuristics.momentum import climb
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.tracing.isolation import unvalidated
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import MOST_RUNS, DataError, require_count
from pyrotensor.infer.mcmc.summary import summarise
from pyrotensor.infer.method import Method, Past, Program, Step
from pyrotensor.poutine.cmm_messenger import ConditionalMoments

MOST_NUMBERS = 2**25  # in the store, as float32
FEWEST = 10  # draws of each chain, which are kept whatever their size

Values = Mapping[str, Tensor]
Chain = Iterator[tuple[Values, dict[str, float]]]


@dataclass(frozen=True, kw_only=True)
class Sampler(Method):
    draws: int
    warmup: int
    chains: int = 2
    keep: int = 1000

    def __post_init__(self) -> None:
        for name, most in (("draws", None), ("chains", MOST_RUNS), ("keep", None)):
            object.__setattr__(self, name, require_count(name, getattr(self, name), most))
        if self.warmup != 0:
            object.__setattr__(self, "warmup", require_count("warmup, unless 0,", self.warmup))
        if self.keep < self.chains:
            raise DataError(f"keep counts the draws of all {self.chains} chains, and cannot be {self.keep}")

    def _brief(self) -> Method:
        return replace(self, chains=1, warmup=self.warmup // 2, draws=-(-self.draws // 2))

    def _length(self, program: Program, data: Any) -> int:
        return self.warmup + self.draws

    def _chain(self, program: Program, data: Any, beliefs: Beliefs, last: Values | None) -> Chain:
        """Each draw and its figures, from `last` if there is one, and otherwise from `beliefs`.

        The first figure is higher in a better optimum.
        """
        raise NotImplementedError

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        state, data = beliefs._state, data._for_sweeps()
        self._find_dynamics(read_model(program.model, data), state)
        earlier = state.sampled.draws if past and state.sampled else {}
        chains = []
        for k, seed in enumerate(np.random.SeedSequence([state.seed, len(past)]).generate_state(self.chains)):
            chain_beliefs = Beliefs(int(seed))
            first = state.starts[k] if state.starts else state.beliefs
            chain_beliefs._state.beliefs, chain_beliefs._state.indexes = dict(first), state.indexes
            chains.append(
                self._chain(
                    program, data, chain_beliefs, {n: x[k, -1].double() for n, x in earlier.items()} or None
                )
            )
        store, scores = None, np.zeros(self.chains)
        for step, results in enumerate(zip(*chains, strict=True), len(past)):
            values, figures = zip(*results, strict=True)
            store = store or _Store(self, values[0], earlier)
            store.offer(step, values)
            scores += [next(iter(each.values())) if step >= self.warmup else 0.0 for each in figures]
            last = step + 1 == self._length(program, data)
            if last:
                summarise(read_model(program.model, data), store.draws(), int(scores.argmax()), state)

            def so_far(store: _Store = store) -> None:
                state.sampled, state.beliefs = Sampled(store.draws(), {}), dict(chain_beliefs._state.beliefs)

            means = {key: statistics.fmean(each[key] for each in figures) for key in figures[0]}
            yield Step(means, False, None if last else so_far)

    def _find_dynamics(self, reader: ModelReader, state: State) -> None:
        """A sampler holds a kernel's parameters where `cmm` finds them. Tied rows would creep there."""
        latents = {} if has_classes(reader) else latents_of(reader)
        slow = {name for name, own in latents.items() if own.site.is_point or own.is_tied}
        if slow - state.beliefs.keys():
            support.require(self._name, reader)
            with torch.no_grad(), unvalidated():
                start(graph := Graph(reader, state.indexes), state.beliefs, state.seed, ConditionalMoments)
                climb(graph, state.beliefs, ConditionalMoments())


class _Store:
    """Evenly spaced draws after the warm-up, followed by the chains' present values."""

    def __init__(self, options: Sampler, like: Values, earlier: Values) -> None:
        fitting = MOST_NUMBERS // (options.chains * sum(value.numel() for value in like.values()))
        count = min(options.draws, options.keep // options.chains, max(fitting, FEWEST))
        self.due = options.warmup + (np.arange(1, count + 1) * options.draws) // count - 1
        self.tables = {
            name: value.new_empty(options.chains, count, *value.shape, dtype=torch.float32)
            for name, value in like.items()
        }
        for name, draws in earlier.items():
            self.tables[name][:, : draws.shape[1]] = draws

    def offer(self, step: int, values: tuple[Values, ...]) -> None:
        """Each draw takes the place of the next one that is due, so only that one stays."""
        self.place = int(self.due.searchsorted(step))
        for name, table in self.tables.items():
            for chain, drawn in enumerate(values):
                table[chain, self.place] = drawn[name]

    def draws(self) -> dict[str, Tensor]:
        return {name: table[:, : self.place + 1] for name, table in self.tables.items()}
