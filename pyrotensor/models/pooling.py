"""From rows to entries, where the noise is learned: copies go, and a cell's rows become their mean."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.data.repeats import Repeats
from pyrotensor.data.replicates import Shared, shared_cells, without_copies
from pyrotensor.engine.tracing.record import sites_of
from pyrotensor.likelihoods import Likelihood
from pyrotensor.likelihoods.repeats import with_scale
from pyrotensor.models.base import Decomposition
from pyrotensor.ops import shards

NEGLIGIBLE = 0.01  # the share of repeated rows that is not worth a second variance, which slows each sweep


def pooled(model: Decomposition, rows: Entries, fn: Any, keeps_units: bool) -> Entries:
    """A fit's entries, in units that have its `Repeats`. `fn` is the rows' traced distribution."""
    likelihood, noise = model.likelihood, with_scale(fn)
    if rows._zeros or not (likelihood.learns_scale if noise is None else sites_of(noise.scale)):
        return rows
    is_power = noise is None or not likelihood.takes_means
    data, shared = without_copies(rows, shared_cells(rows, rows.clock is not None))
    single, are_equal = _single(data)
    data = replace(data, weights=None) if are_equal else data
    has_cells = not is_power and (
        len(data.modes) > 1 or data.clock is not None or data._covariates is not None
    )
    count = shards.count(len(data))
    data, scatter = _averaged(likelihood, data, shared, single) if has_cells else (data, None)
    has_effects = has_cells and (not are_equal or shards.count(len(data)) < (1 - NEGLIGIBLE) * count)
    data = replace(data, weights=None) if are_equal and not has_effects else data
    typical = single
    if has_effects or not are_equal:
        weights = data.weights if data.weights is not None else torch.full_like(data.values, single)
        data = replace(data, weights=weights)  # a shard with no repeats must take the same steps
        typical = shards.moments(weights)[0] if is_power else math.exp(shards.moments(weights.log())[0])
    merged = shards.count(len(rows) - len(data))
    has_changed = merged or (are_equal and rows.weights is not None)
    units = model._units(data.observations) if has_changed and not keeps_units else rows.units
    data, repeats = replace(data, units=units), Repeats(typical, single, is_power=is_power, merged=merged)
    if has_effects:
        freedom, squares = (tuple(each.tolist()) for each in _summed(data, scatter, typical))
        repeats = replace(repeats, freedom=freedom, squares=squares)
    return replace(data, units=replace(units, repeats=repeats), source=rows)


def pooled_later(model: Decomposition, rows: Entries) -> Entries:
    """Those of further `rows`, under the `Repeats` of their units."""
    if (repeats := rows.units.repeats) is None:
        return rows
    data, shared = without_copies(rows, shared_cells(rows, rows.clock is not None))
    if repeats.has_effects:
        data, _ = _averaged(model.likelihood, data, shared, repeats.single)
    repeats = replace(repeats, merged=repeats.merged + len(rows) - len(data))
    return replace(data, units=replace(data.units, repeats=repeats))


def _single(data: Entries) -> tuple[float, bool]:
    """The weight of a row that has none, and whether all are equal.

    It is 1, unless 1 is above the weights, or further below them than they are from each other.
    """
    if data.weights is None:
        return 1.0, True
    ends = shards.each([float(end) for end in data.weights.aminmax()])
    least, most = min(low for low, _ in ends), max(high for _, high in ends)
    if least == most:
        return least, True
    return 1.0 if least**2 / most <= 1 <= most else math.exp(shards.moments(data.weights.log())[0]), False


def _averaged(
    likelihood: Likelihood, data: Entries, shared: Shared | None, single: float
) -> tuple[Entries, tuple[Entries, Tensor, Tensor] | None]:
    """One entry for each cell. Also those that had several rows, their freedom and their sums of squares."""
    if shared is None:
        return data, None
    weights = torch.full_like(data.values, single) if data.weights is None else data.weights
    some = replace(data._take(shared.positions), weights=weights[shared.positions])
    if (found := likelihood.cell_means(some, shared.cells)) is None:
        return data, None
    first, totals = shared.first(), shared.cells.bincount(some.weights)
    data = replace(
        data, values=data.values.index_put((first,), found[0]), weights=weights.index_put((first,), totals)
    )
    kept = torch.ones_like(weights, dtype=torch.bool).index_fill_(0, shared.positions, False)
    scatter = data._take(first), shared.cells.bincount().to(totals) - 1, found[1]
    return data._take(kept.index_fill_(0, first, True).nonzero()[:, 0]), scatter


def _summed(
    data: Entries, scatter: tuple[Entries, Tensor, Tensor] | None, typical: float
) -> tuple[Tensor, ...]:
    """The freedom and the standardised squares: of all cells, or of each label of the units' `by`."""
    by = data.units.by
    sums = data.values.new_zeros(2, 1 if by is None else data.size[by])
    if scatter is not None:
        cells, freedom, squares = scatter
        owners = torch.zeros_like(freedom, dtype=torch.long) if by is None else cells.index[by]
        sums.index_add_(1, owners, torch.stack([freedom, squares / typical / data.units.of(cells)[1] ** 2]))
    return tuple(shards.total(sums)[0])
