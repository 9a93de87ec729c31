"""One fit from its beginning to its end, with its progress, its validation and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from pyrotensor.engine.beliefs import Beliefs, State
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.task import Task
from pyrotensor.infer.mcmc.mixing import verdict
from pyrotensor.infer.method import Info, Program, run
from pyrotensor.ops import shards
from pyrotensor.ops.plan.race import shortened
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.history import History

SPACING = 1.15  # the ratio between the numbers of the steps that are validated


def drive(kind: Callable[[Any, Any, Call], Task], model: Any, data: Any, call: Call) -> Posterior:
    with Isolated(call.seed, data.values.device, takes_threads=True) as isolation:
        with shards.sharded(call.distributed), shortened(call.search):
            task, saved = kind(model, data, call), call.checkpoint  # binds the model, and settles the method
            if saved:
                saved.open(model, task.data, task.method, call.described(model, task.method))
            if saved and saved.finished:
                posterior = validated(task.resumed(saved.earlier), call)
            else:
                posterior = Run(task, call, isolation).to_the_end()
        if not call.is_trial:
            task.examine(posterior)
        if saved:
            saved.write(posterior, finished=True)
    return posterior


def validated(posterior: Posterior, call: Call) -> Posterior:
    """With the error on the held-out rows in the last row of its history."""
    with shards.sharded(False):
        for name, error in errors(posterior, call).items():
            posterior.history.loc[posterior.history.index[-1], name] = error
    return posterior


def errors(posterior: Posterior, call: Call) -> Info:
    found = {} if call.validation is None else posterior._error(call.validation)
    return {f"validation_{name}": error for name, error in found.items()}


@dataclass
class Run:
    """The steps of a task's method."""

    task: Task
    call: Call
    isolation: Isolated
    validated: int = 0  # the last step that was

    def __post_init__(self) -> None:
        self.assemble = self.task.assembler()

    def to_the_end(self) -> Posterior:
        task, call = self.task, self.call
        beliefs, past = Beliefs._of(State(call.seed, task.start())), []
        if earlier := call.checkpoint and call.checkpoint.earlier:
            state, past = task.state_of(task.resumed(earlier)), earlier.history.to_dict("records")
            beliefs = Beliefs._of(replace(state, seed=call.seed, sweeps=len(past)))
        program = Program(task.model.model, task.model.guide, beliefs, past, task.scale, call.is_trial)
        progress = call.progress if shards.rank() == 0 else False
        beliefs, rows, converged = run(task.method, program, task.data, progress, self._watch, call.began)
        if task.method.has_chains and not call.is_trial:
            chains = task.chains(self._posterior(beliefs, rows))
            figures, converged = verdict(np.concatenate(shards.each(chains), -1))
            rows[-1] |= figures
        posterior = validated(self._posterior(beliefs, rows, converged), call)
        task.check(posterior, beliefs._state.cavity)
        return posterior

    def _watch(self, rows: list[Info], result: Callable[[], Beliefs]) -> None:
        @cache
        def snapshot() -> Posterior:
            device = self.task.data.values.device
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                return self._posterior(result(), rows)

        with shards.sharded(False):
            if self.call.validation is not None and len(rows) > SPACING * self.validated:
                self.validated = len(rows)
                rows[-1] |= errors(snapshot(), self.call)
            if self.call.checkpoint:
                self.call.checkpoint.write_if_due(snapshot)
        self.isolation.let_others_in()

    def _posterior(self, beliefs: Beliefs, rows: list[Info], converged: bool = False) -> Posterior:
        return self.assemble(beliefs._state, History.of(self.task.method, rows, converged))
