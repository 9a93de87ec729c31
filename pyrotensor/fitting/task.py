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
from pyrotensor.engine.beliefs import State
from pyrotensor.engine.graph import support
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.fitting.call import Call
from pyrotensor.infer import SVI, Method, options_of, require_able
from pyrotensor.infer.default import Choice, default_method
from pyrotensor.infer.mcmc.mixing import PROBED
from pyrotensor.likelihoods.observing import outer_units
from pyrotensor.models import Decomposition
from pyrotensor.models.bound import bind
from pyrotensor.ops import shards
from pyrotensor.posterior.findings import Finding, is_alarming, unfinished
from pyrotensor.posterior.history import History
from pyrotensor.posterior.kinds import kind_of
from pyrotensor.predict.fitted import Fitted

PATIENCE = timedelta(minutes=10)  # with a process that neither answers nor ends


class Task:
    """A Pyro pair that is bound to its data, and the `method` that is `named` or else has a `reason`.

    `scale` puts an error into the user's units.
    """

    scale = 1.0

    def __init__(self, model: Any, data: Any, call: Call, reader: ModelReader, named: Method | None) -> None:
        self.model, self.data, self.call, self.reader, self.named = model, data, call, reader, named
        if named is not None:
            support.require(named.name, reader, named.check)
        self.method, self.reason = default_method(reader) if named is None else Choice(named, "")

    def start(self) -> dict[str, Belief]:
        """The first beliefs, or none if the method is to find its own."""
        raise NotImplementedError

    def assembler(self) -> Callable[[State, History], Any]:
        """What makes a posterior of all that the method has found so far."""
        raise NotImplementedError

    def resumed(self, earlier: Any) -> Any:
        """A checkpoint's posterior, on the data's device."""
        return earlier._of(earlier._contents().map(lambda fitted: fitted.to(self.data.values.device)))

    def state_of(self, posterior: Any) -> State:
        """The inverse of the `assembler`."""
        raise NotImplementedError

    def chains(self, posterior: Any) -> np.ndarray:
        """A sampler's means of some of the entries, (chains, draws, entries)."""
        raise NotImplementedError

    def check(self, posterior: Any, cavity: Any) -> None:
        """Find out how the posterior predicts cells that it has not seen."""
        raise NotImplementedError

    def examine(self, posterior: Any) -> None:
        """Put the findings into the posterior's history."""
        raise NotImplementedError

    def unfinished(self, posterior: Any) -> list[Finding]:
        if posterior.converged:
            return []
        chains = self.chains(posterior) if "r_hat" in posterior.history else None
        return [unfinished(posterior.method, posterior.history, chains)]


class TableTask(Task):
    """That of one decomposition."""

    def __init__(self, model: Decomposition, data: Observations, call: Call) -> None:
        named = call.method or options_of(model._method)
        require_rows(call.validation)
        if call.distributed:
            data = _shard(model, data, named)
            require_same("arguments", (call.described(model, named), call.checkpoint is None))
        entries, reader = bind_or_refuse(model, data)
        super().__init__(model, entries, call, reader, named)
        self.scale = outer_units(model.likelihood, entries.units).common_scale

    def start(self) -> dict[str, Belief]:
        return self.call.init.beliefs(self.model, self.reader, self.data)

    def assembler(self) -> Callable[[State, History], Any]:
        given = {"is_default": self.named is None, "reason": self.reason, "seed": self.call.seed}
        blank = Fitted.blank(self.model, self.data, self.method, **given)
        return lambda state, history: kind_of(self.model)(blank.at(state), history)._keeping(self.data)

    def resumed(self, earlier: Any) -> Any:
        return super().resumed(earlier)._keeping(self.data)

    def state_of(self, posterior: Any) -> State:
        return State(beliefs=dict(posterior._fitted.beliefs), sampled=posterior._fitted.sampled)

    def chains(self, posterior: Any) -> np.ndarray:
        return chains_of(posterior, self.data)

    def check(self, posterior: Any, cavity: Any) -> None:
        posterior._settle(self.data)
        if not self.call.is_trial:
            posterior._check(self.data, cavity, thorough=self.named is None)

    def examine(self, posterior: Any) -> None:
        found, advice = posterior._examine(self.data, self.reader)
        if self.named or is_alarming(posterior._fitted, posterior.history.iloc[-1].get("r_hat")):
            found = self.unfinished(posterior) + found
        else:
            advice = self.unfinished(posterior) + advice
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
