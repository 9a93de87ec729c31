"""`pt.fit`: run one inference method on one model."""

from functools import partial, singledispatch
from os import PathLike
from typing import Any, TypedDict, Unpack, overload

import torch

from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import require_seed
from pyrotensor.fitting.call import Call, on_device
from pyrotensor.fitting.checkpoint import Checkpoint
from pyrotensor.fitting.coupled import CoupledTask
from pyrotensor.fitting.driver import drive
from pyrotensor.fitting.ensemble import fit_ensemble
from pyrotensor.fitting.starts import Init, start_of
from pyrotensor.fitting.task import TableTask
from pyrotensor.infer import Method, options_of
from pyrotensor.models import Decomposition, Density, LatentClass
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.models.model import Model, require_model
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.classes import ClassPosterior
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.posterior.density import DensityPosterior
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.posterior.findings import warn
from pyrotensor.posterior.single import SinglePosterior


class _Options(TypedDict, total=False):
    seed: int
    init: Init
    device: str | torch.device | None
    progress: bool | None
    validation: Any
    checkpoint: str | PathLike[str] | None
    checkpoint_every: float
    distributed: bool


Named = str | Method | None


@overload
def fit(model: LatentClass, data: Any, method: Named = None, **more: Unpack[_Options]) -> ClassPosterior: ...
@overload
def fit(model: Density, data: Any, method: Named = None, **more: Unpack[_Options]) -> DensityPosterior: ...
@overload
def fit(model: Coupled, data: Any, method: Named = None, **more: Unpack[_Options]) -> CoupledPosterior: ...
@overload
def fit(model: Ensemble, data: Any, method: Named = None, **more: Unpack[_Options]) -> EnsemblePosterior: ...
@overload
def fit(
    model: Decomposition, data: Any, method: Named = None, **more: Unpack[_Options]
) -> SinglePosterior: ...
@overload
def fit(model: Model, data: Any, method: Named = None, **more: Unpack[_Options]) -> Posterior: ...
@long_turn()
def fit(
    model: Model,
    data: Any,
    method: str | Method | None = None,
    *,
    seed: int = 0,
    init: Init = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    validation: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    distributed: bool = False,
) -> Posterior:
    """Fit `model` to `data`, and return the posterior.

    `method` is "cmm", "ep", "svi", "adf", "gibbs", "nuts" or "em", or an object from `pt.infer` with its
    options. None picks the best for the model. `progress` shows a bar: by default on a terminal and in a
    notebook.

    `init` is where to start, and no prior: an earlier posterior, "random", or the factors. Those are arrays
    or frames, (labels, rank), in a list with one for each mode, in a dict by mode, or in a TensorLy result.

    `validation` is held-out rows, whose error goes into the history. They change nothing in the fit.
    `checkpoint` is a file that is written `checkpoint_every` seconds, and from which the same call goes on.
    With `distributed`, each process of `torchrun` passes its own shard, and all get the whole's posterior.

    Pyro's parameter store and torch's random state are left as they were.
    """
    require_model(model)
    saved = None if checkpoint is None else Checkpoint(checkpoint, checkpoint_every)
    given = options_of(method), require_seed(seed), start_of(init)
    call = Call(*given, progress, validation, saved, bool(distributed))
    if distributed:
        model._require_shards()
    posterior = _solve(model, on_device(model._prepared(data), device), call)
    warn(posterior._warnings, stacklevel=3)
    return posterior


@singledispatch
def _solve(model: Any, data: Any, call: Call) -> Posterior:
    return drive(TableTask, model, data, call)


_solve.register(Coupled, partial(drive, CoupledTask))
_solve.register(Ensemble, fit_ensemble)
