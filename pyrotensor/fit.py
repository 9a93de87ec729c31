"""`pt.fit`: run one inference method on one model."""

import warnings
from typing import Any

import pyro
import torch

from pyrotensor.data import Observations
from pyrotensor.data.timing import reads_times
from pyrotensor.errors import DataError, FitWarning, UnsupportedError, unknown
from pyrotensor.infer import ADF, CMM, EM, EP, NUTS, SVI, Gibbs
from pyrotensor.infer.method import Method, run
from pyrotensor.models import Decomposition, LatentClass
from pyrotensor.models.joint import Joint
from pyrotensor.posterior.doubts import doubts_about
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.kinds import posterior_of
from pyrotensor.posterior.mixing import PROBED, verdict
from pyrotensor.posterior.restart import starting_point
from pyrotensor.posterior.result import Result
from pyrotensor.poutine.beliefs import Beliefs
from pyrotensor.poutine.class_graph import has_classes
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.linear import IndexCache
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.poutine.site_beliefs import family

KURTOSIS = 25  # a Gaussian's is 3
METHODS: dict[str, type[Method]] = {method._name: method for method in (CMM, EP, SVI, ADF, Gibbs, NUTS, EM)}


def fit(
    model: Decomposition,
    data: Any,
    method: str | Method | None = None,
    *,
    seed: int = 0,
    init: Result | None = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit `model` to `data`, and return the posterior.

    `method` is "cmm", "ep", "svi", "adf" or "em", or an object from `pt.infer` with its options. None picks
    the best for the model. `init` is an earlier posterior to start from; it is no prior, and stays as it
    is. `progress` shows a bar: by default on a terminal and in a notebook.

    Pyro's parameter store and torch's random state are left as they were.
    """
    if not isinstance(model, Decomposition):
        raise DataError(f"model must be a decomposition, such as pt.CP(5), not {model!r}")
    data = model._prepared(data)
    if not isinstance(method, Method | None) and method not in list(METHODS):
        raise unknown("method", method, METHODS)
    if not isinstance(init, Result | None):
        raise DataError(f"init must be an earlier posterior, not {type(init).__name__}")
    data = data if device is None else _on_device(data, device)
    with isolated(seed, data.values.device):
        reader, timed = _read(model, data)
        method = method or model._method
        options = METHODS[method]() if isinstance(method, str) else method or _best_method(reader)
        beliefs = Beliefs(int(seed))
        if init is not None:
            beliefs._state.beliefs = starting_point(init._fitted, model, reader, data)
        history, converged = run(options, model, data, beliefs, progress, [], lambda *_: None)
        fitted = Fitted.of(model, data, beliefs._state, options, timed)
        posterior = posterior_of(fitted, History(options._name, converged, len(history), history))
        if fitted.sampled is not None:
            figures, converged = verdict(posterior._by_chain(data._spread(PROBED)))
            posterior._history.converged = converged
            history.loc[len(history), list(figures)] = list(figures.values())
        doubts = doubts_about(posterior, data, reader)
    if not converged:
        doubts.append(
            f"{options._name} has not converged in {len(history):,} {options._unit}s; allow it more"
        )
    for doubt in doubts:
        warnings.warn(doubt, FitWarning, stacklevel=2)
    return posterior


def _on_device(data: Observations, device: Any) -> Observations:
    try:
        return data._to(device)
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None


def _read(model: Decomposition, data: Observations) -> tuple[ModelReader, bool]:
    """Run the model once, to refuse what no method can fit before any work, and to see if it reads times."""
    with ModelReader() as reader:
        if isinstance(model, Joint):
            model.model(data)
        timed = not isinstance(model, Joint) and reads_times(model.model, data)
    for site in () if isinstance(model, LatentClass) else reader.latent.values():
        family(site)
    for name in pyro.get_param_store():
        raise UnsupportedError(
            f"site {name!r}: a posterior cannot keep a model's pyro.param; give it a prior"
        )
    return reader, timed


def _best_method(reader: ModelReader) -> Method:
    if has_classes(reader):
        return CMM()
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return SVI()
    outliers = graph.is_gaussian and any(_has_outliers(site.noise.y) for site in graph.observed)
    return EP() if outliers or graph.is_yes_no else CMM()


def _has_outliers(values: torch.Tensor) -> bool:
    """Whether a few values are so far out that `cmm` would bend the factors to them."""
    squares = (values - values.mean()).square()
    return bool(squares.square().mean() > KURTOSIS * squares.mean() ** 2)
