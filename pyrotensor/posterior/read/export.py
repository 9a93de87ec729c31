"""A fit in the types of TensorLy, xarray and ArviZ. None of them is needed until then."""

from typing import Any

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import unused
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.infer.mcmc.aligned import aligned
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.read.summaries import Parts
from pyrotensor.posterior.rows import grid
from pyrotensor.priors.base import bias_site, factor_site, part_prefix


def to_tensorly(posterior: Any, biases: bool) -> Any:
    import tensorly

    fitted, model = posterior._fitted, posterior.model
    if model._form is None:
        raise DataError(f"TensorLy has a type for CP and for Tucker, and none for {model!r}")
    if model.series is not None and biases:
        raise UnsupportedError(
            "a CP or a Tucker tensor cannot hold series=, so it would not be the predictor: to_dense() gives "
            "that, and to_tensorly(biases=False) gives the factors alone"
        )
    modes = list(Parts(fitted).labels)
    factor = posterior.factor if model._kind == "classes" else Parts(fitted).every_row
    factors, core = [factor(mode).mean.to_numpy() for mode in modes], posterior.core().mean
    if model._kind == "classes":
        core = fitted.units.scale * core
    else:
        units, biased = fitted.units, model.bias is not False
        at = 0 if units.table is None else modes.index(units.by)
        label_units = units.of(grid(fitted, {modes[at]: fitted.labels[modes[at]]}, None))
        centre, scale = (torch.as_tensor(part, dtype=torch.float64).cpu().numpy() for part in label_units)
        scale = scale / units.common_scale  # what the core does not hold already
        if biases and (biased or units.table is not None):
            offsets = [
                posterior.bias(m).mean.to_numpy() if biased else np.zeros(len(f))
                for m, f in zip(modes, factors, strict=True)
            ]
            level = units.common_scale * float(fitted.shown["offset"].mean) if biased else 0.0
            offsets[at] = offsets[at] + level + centre / scale
            core, factors = (_tucker_with if model._form == "tucker" else _cp_with)(core, factors, offsets)
        factors[at] = factors[at] * scale[..., None]
    kind = tensorly.tucker_tensor.TuckerTensor if model._form == "tucker" else tensorly.cp_tensor.CPTensor
    return kind((tensorly.tensor(core), [tensorly.tensor(factor) for factor in factors]))


def _cp_with(weights: np.ndarray, factors: list[np.ndarray], offsets: list[np.ndarray]) -> Any:
    """One more component for each mode: its offsets, times ones."""
    identity = np.eye(len(factors), dtype=bool)
    wider = [
        np.c_[factor, np.where(mine, offset[:, None], 1.0)]
        for factor, offset, mine in zip(factors, offsets, identity, strict=True)
    ]
    return np.r_[weights, np.ones(len(factors))], wider


def _tucker_with(core: np.ndarray, factors: list[np.ndarray], offsets: list[np.ndarray]) -> Any:
    """Two more columns for each mode: ones, and its offsets."""
    core = np.pad(core, (0, 2))
    core[tuple(np.eye(core.ndim, dtype=int) - 2)] = 1.0
    return core, [
        np.c_[factor, np.ones(len(offset)), offset] for factor, offset in zip(factors, offsets, strict=True)
    ]


def to_xarray(fitted: Any, cells: Any) -> Any:
    import xarray

    labels, attrs = (
        {mode: own.rename(mode) for mode, own in fitted.labels.items()},
        {"value": str(fitted.value)},
    )
    for name in {"mean", "std"} & set(labels):
        raise DataError(f"a mode is named {name!r}, as a variable of the Dataset would be; use to_dense")
    return xarray.Dataset(
        {"mean": (tuple(labels), cells.mean), "std": (tuple(labels), cells.std)}, labels, attrs
    )


def to_arviz(posterior: Any, rows: Observations | None, valued: bool, count: int, seed: int) -> Any:
    import arviz
    import xarray

    fitted = posterior._fitted
    with Isolated(seed, fitted.device):
        draws = _site_draws(fitted, count)
    prefixes = ["", *map(part_prefix, fitted.model._parts)]
    modes = {
        p + site(mode): mode for p in prefixes for mode in fitted.labels for site in (factor_site, bias_site)
    }
    variables, labels = {}, {}
    for name, table in draws.items():
        axes = [f"{_plain(name)}_{k}" for k in range(table.dim() - 2)]
        if name in modes and not fitted.beliefs[name].over_time:
            axes[-1 if fitted.model._kind == "classes" else 0] = axis = f"{_plain(modes[name])}_label"
            labels[axis] = fitted.labels[modes[name]].to_numpy()
        variables[_plain(name)] = (["chain", "draw", *axes], table.double().cpu().numpy())
    shape, each = next(iter(draws.values())).shape[:2], ["chain", "draw", "row"]
    steps, tree = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}, {}
    if rows is not None and len(rows):
        predictions, value = posterior._predictions(rows), unused(_plain(fitted.value), each)
        mean, new, *logs = (own.reshape(*shape, -1) for own in predictions.under_draws(count, valued, seed))
        variables["mean"], steps["row"] = (each, mean), np.arange(len(rows))
        values = [new, predictions.values(rows).cpu().numpy()] if valued else [new]
        if fitted.model._kind == "classes" or _has_whole_values(predictions.query.support):
            values = [own.clip(max=2**62).astype(np.int64) for own in values]  # a wild draw must not wrap
        tree["posterior_predictive"] = xarray.Dataset({value: (each, values[0])}, steps)
        if valued:
            tree["observed_data"] = xarray.Dataset({value: ("row", values[1])}, {"row": steps["row"]})
            tree["log_likelihood"] = xarray.Dataset({value: (each, logs[0])}, steps)
    tree["posterior"] = xarray.Dataset(variables, steps | labels, _units(fitted))
    whole = xarray.DataTree.from_dict(tree)
    return whole if int(arviz.__version__.split(".")[0]) else arviz.from_datatree(whole)


def _has_whole_values(support: Any) -> bool:
    """ArviZ knows discrete values by their integer type, which levels such as half stars cannot take."""
    return support.is_discrete and not (hasattr(support, "levels") and (support.levels % 1).any())


def _plain(name: Any) -> str:
    """ArviZ would take a slash for a group."""
    return str(name).replace("/", ".")


def _units(fitted: Any) -> dict[str, Any]:
    units = fitted.units
    if fitted.model._kind != "predictor":
        return {}
    if units.table is not None:
        return {"units": f"The sites are of values that are standardised for each {units.by}. mean is not."}
    note = "The sites are of standardised values, (value - offset) / scale. mean is in the values' own units."
    return {"units": note, "offset": float(units.offset), "scale": float(units.scale)}


def _site_draws(fitted: Any, count: int) -> dict[str, torch.Tensor]:
    """(chains, draws, ...). A sampler's factors are aligned, and its priors' parents are as drawn."""
    if fitted.sampled is None:
        return {name: belief.distribution().sample((1, count)) for name, belief in fitted.beliefs.items()}
    draws = fitted.sampled.draws
    if fitted.model._kind == "classes":
        return {
            name: DirichletBelief(table.double()).distribution().sample() for name, table in draws.items()
        }
    query = Query(
        fitted, grid(fitted, {mode: known[:1] for mode, known in fitted.labels.items()}, fitted.latest)
    )
    moved = aligned(
        {name: table.flatten(0, 1) for name, table in draws.items()}, query.terms(), query.known.latents
    )
    return draws | {name: table.reshape(draws[name].shape) for name, table in moved.items()}
