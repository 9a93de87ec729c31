"""The times of some observations, as models over time read them. Each result is computed once."""

from collections.abc import Hashable
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.entries import Entries, as_entries
from pyrotensor.data.frames.columns import read_times
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError
from pyrotensor.ops.statespace.knots import Knots


def clock_of(data: Observations) -> Clock:
    """That of the fit, if `data` are further rows for one, and otherwise their own."""
    return as_entries(data).time_scale


def elapsed(data: Observations, reader: object) -> Tensor:
    """Each entry's time, from 0 at the fit's first to 1 at its last."""
    times, clock = data._required_times(reader), clock_of(data)
    return (times - clock.start) / clock.span


def progress(data: Observations, reader: object) -> Tensor:
    """`elapsed`, where a time outside the fit's gets the nearer end."""
    data._required_times(reader)
    return as_entries(data).progress


def steps_of(data: Observations, reader: object) -> Tensor:
    data._required_times(reader)
    return as_entries(data).steps


def knots_of(data: Observations, modes: tuple[Hashable, ...], reader: object) -> tuple[Knots, Tensor]:
    """The distinct times of each combination of labels of `modes`, and each entry's knot."""
    data._required_times(reader)
    whole, positions = as_entries(data).whole or (data, None)
    knots, rows = _knots(whole, modes)
    return knots, rows if positions is None else rows[positions]


def coordinates_of(data: Observations, mode: Hashable) -> tuple[Knots, Tensor, Clock]:
    """The labels that a mode's entries have, as one trajectory; each entry's knot; and their range."""
    whole, positions = as_entries(data).whole or (data, None)
    knots, rows, clock = _coordinates(whole, mode)
    return knots, rows if positions is None else rows[positions], clock


def binned(data: Entries, bins: int) -> Entries:
    """`data` with one more mode, named as the time column is: equal bins, labelled by their start."""
    return _binned(data, bins) if data.whole is None else _binned(data.whole[0], bins).batch(data.whole[1])


def bin_labels(clock: Clock, bins: int) -> pd.Index:
    return clock.show([clock.start + clock.span * k / bins for k in range(bins)])


@memoised
def _knots(data: Observations, modes: tuple[Hashable, ...]) -> tuple[Knots, Tensor]:
    nothing = torch.zeros(len(data), 0, dtype=torch.long, device=data.values.device)
    labels = torch.cat([nothing, *(data.index[mode][:, None] for mode in modes)], 1)
    return Knots(labels, data._required_times("a kernel")).distinct()


@memoised
def _coordinates(data: Observations, mode: Hashable) -> tuple[Knots, Tensor, Clock]:
    used, local = data.index[mode].unique(return_inverse=True)
    labels = pd.Series(data.labels[mode][used.cpu().numpy()], name=mode)
    try:
        places, shown = read_times(labels)
    except DataError:
        raise DataError(
            f"Smooth() needs labels that are numbers or dates, and mode {mode!r} has others: "
            "name the modes that it is for, as in factors={mode: Smooth()}"
        ) from None
    knots, position = Knots(used.new_zeros(len(used), 0), data.values.new_tensor(places)).distinct()
    return knots, position[local], Clock.of(shown.rename(mode), places)


@memoised
def _binned(data: Entries, bins: int) -> Entries:
    index, clock = (progress(data, "time_bins") * bins + 1e-9).long().clamp(max=bins - 1), clock_of(data)
    data = data._with_mode(clock.name, index, bin_labels(clock, bins))
    return replace(data, modes=(*data.modes, clock.name))
