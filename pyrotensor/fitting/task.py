"""What the driver needs to know of a model and its data."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.frames.columns import as_frame
from pyrotensor.data.sharded import agreed, require_same
from pyrotensor.default.plan import Plan
from pyrotensor.default.trials import chosen, second_try
from pyrotensor.engine.beliefs import State
from pyrotensor.engine.graph import support
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.restart import starting_point
from pyrotensor.infer import SVI, Method, options_of, require_able
from pyrotensor.infer.mcmc.mixing import PROBED
from pyrotensor.likelihoods.observing import outer_units
from pyrotensor.models import Decomposition
from pyrotensor.models.bound import bind
from pyrotensor.ops import shards
from pyrotensor.posterior.findings import Finding, unfinished
from pyrotensor.posterior.history import History
from pyrotensor.posterior.kinds import kind_of
from pyrotensor.predict.fitted import Fitted

PATIENCE = timedelta(minutes=10)  # with a process that neither answers nor ends


class Task:
    """A Pyro pair that is bound to its data. `scale` puts an error into the user's units."""

    scale = 1.0

    def __init__(self, model: Any, data: Any, call: Call) -> None:
        self.model, self.data, self.call = model, data, call

    def plan(self) -> Plan:
        """The method, and where it starts."""
        raise NotImplementedError

    def assembler(self, plan: Plan) -> Callable[[State, History], Any]:
        """What makes a posterior of all that the method has found so far."""
        raise NotImplementedError

    def resumed(self, plan: Plan, earlier: Any) -> Any:
        """A checkpoint's posterior, on the data's device."""
        return earlier._of(earlier._contents().map(lambda fitted: fitted.to(plan.data.values.device)))

    def state_of(self, posterior: Any) -> State:
        """The inverse of the `assembler`."""
        raise NotImplementedError

    def chains(self, plan: Plan, posterior: Any) -> np.ndarray:
        """A sampler's means of some of the entries, (chains, draws, entries)."""
        raise NotImplementedError

    def check(self, plan: Plan, posterior: Any, cavity: Any) -> None:
        """Find out how the posterior predicts cells that it has not seen."""
        raise NotImplementedError

    def second_try(self, plan: Plan, posterior: Any) -> Plan | None:
        return None

    def examine(self, plan: Plan, posterior: Any) -> None:
        """Put the findings into the posterior's history."""
        raise NotImplementedError

    def unfinished(self, plan: Plan, posterior: Any, is_default: bool = False) -> list[Finding]:
        if posterior.converged:
            return []
        chains = self.chains(plan, posterior) if "r_hat" in posterior.history else None
        return [unfinished(posterior.method, posterior.history, chains, is_default)]


class TableTask(Task):
    """That of one decomposition."""

    def __init__(self, model: Decomposition, data: Observations, call: Call) -> None:
        self.method = call.method or options_of(model._method)
        require_rows(call.validation)
        if call.distributed:
            data = _shard(model, data, self.method)
            require_same("arguments", (call.described(model, self.method), call.checkpoint is None))
        entries, self.reader = bind_or_refuse(model, data)
        super().__init__(model, entries, call)
        self.scale = outer_units(model.likelihood, entries.units).common_scale

    def plan(self) -> Plan:
        if self.method is None:
            plan = chosen(self.model, self.data, self.reader, self.call.seed)
        else:
            support.require(self.method.name, self.reader, self.method.check)
            plan = Plan(self.method, self.data, {})
        if self.call.init is None:
            return plan
        start = starting_point(self.model, self.call.init._as_start(), self.reader, plan.data)
        return Plan(plan.method, plan.data, start)

    def assembler(self, plan: Plan) -> Callable[[State, History], Any]:
        given = {"check": plan.check, "is_default": self.method is None, "seed": self.call.seed}
        blank = Fitted.blank(self.model, plan.data, plan.method, **given)
        return lambda state, history: kind_of(self.model)(blank.at(state), history)._keeping(plan.data)

    def resumed(self, plan: Plan, earlier: Any) -> Any:
        return super().resumed(plan, earlier)._keeping(plan.data)

    def state_of(self, posterior: Any) -> State:
        return State(beliefs=dict(posterior._fitted.beliefs), sampled=posterior._fitted.sampled)

    def chains(self, plan: Plan, posterior: Any) -> np.ndarray:
        return chains_of(posterior, plan.data)

    def check(self, plan: Plan, posterior: Any, cavity: Any) -> None:
        posterior._check(plan.data, cavity, thorough=self.method is None)

    def second_try(self, plan: Plan, posterior: Any) -> Plan | None:
        if self.method is not None:
            return None
        return second_try(posterior._fitted, plan.data, self.reader, posterior.converged)

    def examine(self, plan: Plan, posterior: Any) -> None:
        """The default's short chains are judged by their predictions, and not by R-hat."""
        found, advice = posterior._examine(plan.data, self.reader)
        fitted, check, is_default = posterior._fitted, posterior._fitted.check, self.method is None
        is_trusted = check.cells and not (check.is_doubted or check.is_rough)
        if not (is_default and fitted.sampled and is_trusted):
            found = self.unfinished(plan, posterior, is_default) + found
        posterior._history.warnings, posterior._history.advice = tuple(found), tuple(advice)


def bind_or_refuse(
    model: Decomposition, data: Observations, keeps_units: bool = False
) -> tuple[Entries, ModelReader]:
    """It refuses what no method can fit."""
    try:
        entries, reader = bind(model, data, keeps_units)
        SVI.check(reader)  # no method asks less of a model
    except UnsupportedError as error:
        raise support.refused_by_all(error) from None
    for latent in latents_of(reader).values() if shards.active() else ():
        latent.require("shards")
    for name in pyro.get_param_store():
        raise UnsupportedError(
            f"site {name!r}: a posterior cannot keep a model's pyro.param; give it a prior"
        )
    return entries, reader


def chains_of(posterior: Any, data: Entries) -> np.ndarray:
    return posterior._predictions(data._spread(PROBED // shards.processes() or 1)).by_chain()


def require_rows(validation: Any) -> None:
    rows = as_frame(validation)
    if rows is not None and not (isinstance(rows, Observations | pd.DataFrame) and len(rows)):
        raise DataError("validation must be a frame or Observations, with at least one row")


def _shard(model: Decomposition, data: Observations, method: Method | None) -> Entries:
    """This process's entries, with the labels, the times and the units of all."""
    if data._zeros:
        raise UnsupportedError("a table with_zeros() is fitted in one process")
    if method is not None:
        require_able(method, lambda kind: kind.shards, "run across processes")
    if not torch.distributed.is_initialized():
        if "RANK" not in os.environ:
            raise DataError(
                "a distributed fit is started by torchrun, as in: torchrun --nproc-per-node 2 fit.py"
            )
        torch.distributed.init_process_group("gloo", timeout=PATIENCE)
    data, clock = agreed(data)
    return Entries.of(data, model._units(data), clock)
