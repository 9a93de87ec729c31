"""A fit on its way: the posterior so far, its error on held-out rows, and its checkpoints."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.fitting.checkpoint import Checkpoint
from pyrotensor.infer.mcmc.mixing import PROBED, verdict
from pyrotensor.infer.method import Method, Past, Step, as_frame, run
from pyrotensor.infer.plan import Plan
from pyrotensor.ops import shards
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.kinds import posterior_of
from pyrotensor.posterior.posterior import Posterior

SPACING = 1.15  # the ratio between the numbers of the steps that are validated


@dataclass
class Fitting:
    """`blank` is the fit without its beliefs, and `began` is when its clock started."""

    blank: Fitted
    data: Observations
    method: Method
    beliefs: Beliefs
    validation: Any
    checkpoint: Checkpoint | None
    began: float
    isolation: Isolated
    is_default: bool
    _validated: int = 0

    def run(self, progress: bool | None) -> Posterior:
        """The posterior at the end."""
        state, past = self.beliefs._state, []
        if self.checkpoint and self.checkpoint.earlier:
            fitted, history = self.checkpoint.earlier
            if self.checkpoint.finished:
                return self._validated_at_the_end(posterior_of(fitted, history))
            state.beliefs, state.sampled, state.sweeps = dict(fitted.beliefs), fitted.sampled, history.steps
            past = history.frame.to_dict("records")
        rows, converged = run(
            self.method, self.blank.model, self.data, self.beliefs, progress, past, self._watch, self.began
        )
        if state.sampled is not None:
            probed = self._posterior(rows)._by_chain(self.data._spread(PROBED // shards.processes() or 1))
            figures, converged = verdict(np.concatenate(shards.each(probed), -1))
            rows[-1] |= figures
        posterior = self._validated_at_the_end(self._posterior(rows, converged))
        posterior._check(self.data, state.cavity, thorough=self.is_default)
        return posterior

    def again(self, plan: Plan, check: Check) -> "Fitting":
        """The same call by another method, whose steps the checkpoint could not go on from."""
        beliefs = plan.beliefs(self.beliefs._state.seed)
        blank = replace(self.blank, method=plan.method._name, recipe=plan.method, check=check)
        return replace(self, blank=blank, method=plan.method, beliefs=beliefs, checkpoint=None, _validated=0)

    def _validated_at_the_end(self, posterior: Posterior) -> Posterior:
        with shards.sharded(False):
            for name, error in ({} if self.validation is None else posterior._error(self.validation)).items():
                posterior.history.loc[len(posterior.history), name] = error
        return posterior

    def _watch(self, rows: Past, step: Step) -> None:
        @cache
        def snapshot() -> Posterior:
            device = self.data.values.device
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                if step.catch_up:
                    step.catch_up()
                return self._posterior(rows)

        with shards.sharded(False):
            if self.validation is not None and len(rows) > SPACING * self._validated:
                self._validated = len(rows)
                rows[-1] |= snapshot()._error(self.validation)
            if self.checkpoint:
                self.checkpoint.write_if_due(snapshot)
        self.isolation.let_others_in()

    def _posterior(self, rows: Past, converged: bool = False) -> Posterior:
        history = History(self.method._name, converged, len(rows), as_frame(rows, self.method))
        return posterior_of(self.blank.at(self.beliefs._state), history)
