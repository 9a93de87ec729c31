"""One fit from its beginning to its end, with its progress, its validation and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from pyrotensor.default.plan import Plan
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.task import Task
from pyrotensor.infer.mcmc.mixing import verdict
from pyrotensor.infer.method import Info, Program, run
from pyrotensor.ops import shards
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.history import History

SPACING = 1.15  # the ratio between the numbers of the steps that are validated


def drive(kind: type[Task], model: Any, data: Any, call: Call) -> Posterior:
    with Isolated(call.seed, data.values.device, takes_threads=True) as isolation:
        with shards.sharded(call.distributed):
            task = kind(model, data, call)  # binds the model to the data
            plan, saved = task.plan(), call.checkpoint
            if saved:
                saved.open(model, plan.data, plan.method, call.described(model, plan.method))
            if saved and saved.finished:
                posterior = validated(task.resumed(plan, saved.earlier), call)
            else:
                posterior = Run(task, plan, call, isolation).to_the_end()
                if better := task.second_try(plan, posterior):  # no checkpoint could go on from its steps
                    posterior = Run(task, better, replace(call, checkpoint=None), isolation).to_the_end()
        task.examine(plan, posterior)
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
    """The steps of a plan's method."""

    task: Task
    plan: Plan
    call: Call
    isolation: Isolated
    validated: int = 0  # the last step that was

    def __post_init__(self) -> None:
        self.assemble = self.task.assembler(self.plan)

    def to_the_end(self) -> Posterior:
        task, plan, call = self.task, self.plan, self.call
        beliefs, past = plan.beliefs(call.seed), []
        if (earlier := call.checkpoint and call.checkpoint.earlier) and earlier.method == plan.method.name:
            state, past = task.state_of(task.resumed(plan, earlier)), earlier.history.to_dict("records")
            beliefs = Beliefs._of(replace(state, seed=call.seed, sweeps=len(past)))
        program = Program(task.model.model, task.model.guide, beliefs, past, task.scale)
        progress = call.progress if shards.rank() == 0 else False
        beliefs, rows, converged = run(plan.method, program, plan.data, progress, self._watch, call.began)
        if beliefs._state.sampled is not None:
            chains = task.chains(plan, self._posterior(beliefs, rows))
            figures, converged = verdict(np.concatenate(shards.each(chains), -1))
            rows[-1] |= figures
        posterior = validated(self._posterior(beliefs, rows, converged), call)
        task.check(plan, posterior, beliefs._state.cavity)
        return posterior

    def _watch(self, rows: list[Info], result: Callable[[], Beliefs]) -> None:
        @cache
        def snapshot() -> Posterior:
            device = self.plan.data.values.device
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
        return self.assemble(beliefs._state, History.of(self.plan.method, rows, converged))
