"""Tables that are drawn from a model's prior."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.frames.columns import as_frame, listed, unused
from pyrotensor.data.units import Units
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, require_count

if TYPE_CHECKING:
    from pyrotensor.models.base import Decomposition

Latents = dict[str, Tensor]
MOST_CELLS = 10**8


def cells_of(rows: Any, modes: Sequence[Hashable] | None = None, **columns: Any) -> Observations:
    """An entry of the value 1 for each row of a frame, or for each cell of a shape."""
    if isinstance(rows, Observations):
        if modes is not None or columns:
            raise DataError("Observations know their columns, so simulate takes no names beside them")
        return rows
    if isinstance(rows, tuple | list):
        shape = [require_count("a size in the shape", size) for size in rows]
        if columns:
            raise DataError(
                f"{next(iter(columns))}= names a column, and so needs a frame in place of a shape"
            )
        if (count := np.prod(shape, dtype=float)) > MOST_CELLS:
            raise DataError(
                f"the shape has {count:,.0f} cells, and the limit is {MOST_CELLS:,}; give a frame"
            )
        return replace(Observations.from_dense(np.ones(shape), modes), _has_values=False)
    if not isinstance(frame := as_frame(rows), pd.DataFrame):
        raise DataError(f"rows must be a frame, Observations or a shape, not {type(rows).__name__}")
    if modes is None:
        named = [name for key, names in columns.items() if key != "features" for name in listed(names)]
        modes = [name for name in frame if name not in named and not _has_fractions(frame[name])]
    data = Observations.from_frame(frame, modes, **columns)
    return data if data._has_values else replace(data, _value_name=unused("value", list(frame)))


def _has_fractions(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())


def standard_entries(model: "Decomposition", data: Observations) -> Entries:
    """In units that are the priors' own. Only levels, and the kinds of variables, come from the values."""
    likelihood, data = model.likelihood, replace(data, _zeros=None)
    if likelihood.takes_words:
        if data.values.min() == data.values.max():
            raise DataError(
                f"{likelihood!r} reads each variable's kind from its values; give it Observations"
            )
        return Entries.of(data := model._prepared(data), model._units(data))
    if likelihood.has_units:
        data = replace(data, values=torch.full_like(data.values, likelihood.any_value), _levels=None)
    elif data._has_values or data._levels:
        data = model._prepared(data)
    return Entries.of(data, _standard(model._units(data)))


def _standard(units: Units) -> Units:
    table = None if units.table is None else units.table.new_tensor([0, 1, 0]).expand_as(units.table)
    return replace(units, offset=0.0, scale=1.0, table=table)


def drawn(model: Callable[[Any], None], data: Any, seed: int) -> Latents:
    """Every site of one run from the prior, those of the values included."""
    with Isolated(seed, data.values.device), torch.no_grad():
        trace = pyro.poutine.trace(pyro.poutine.mask(model, False)).get_trace(data)
    trace = pyro.poutine.util.prune_subsample_sites(trace)
    return {name: trace.nodes[name]["value"] for name in trace.stochastic_nodes}


def with_values(data: Entries, values: Tensor) -> Observations:
    if not values.isfinite().all():
        raise DataError("the prior gave values that are no finite numbers: narrow it, or try another seed")
    levels = data.units.levels or data._levels
    return replace(data.observations, values=values.double(), _has_values=True, _levels=levels)
