"""What the samplers share: chains that run side by side, and a bounded store of their draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.beliefs import Beliefs, Sampled, State
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.heuristics.momentum import climb
from pyrotensor.engine.latents.belief import Draw
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.tracing.isolation import unvalidated
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import MOST_RUNS, DataError, require_count
from pyrotensor.infer.mcmc.summary import beliefs_at, summarise
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.poutine.cmm_messenger import ConditionalMoments

MOST_NUMBERS = 2**25  # in the store, as float32
FEWEST = 10  # draws of each chain, which are kept whatever their size

Values = Mapping[str, Tensor]
Chain = Iterator[tuple[Draw, dict[str, float]]]


@dataclass
class Chains:
    """After so many `steps`. `scores` say which is in the best optimum, and `present` are their values."""

    bound: Program
    data: Any
    chains: list[Chain]
    steps: int
    earlier: Values  # a checkpoint's draws
    scores: Any = 0.0
    present: Sequence[Draw] = ()
    store: "_Store | None" = None


@dataclass(frozen=True, kw_only=True)
class Sampler(Method):
    """A subclass defines `chain`."""

    linearises = has_chains = True
    draws: int
    warmup: int
    chains: int = 4
    keep: int = 1000

    def __post_init__(self) -> None:
        for name, most in (("draws", None), ("chains", MOST_RUNS), ("keep", None)):
            object.__setattr__(self, name, require_count(name, getattr(self, name), most))
        if self.warmup != 0:
            object.__setattr__(self, "warmup", require_count("warmup, unless 0,", self.warmup))
        if self.keep < self.chains:
            raise DataError(f"keep counts the draws of all {self.chains} chains, and cannot be {self.keep}")

    def brief(self) -> Method:
        return replace(self, warmup=self.warmup // 2, draws=-(-self.draws // 4))

    def length(self, bound: Program, data: Any) -> int:
        return self.warmup + self.draws

    def chain(self, bound: Program, data: Any, last: Values | None) -> Chain:
        """Each draw and its figures, from `last` if there is one, and otherwise from the `bound` beliefs.

        The first figure is higher in a better optimum. The next draw may overwrite a draw's tensors.
        """
        raise NotImplementedError

    def all_chains(self, bound: Program, data: Any, seeds: list[int], last: Sequence[Any]) -> list[Chain]:
        """One for each seed, and for each of the `last` draws or None."""
        start, chains = bound.beliefs._state, []
        self._find_dynamics(read_model(bound.model, data), start)
        for seed, values in zip(seeds, last, strict=True):
            state = State(seed, dict(start.beliefs), indexes=start.indexes)
            chains.append(self.chain(replace(bound, beliefs=Beliefs._of(state)), data, values))
        return chains

    def init(self, bound: Program, data: Any) -> Chains:
        start, data, steps = bound.beliefs._state, data._for_sweeps(), len(bound.past)
        earlier = start.sampled.draws if steps and start.sampled else {}
        seeds = np.random.SeedSequence([start.seed, steps]).generate_state(self.chains).tolist()
        last = [{name: x[k, -1].double() for name, x in earlier.items()} or None for k in range(self.chains)]
        return Chains(bound, data, self.all_chains(bound, data, seeds, last), steps, earlier)

    def step(self, state: Chains) -> tuple[Chains, Info]:
        state.present, figures = zip(*map(next, state.chains), strict=True)
        state.store = state.store or _Store(self, state.present[0], state.earlier, state.steps)
        state.store.offer(state.steps, state.present)
        if state.steps >= self.warmup:
            state.scores += np.array([next(iter(each.values())) for each in figures])
        state.steps += 1
        return state, {key: sum([each[key] for each in figures]) / len(figures) for key in figures[0]}

    def result(self, state: Chains) -> Beliefs:
        """Before the end, and in a trial, the draws have no summary."""
        assert state.store is not None
        found, draws = state.bound.beliefs._state, state.store.draws(state.present)
        reader = read_model(state.bound.model, state.data)
        if state.steps < self.warmup + self.draws or state.bound.is_trial:
            found.sampled, found.beliefs = Sampled(draws, {}), beliefs_at(reader, state.present[-1])
        else:
            summarise(reader, draws, int(state.scores.argmax()), found)
        return state.bound.beliefs

    def _find_dynamics(self, reader: ModelReader, state: State) -> None:
        """A sampler holds a kernel's parameters where `cmm` finds them. Tied rows would creep there."""
        latents = {} if has_classes(reader) else latents_of(reader)
        slow = {name for name, latent in latents.items() if latent.site.is_point or latent.is_tied}
        if slow - state.beliefs.keys():
            with torch.no_grad(), unvalidated():
                start(graph := Graph(reader, state.indexes), state.beliefs, state.seed, ConditionalMoments)
                climb(graph, state.beliefs, ConditionalMoments())


class _Store:
    """Evenly spaced draws after the warm-up, followed by the chains' present values."""

    def __init__(self, options: Sampler, like: Values, earlier: Values, step: int) -> None:
        sizes = [value.numel() for value in like.values()]
        fitting = MOST_NUMBERS // (options.chains * sum(sizes))
        count = min(options.draws, options.keep // options.chains, max(fitting, FEWEST))
        due = options.warmup + (np.arange(1, count + 1) * options.draws) // count - 1
        self.due, self.place = due.tolist(), int(due.searchsorted(step))
        self.flat = next(iter(like.values())).new_empty(
            options.chains, count, sum(sizes), dtype=torch.float32
        )
        parts = zip(like.items(), self.flat.split(sizes, 2), strict=True)
        self.tables = {name: part.view(options.chains, count, *value.shape) for (name, value), part in parts}
        for name, draws in earlier.items():
            self.tables[name][:, : draws.shape[1]] = draws

    def offer(self, step: int, values: Sequence[Draw]) -> None:
        self.place += step > self.due[self.place]
        if step == self.due[self.place]:
            self._write(values)

    def draws(self, present: Sequence[Draw]) -> dict[str, Tensor]:
        """The `present` values take the place of the next draw that is due."""
        self._write(present)
        return {name: table[:, : self.place + 1].contiguous() for name, table in self.tables.items()}

    def _write(self, values: Sequence[Draw]) -> None:
        for chain, drawn in enumerate(values):
            self.flat[chain, self.place] = drawn.flat()
