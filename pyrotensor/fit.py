"""`pt.fit`: run one inference method on one model."""

import os
import time
import warnings
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike
from typing import Any, TypedDict, Unpack, overload

import pandas as pd
import pyro
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import as_frame
from pyrotensor.data.sharded import agreed, require_same
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph import support
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.isolation import Isolated, long_turn
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, FitWarning, UnsupportedError, unknown
from pyrotensor.fitting.checkpoint import Checkpoint, describe_call
from pyrotensor.fitting.coupled import fit_tables
from pyrotensor.fitting.driver import Fitting
from pyrotensor.fitting.ensemble import fit_ensemble
from pyrotensor.fitting.restart import starting_point
from pyrotensor.fitting.warnings import warnings_about
from pyrotensor.infer import SVI
from pyrotensor.infer.method import METHODS, Method, refuse_unless
from pyrotensor.models import Decomposition, LatentClass
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.density import Density
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.ops import shards
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.class_posterior import ClassPosterior
from pyrotensor.posterior.coupled_posterior import CoupledPosterior
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.ensemble_posterior import EnsemblePosterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.update.refit import chosen, second_try

PATIENCE = timedelta(minutes=10)  # with a process that neither answers nor ends


class _Options(TypedDict, total=False):
    seed: int
    init: Any
    device: str | torch.device | None
    progress: bool | None
    validation: Any
    checkpoint: str | PathLike[str] | None
    checkpoint_every: float
    distributed: bool


Named = str | Method | None


@overload
def fit(
    model: LatentClass, data: Any, method: Named = None, **options: Unpack[_Options]
) -> ClassPosterior: ...
@overload
def fit(model: Density, data: Any, method: Named = None, **options: Unpack[_Options]) -> DensityPosterior: ...
@overload
def fit(model: Coupled, data: Any, method: Named = None, **options: Unpack[_Options]) -> CoupledPosterior: ...
@overload
def fit(
    model: Ensemble, data: Any, method: Named = None, **options: Unpack[_Options]
) -> EnsemblePosterior: ...
@overload
def fit(model: Decomposition, data: Any, method: Named = None, **options: Unpack[_Options]) -> Posterior: ...
@long_turn()
def fit(
    model: Decomposition | Coupled | Ensemble,
    data: Any,
    method: str | Method | None = None,
    *,
    seed: int = 0,
    init: Any = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    validation: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    distributed: bool = False,
) -> Posterior | CoupledPosterior:
    """Fit `model` to `data`, and return the posterior.

    `method` is "cmm", "ep", "svi", "adf", "gibbs", "nuts" or "em", or an object from `pt.infer` with its
    options. None picks the best for the model. `init` is an earlier posterior to start from; it is no prior,
    and stays as it is. `progress` shows a bar: by default on a terminal and in a notebook.

    `validation` is held-out rows, whose error goes into the history. They change nothing in the fit.
    `checkpoint` is a file that is written `checkpoint_every` seconds, and from which the same call goes on.
    With `distributed`, each process of `torchrun` passes its own shard, and all get the whole's posterior.

    Pyro's parameter store and torch's random state are left as they were.
    """
    began = time.perf_counter()
    if isinstance(model, Coupled):
        if validation is not None or checkpoint is not None or distributed:
            raise UnsupportedError(
                "a fit of several tables takes no validation or checkpoint, and has one process"
            )
        return _fit_tables(model, data, options_of(method), seed, init, device, progress)
    if isinstance(model, Ensemble):
        if validation is not None or checkpoint is not None or distributed:
            raise UnsupportedError("an ensemble takes no validation or checkpoint, and has one process")
        each = partial(fit, method=options_of(method), device=device, progress=progress)
        return fit_ensemble(model, model._prepared(data), each, seed, init)
    require_model(model)
    data, options = model._prepared(data), options_of(model._method if method is None else method)
    init = getattr(init, "best", init)
    if not isinstance(init, Posterior | None):
        raise DataError(f"init must be an earlier posterior, not {type(init).__name__}")
    validation = as_frame(validation)
    if validation is not None and not (
        isinstance(validation, Observations | pd.DataFrame) and len(validation)
    ):
        raise DataError("validation must be a frame or Observations, with at least one row")
    data = data if device is None else _on_device(data, device)
    with Isolated(seed, data.values.device, takes_threads=True) as isolation:
        with shards.sharded(bool(distributed)):
            if distributed:
                data = _shard(model, data, options)
                require_same("arguments", (describe_call(model, options, seed, init), checkpoint is None))
            reader, timed = _read(model, data)
            beliefs, is_default, check = Beliefs(int(seed)), options is None, Check()
            if options is None:
                plan, check = chosen(model, data, reader, timed, int(seed))
                options, data, beliefs = plan.method, plan.data, plan.beliefs(int(seed))
            if init is not None:
                beliefs, check = Beliefs(int(seed)), Check()
                beliefs._state.beliefs = starting_point(init._fitted, model, reader, data)
            blank = replace(
                Fitted.of(model, data, options, timed), check=check, is_default=is_default, seed=int(seed)
            )
            call = partial(describe_call, model, options, seed, init)
            saved = (
                None
                if checkpoint is None
                else Checkpoint(checkpoint, checkpoint_every, blank, data, options, call())
            )
            progress = progress if shards.rank() == 0 else False
            fitting = Fitting(blank, data, options, beliefs, validation, saved, began, isolation, is_default)
            posterior = fitting.run(progress)
            is_open = is_default and not (saved and saved.finished)
            if is_open and (again := second_try(posterior._fitted, data, reader, posterior.converged)):
                posterior = fitting.again(*again).run(progress)
        found = warnings_about(posterior, data, reader, is_default)
        posterior._history.warnings, posterior._history.advice = tuple(found), tuple(posterior._advice(data))
        if saved:
            saved.write(posterior, finished=True)
    for message in found:
        warnings.warn(message, FitWarning, stacklevel=3)
    return posterior


def _fit_tables(
    model: Coupled, data: Any, method: Method | None, seed: int, init: Any, device: Any, progress: bool | None
) -> CoupledPosterior:
    began, tables = time.perf_counter(), model._prepared(data)
    if not isinstance(init, CoupledPosterior | None):
        raise DataError(f"init must be an earlier posterior of these tables, not {type(init).__name__}")
    tables = tables if device is None else tables.map(partial(_on_device, device=device))
    with Isolated(seed, tables.values.device, takes_threads=True):
        posterior, found = fit_tables(model, tables, method, _read, int(seed), init, progress, began)
    for message in found:
        warnings.warn(message, FitWarning, stacklevel=4)
    return posterior


def require_model(model: object) -> None:
    if not isinstance(model, Decomposition | Ensemble):
        raise DataError(f"model must be a decomposition, such as pt.CP(5), not {model!r}")


def options_of(method: str | Method | None) -> Method | None:
    if isinstance(method, Method | None):
        return method
    if method not in list(METHODS):
        raise unknown("method", method, METHODS)
    return METHODS[method]()


def _on_device(data: Observations, device: Any) -> Observations:
    try:
        float(torch.ones((), dtype=torch.float64, device=device))
        return data._to(device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise DataError(
            f"cannot use the device {device!r}, which must hold numbers in float64: "
            f"{str(error).splitlines()[0]}"
        ) from None


def _shard(model: Decomposition, data: Observations, method: Method | None) -> Observations:
    """This process's entries, with the labels, the times and the units of all."""
    model._require_shards()
    if data._zeros:
        raise UnsupportedError("a table with_zeros() is fitted in one process")
    if method is not None:
        refuse_unless(lambda kind: kind._shards, method, "run across processes")
    if not torch.distributed.is_initialized():
        if "RANK" not in os.environ:
            raise DataError(
                "a distributed fit is started by torchrun, as in: torchrun --nproc-per-node 2 fit.py"
            )
        torch.distributed.init_process_group("gloo", timeout=PATIENCE)
    data = agreed(data)
    return data._as_stream(model._units(data))


def _read(model: Decomposition, data: Observations) -> tuple[ModelReader, bool]:
    """Run the model once, to refuse what no method can fit before any work, and to see if it reads times."""
    try:
        with ModelReader() as reader:
            timed = model._reads_times(data)
        SVI._check(reader)  # no method asks less of a model
    except UnsupportedError as error:
        raise support.refused_by_all(error) from None
    for latent in latents_of(reader).values() if shards.active() else ():
        latent.require("shards")
    for name in pyro.get_param_store():
        raise UnsupportedError(
            f"site {name!r}: a posterior cannot keep a model's pyro.param; give it a prior"
        )
    return reader, timed
