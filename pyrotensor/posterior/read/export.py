"""A fit in the types of TensorLy, xarray and ArviZ. None of them is needed until then."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import unused
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, UnsupportedError, require_count, require_draws
from pyrotensor.models.rows import Rows, has_values
from pyrotensor.posterior.read.summaries import Parts
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import bias_site, factor_site, part_prefix


def to_tensorly(fitted: Fitted, biases: bool) -> Any:
    model, units, parts = fitted.model, fitted.units, Parts(fitted)
    if model._form is None:
        raise DataError(f"TensorLy has a type for CP and for Tucker, and none for {model!r}")
    if model.series is not None and biases:
        raise UnsupportedError(
            "a CP or a Tucker tensor cannot hold series=, so it would not be the predictor: to_dense() gives "
            "that, and to_tensorly(biases=False) gives the factors alone"
        )
    modes, biased = list(parts.labels), model.bias is not False
    factors, core = [parts.every_row(mode).mean.to_numpy() for mode in modes], parts.core().mean
    at = 0 if units.table is None else modes.index(units.by)
    label_units = units.of(fitted.grid({modes[at]: fitted.labels[modes[at]]}, None))
    centre, scale = (torch.as_tensor(part, dtype=torch.float64).cpu().numpy() for part in label_units)
    scale = scale / units.common_scale  # what the core does not hold already
    if biases and (biased or units.table is not None):
        offsets = [
            parts.bias(m).mean.to_numpy() if biased else np.zeros(len(f))
            for m, f in zip(modes, factors, strict=True)
        ]
        level = units.common_scale * float(fitted.shown["offset"].mean) if biased else 0.0
        offsets[at] = offsets[at] + level + centre / scale
        core, factors = (_tucker_with if model._form == "tucker" else _cp_with)(core, factors, offsets)
    factors[at] = factors[at] * scale[..., None]
    return in_tensorly(model._form, core, factors)


def in_tensorly(form: str, core: np.ndarray, factors: list[np.ndarray]) -> Any:
    import tensorly

    kind = tensorly.tucker_tensor.TuckerTensor if form == "tucker" else tensorly.cp_tensor.CPTensor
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
    wider = [np.c_[factor, np.ones(len(x)), x] for factor, x in zip(factors, offsets, strict=True)]
    return core, wider


def to_xarray(fitted: Fitted, cells: Any) -> Any:
    import xarray

    labels = {mode: known.rename(mode) for mode, known in fitted.labels.items()}
    for name in {"mean", "std"} & set(labels):
        raise DataError(f"a mode is named {name!r}, as a variable of the Dataset would be; use to_dense")
    variables = {"mean": (tuple(labels), cells.mean), "std": (tuple(labels), cells.std)}
    return xarray.Dataset(variables, labels, {"value": str(fitted.value)})


def to_arviz(
    fitted: Fitted,
    sites: Callable[[int], dict[str, torch.Tensor]],
    predict: Callable[[Observations], Any],
    given: Rows | None,
    count: int,
    seed: int,
    attrs: dict[str, Any],
    label_axis: int = 0,
) -> Any:
    """`sites` gives so many draws of each latent, (chains, draws, ...), with labels along `label_axis`."""
    import arviz
    import xarray

    valued = given is not None and has_values(fitted, given)
    rows = None if given is None else fitted.read(given, with_values=valued)
    latents = sum(belief.mean.numel() for belief in fitted.beliefs.values())
    require_draws(count := require_count("draws", count), latents + 3 * len(rows or ()))
    with Isolated(seed, fitted.device):
        draws = sites(count)
    prefixes = ["", *map(part_prefix, fitted.model._parts)]
    modes = {
        p + site(mode): mode for p in prefixes for mode in fitted.labels for site in (factor_site, bias_site)
    }
    variables, labels = {}, {}
    for name, table in draws.items():
        axes = [f"{_plain(name)}_{k}" for k in range(table.dim() - 2)]
        if name in modes and not fitted.beliefs[name].over_time:
            axes[label_axis] = axis = f"{_plain(modes[name])}_label"
            labels[axis] = fitted.labels[modes[name]].to_numpy()
        variables[_plain(name)] = (["chain", "draw", *axes], table.double().cpu().numpy())
    shape, each = next(iter(draws.values())).shape[:2], ["chain", "draw", "row"]
    steps, tree = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}, {}
    if rows is not None and len(rows):
        predictions, value = predict(rows), unused(_plain(fitted.value), each)
        drawn = predictions.under_draws(shape.numel(), valued, seed)
        mean, new, *logs = (table.reshape(*shape, -1) for table in drawn)
        variables["mean"], steps["row"] = (each, mean), np.arange(len(rows))
        values = [new, predictions.values().cpu().numpy()] if valued else [new]
        if _has_whole_values(predictions.support):
            values = [table.clip(max=2**62).astype(np.int64) for table in values]  # a wild draw must not wrap
        tree["posterior_predictive"] = xarray.Dataset({value: (each, values[0])}, steps)
        if valued:
            tree["observed_data"] = xarray.Dataset({value: ("row", values[1])}, {"row": steps["row"]})
            tree["log_likelihood"] = xarray.Dataset({value: (each, logs[0])}, steps)
    tree["posterior"] = xarray.Dataset(variables, steps | labels, attrs)
    whole = xarray.DataTree.from_dict(tree)
    return whole if int(arviz.__version__.split(".")[0]) else arviz.from_datatree(whole)


def _has_whole_values(support: Any) -> bool:
    """ArviZ knows discrete values by their integer type, which levels such as half stars cannot take."""
    return support.is_discrete and not (hasattr(support, "levels") and (support.levels % 1).any())


def _plain(name: Any) -> str:
    """ArviZ would take a slash for a group."""
    return str(name).replace("/", ".")


def units_of(fitted: Fitted) -> dict[str, Any]:
    units = fitted.units
    if units.table is not None:
        return {"units": f"The sites are of values that are standardised for each {units.by}. mean is not."}
    note = "The sites are of standardised values, (value - offset) / scale. mean is in the values' own units."
    return {"units": note, "offset": float(units.offset), "scale": float(units.scale)}
