"""Each series at its next times, and the summands of its process."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.entries import attributes_read
from pyrotensor.data.memo import memoised
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.timing import knots_of
from pyrotensor.engine.latents.chain import ChainBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, require_count, require_positive
from pyrotensor.models.bound import MOST_SERIES
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.priors.kernel import SERIES, length_of

MOST_ROWS, AT_ONCE = 10**7, 2**16  # of a forecast, and that are predicted together


def future(fitted: Fitted, horizon: int, freq: Any) -> pd.DataFrame:
    """A row for each known series at each of the `horizon` times after the latest."""
    if (clock := fitted.clock) is None:
        raise DataError(
            f"{fitted.model!r} does not vary with time; give it a series=, such as pt.priors.Matern()"
        )
    horizon, series = require_count("horizon", horizon), known_series(fitted)
    if len(series) * horizon > MOST_ROWS:
        raise DataError(f"that is {len(series) * horizon:,} rows, and a forecast stops at {MOST_ROWS:,}")
    columns = {
        mode: labels.array.take(positions.repeat(horizon))
        for (mode, labels), positions in zip(fitted.labels.items(), series.T, strict=True)
    }
    times = next_times(present_clock(fitted), fitted.seen[1], horizon, freq)
    return pd.DataFrame(columns | {clock.name: times.array.take(np.tile(np.arange(horizon), len(series)))})


def stands_still(fitted: Fitted) -> bool:
    """Whether a part of the model takes every later time for the last, as splines and bins do."""
    return fitted.clock is not None and "progress" in _reads(fitted)


@memoised
def _reads(fitted: Fitted) -> set[str]:
    """What its model looks at, of some entries."""
    with Isolated(0, fitted.device), ModelReader():
        return attributes_read(fitted.model._predictors, fitted.asked(fitted.one_cell()))


def chains_in_time(fitted: Fitted) -> dict[str, ChainBelief]:
    """By site. A chain over a mode's labels is none of them."""
    if fitted.clock is None:
        return {}
    chains = {name: belief for name, belief in fitted.beliefs.items() if isinstance(belief, ChainBelief)}
    sites = Query.of_one_cell(fitted).sites if chains else {}
    return {name: chain for name, chain in chains.items() if not sites[name].base.of_labels}


def present_clock(fitted: Fitted) -> Clock:
    """With the step that all its times show, those of its updates too, where a chain has kept them."""
    clock, chains = cast(Clock, fitted.clock), chains_in_time(fitted).values()
    whole = [chain.times for chain in chains if chain.origin_times is None]
    if not whole or "steps" in _reads(fitted):
        return clock  # a table with a row for each step must keep its steps
    times = whole[0].unique().cpu().numpy()
    read = Clock.of(clock.show(times[:1]), times)
    return replace(clock, gap=read.gap, calendar=read.calendar)


def known_series(fitted: Fitted) -> np.ndarray:
    """The combinations of labels that have had an entry or, if the fit has not kept those, all."""
    if isinstance(process := fitted.beliefs.get(SERIES), ChainBelief):
        return process.labels.unique(dim=0).cpu().numpy()
    if fitted.series is not None:
        return fitted.series.numpy()
    seen = [fitted.seen_labels(mode) for mode in fitted.labels]
    if math.prod(map(len, seen)) > MOST_SERIES:
        raise DataError(f"the fit has over {MOST_SERIES:,} series, and keeps no list of so many; use predict")
    return np.stack(np.meshgrid(*seen, indexing="ij"), -1).reshape(-1, len(seen))


def next_times(clock: Clock, latest: float, horizon: int, freq: Any) -> pd.Index:
    require_count("horizon", horizon, MOST_ROWS)
    if freq is None:
        if not clock.gap:
            raise DataError("the fit's times show no usual gap, so give one in freq=")
        return clock.show(clock.after(latest, horizon))
    if clock.kind.startswith("datetimes") and isinstance(freq, str | pd.DateOffset | pd.offsets.BaseOffset):
        last = clock.show([latest])[0]
        try:
            dates = pd.date_range(last, periods=horizon + 1, freq=freq, name=clock.name)
        except ValueError:
            dates = None
        if dates is not None and dates[-1] > last:
            return dates[dates > last][:horizon]
    is_number = isinstance(freq, int | float | np.number) and not isinstance(freq, np.timedelta64)
    try:
        step = freq if is_number else pd.Timedelta(freq)
    except (ValueError, TypeError):
        raise DataError(
            f"freq {freq!r} is no number, duration or frequency of pandas', such as '1h' or 'MS'"
        ) from None
    return clock.show(clock.after(latest, horizon, require_positive("freq", length_of("freq", step, clock))))


def components(fitted: Fitted, rows: Observations) -> pd.DataFrame:
    """The means of the summands of `series`, in the user's units."""
    if (kernel := fitted.model.series) is None:
        raise DataError(f"{fitted.model!r} has no series=, whose summands these would be")
    names = pd.Series([repr(part) for part in kernel.summands])
    names += names.groupby(names).cumcount().map(lambda k: f" ({k + 1})" * bool(k))
    if not len(rows):
        return pd.DataFrame(np.empty((0, len(names))), rows._rows, names)
    asked = fitted.asked(rows)
    knots, row_knots = knots_of(asked, asked.modes, kernel)
    chain, positions = fitted.shown[SERIES].distribution().reaching(knots)
    scale = torch.as_tensor(fitted.units.of(asked)[1], dtype=torch.float64).cpu().reshape(-1, 1)
    return pd.DataFrame((scale * chain.summands()[positions][row_knots].cpu()).numpy(), rows._rows, names)
