"""The units of a table of several variables: the kind of each, or the units of its own likelihood."""

from collections.abc import Mapping
from dataclasses import replace

import pyro
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.columns import columns_of
from pyrotensor.data.kinds.reading import read_kinds
from pyrotensor.data.kinds.scales import likeliest, table_of
from pyrotensor.data.kinds.words import with_new_words, words_of
from pyrotensor.data.units import Units
from pyrotensor.engine.tracing.isolation import exclusive
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.observing import checked_values, distribution_of
from pyrotensor.likelihoods.warped import kinds_of


def with_variables(units: Units, data: Observations, parts: Mapping[int, Likelihood]) -> Units:
    """With the labels that have their first values in `data`, and with any kind widened that those belie."""
    by, own = units.by, dict(units.parts)
    kinds, table, columns = kinds_of(units, data), units._rows(data).cpu().clone(), columns_of(data, by)
    if data._kinds:
        kinds = with_new_words(kinds, data.labels[by], data._kinds.of)
    for k, column in columns.items():
        if (kind := kinds[k]) and not kind.is_given and not kind.allows(column.values).all():
            kinds[k] = wider = kind.widened(column.values)
            table[k, :2] = torch.stack(wider.matched(kind, *table[k, :2]))
    new = [k for k in range(len(kinds)) if not kinds[k] and k not in own]
    if not any(k in columns or k in parts for k in new):
        return replace(units, kinds=tuple(kinds), table=table.to(data.values))
    read = list(read_kinds(data, by))
    for k in new:
        values = columns[k].values if k in columns else table.new_empty(0)
        if k in parts and (scales := parts[k].kinds(values, words_of(read[k]))):
            is_choice = len(scales) > 1 and k in columns and scales[0].allows(values).all()
            read[k] = likeliest([scales], [columns[k]])[0] if is_choice else scales[0]
        elif k in parts:
            if units.kinds:
                raise DataError(
                    f"{parts[k]!r} has parameters to learn, so its label must be in the first fit"
                )
            own[k], read[k] = _units_of(parts[k], data._take((data.index[by] == k).nonzero()[:, 0])), None
        kinds[k] = read[k] = (kind := read[k]) and kind.counted(values)
    table[new] = table_of(read, columns)[new]
    return replace(units, kinds=tuple(kinds), table=table.to(data.values), parts=own)


def own_entries(part: Likelihood, entries: Entries, units: Units) -> Entries:
    """One variable's, as its own likelihood takes them."""
    return entries.changed(units=units, exposures=entries.exposures if part.takes_exposure else None)


def own_values(part: Likelihood, entries: Entries) -> Tensor:
    """As it reads them. It refuses any outside its support."""
    zeros = [torch.zeros_like(entries.values)] * (1 + len(part.further_predictors))
    gpus = [entries.values.device] * entries.values.is_cuda
    # A parameter store of its own would make the outer one forget the parameters of Pyro's present step.
    with exclusive(), torch.random.fork_rng(gpus), pyro.poutine.block():
        return checked_values(part, entries, distribution_of(part, zeros, entries).support)[0]


def _units_of(part: Likelihood, data: Observations) -> Units:
    if not len(data):
        return Units()
    data = replace(data, _levels=None, _kinds=None)
    units = part.units_of(part.on_predictor_scale(part.prepare(data)), centre=True)
    if units.by is not None or units.kinds:
        raise DataError(f"{part!r} cannot be a part of Mixed, which gives each label its own units already")
    return units
