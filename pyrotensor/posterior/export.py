"""A fit in TensorLy's and ArviZ's own types. Neither library is needed until then."""

from typing import Any

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.errors import DataError
from pyrotensor.infer.mcmc.aligned import aligned
from pyrotensor.latents.dirichlet import DirichletBelief
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.rows import grid
from pyrotensor.posterior.summaries import Parts
from pyrotensor.priors.base import bias_site, factor_site, part_prefix
from pyrotensor.tracing.isolation import Isolated


def to_tensorly(posterior: Any, biases: bool) -> Any:
    import tensorly

    fitted, model = posterior._fitted, posterior.model
    if model._form is None:
        raise DataError(f"TensorLy has a type for CP and for Tucker, and none for {model!r}")
    modes = list(Parts(fitted).labels)
    factors, core = [posterior.factor(mode).mean.to_numpy() for mode in modes], posterior.core().mean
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


def to_arviz(posterior: Any, rows: Observations | None, valued: bool, count: int, seed: int) -> Any:
    import arviz
    import xarray

    fitted = posterior._fitted
    with Isolated(seed, fitted.device):
        draws = _site_draws(fitted, count)
    labels = {str(mode): known for mode, known in fitted.labels.items()}
    prefixes = ["", *map(part_prefix, fitted.model._parts)]
    modes = {
        p + site(mode): str(mode)
        for p in prefixes
        for mode in fitted.labels
        for site in (factor_site, bias_site)
    }
    variables = {}
    for name, table in draws.items():
        shown = name.replace("/", ".")  # ArviZ would take a slash for a group
        axes = [f"{shown}_{k}" for k in range(table.dim() - 2)]
        at = -1 if fitted.model._kind == "classes" else 0
        if name in modes and not fitted.beliefs[name].over_time:
            axes[at] = f"{modes[name]}_label"
        variables[shown] = (["chain", "draw", *axes], table.double().cpu().numpy())
    groups, each = {"posterior": variables}, ["chain", "draw", "row"]
    if rows is not None and fitted.sampled:
        variables["mean"] = (each, posterior._by_chain(rows))
        if valued and hasattr(predictions := posterior._predictions(rows, warn=False), "log_likelihoods"):
            name = str(fitted.value)
            groups["log_likelihood"] = {
                name: (each, predictions.log_likelihoods().reshape(variables["mean"][1].shape))
            }
    elif rows is not None:
        variables["mean"] = (each, posterior.sample(rows, count, "mean", seed)[None])
    chains, length = next(iter(draws.values())).shape[:2]
    steps = {"chain": np.arange(chains), "draw": np.arange(length)}
    tree = {name: xarray.Dataset(group, steps) for name, group in groups.items()}
    named = {
        f"{mode}_label": known.to_numpy()
        for mode, known in labels.items()
        if f"{mode}_label" in tree["posterior"].dims
    }
    whole = xarray.DataTree.from_dict(tree | {"posterior": tree["posterior"].assign_coords(named)})
    return whole if int(arviz.__version__.split(".")[0]) else arviz.from_datatree(whole)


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
