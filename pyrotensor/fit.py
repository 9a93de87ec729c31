"""`pt.fit`: run one inference method on one model."""

import warnings
from typing import Any

import pyro
import torch

from pyrotensor.data import Observations
from pyrotensor.data.timing import reads_times
from pyrotensor.errors import DataError, FitWarning, UnsupportedError, unknown
from pyrotensor.infer import ADF, CMM, EP, SVI
from pyrotensor.infer.method import Method, run
from pyrotensor.models import Decomposition
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.query import Query
from pyrotensor.posterior.restart import starting_point
from pyrotensor.posterior.rows import read_rows
from pyrotensor.poutine.beliefs import Beliefs
from pyrotensor.poutine.families import ChainBelief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.linear import IndexCache
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.poutine.site_beliefs import family

KURTOSIS = 25  # a Gaussian's is 3
METHODS: dict[str, type[Method]] = {method._name: method for method in (CMM, EP, SVI, ADF)}


def fit(
    model: Decomposition,
    data: Observations,
    method: str | Method | None = None,
    *,
    seed: int = 0,
    init: Posterior | None = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Fit `model` to `data`, and return the posterior.

    `method` is "cmm", "ep", "svi" or "adf", or an object from `pt.infer` with its options. None picks the
    best for the model. `init` is an earlier posterior to start from; it is no prior, and stays as it
    is. `progress` shows a bar: by default on a terminal and in a notebook.

    Pyro's parameter store and torch's random state are left as they were.
    """
    if not isinstance(model, Decomposition):
        raise DataError(f"model must be a decomposition, such as pt.CP(5), not {model!r}")
    if not isinstance(data, Observations):
        raise DataError(
            f"data must be Observations, as from pt.Observations.from_frame, not {type(data).__name__}"
        )
    if not isinstance(method, Method | None) and method not in list(METHODS):
        raise unknown("method", method, METHODS)
    if not isinstance(init, Posterior | None):
        raise DataError(f"init must be an earlier posterior, not {type(init).__name__}")
    data = data if device is None else _on_device(data, device)
    with isolated(seed, data.values.device):
        reader, timed = _read(model, data)
        method = method or model._method
        options = METHODS[method]() if isinstance(method, str) else method or _best_method(reader)
        beliefs = Beliefs(int(seed))
        if init is not None:
            beliefs._state.beliefs = starting_point(init._fitted, model, reader, data)
        history, converged = run(options, model, data, beliefs, progress)
        fitted = Fitted.of(model, data, beliefs._state, options, timed)
        doubts = _doubts(
            fitted, data, yes_no=reader.observed["y"].fn.support is torch.distributions.constraints.boolean
        )
    if not converged:
        doubts.append(
            f"{options._name} has not converged in {len(history):,} {options._unit}s; allow it more"
        )
    for doubt in doubts:
        warnings.warn(doubt, FitWarning, stacklevel=2)
    return Posterior(fitted, History(options._name, converged, len(history), history))


def _on_device(data: Observations, device: Any) -> Observations:
    try:
        return data._to(device)
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None


def _read(model: Decomposition, data: Observations) -> tuple[ModelReader, bool]:
    """Run the model once, to refuse what no method can fit before any work, and to see if it reads times."""
    with ModelReader() as reader:
        timed = reads_times(model.model, data)
    for site in reader.latent.values():
        family(site)
    for name in pyro.get_param_store():
        raise UnsupportedError(
            f"site {name!r}: a posterior cannot keep a model's pyro.param; give it a prior"
        )
    return reader, timed


def _best_method(reader: ModelReader) -> Method:
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return SVI()
    return (
        CMM()
        if graph.is_gaussian and not any(_has_outliers(site.noise.y) for site in graph.observed)
        else EP()
    )


def _has_outliers(values: torch.Tensor) -> bool:
    """Whether a few values are so far out that `cmm` would bend the factors to them."""
    squares = (values - values.mean()).square()
    return bool(squares.square().mean() > KURTOSIS * squares.mean() ** 2)


def _doubts(fitted: Fitted, data: Observations, yes_no: bool) -> list[str]:
    doubts = []
    if data.times is not None and fitted.clock is None:
        doubts.append(
            f"{type(fitted.model).__name__} ignores the data's times, in column {data._time_name!r}"
        )
    chains = {name for name, belief in fitted.beliefs.items() if isinstance(belief, ChainBelief)}
    given = chains and not any(f"{name}.lengthscale" in fitted.beliefs for name in chains)
    if fitted.clock is not None and fitted.clock.start == fitted.clock.end and not given:
        doubts.append(
            "the data have only one time, which shows no rate of change; give a lengthscale, or more times"
        )
    if yes_no and bool((data.values == data.values[0]).all()):
        doubts.append("the yes/no data has one class only; with_negatives() adds zeros to a table of events")
    sample = data._take(
        torch.linspace(
            0, len(data) - 1, min(len(data), 20_000 if fitted.linearised else 2000), dtype=torch.float64
        ).long()
    )
    if Query(fitted, read_rows(fitted, sample)).collapsed():
        doubts.append(
            "the factors have collapsed, and add less to the predictions than their own uncertainty: the "
            "data may have no interactions between modes, or too few entries a label to show them"
        )
    return doubts
