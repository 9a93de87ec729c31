"""A log, such as of sales, which lists a series only at the times when its value is not 0."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames.levels import are_words
from pyrotensor.data.kinds.words import words_of
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.steps import count_steps, step_of, stepping
from pyrotensor.data.zeros import absent_count, cell_shares
from pyrotensor.errors import DataError

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

MOST = 10**7  # entries, with the zeros
RECURRING = 4  # entries of a typical entry's series


def is_log(data: Observations) -> bool:
    """Whether what a table lacks is times of its series, and not combinations of labels, as clicks do."""
    if data.times is None:
        return False
    if not absent_count(data):
        return True
    shares = cell_shares(data)
    if not data._has_values or float((1 / shares).mean()) < RECURRING:
        return False
    clock = _stepping(data)
    return float(shares.sum()) * (count_steps(clock, clock.start, clock.end) + 1) <= MOST


def in_full(data: Observations) -> Observations:
    """Each series that has an entry, at every step from the table's first time to its last."""
    clock = _stepping(data)
    return summed(data, data._cells().unique(dim=0), clock, clock.start, with_start=True)


def summed(data: Observations, series: Tensor, clock: Clock, start: float, with_start: bool) -> Observations:
    """The total of each of the `series`, (series, modes), in each step from `start` to the last entry."""
    has_words = are_words(data._levels) or (data._kinds and any(map(words_of, data._kinds.of.values())))
    if data.exposures is not None or data._covariates is not None or has_words:
        raise DataError(
            "the absent times of a log are zeros only if its values are amounts, with no exposure and no "
            "covariates; otherwise write those rows out"
        )
    times = data._required_times("a log").cpu().numpy()
    count = count_steps(clock, start, times.max())
    if len(series) * (count + with_start) > MOST:
        raise DataError(
            f"{len(series):,} series at {count + with_start:,} steps of {clock.show_length(clock.mean_step)} "
            f"are over the limit of {MOST:,} entries for a log; round the times to a longer step, or take "
            "fewer series"
        )
    grid = np.r_[[start] * with_start, clock.after(start, count)]
    steps = step_of(clock, grid, times)
    grid = grid[: steps.max() + 1]
    series, owners = torch.cat([series.to(data.values.device), data._cells()]).unique(
        dim=0, return_inverse=True
    )
    places = owners[-len(data) :] * len(grid) + torch.from_numpy(steps).to(owners)
    totals = data.values.new_zeros(len(series) * len(grid))
    every = np.tile(grid, len(series))
    return replace(
        data,
        index=dict(zip(data.modes, series.repeat_interleave(len(grid), 0).T.contiguous(), strict=True)),
        values=totals.index_add_(0, places, data.values * data._weights_or_ones()),
        times=totals.new_tensor(every),
        weights=None,
        _weight_name=None,
        _time_column=clock.show(every),
        _rows=pd.RangeIndex(len(every)),
        _levels=None,
        _kinds=None,
        _zeros=None,
        _has_values=True,
        _log_of=data._log_of or ("values" if data._has_values else "events"),
    )


def _stepping(data: Observations) -> Clock:
    return stepping(data._clock, data._required_times("a log").unique().cpu().numpy())
