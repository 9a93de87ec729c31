"""Each series at its next times, and the summands of its process."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.timing import knots_of, stopped_by
from pyrotensor.errors import DataError, require_count, require_positive
from pyrotensor.posterior.fitted import MOST_SERIES, Fitted
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.rows import as_asked, seen_labels
from pyrotensor.posterior.store.past import present_clock
from pyrotensor.priors.kernel import SERIES, length_of

MOST_ROWS, AT_ONCE = 10**7, 2**16  # of a forecast, and that are predicted together


def future(fitted: Fitted, horizon: int, freq: Any) -> pd.DataFrame:
    """A row for each known series at each of the `horizon` times after the latest."""
    if (clock := fitted.clock) is None:
        raise DataError(
            f"{fitted.model!r} does not vary with time; give it a series=, such as pt.priors.Matern()"
        )
    horizon, series = require_count("horizon", horizon), _series(fitted)
    if len(series) * horizon > MOST_ROWS:
        raise DataError(f"that is {len(series) * horizon:,} rows, and a forecast stops at {MOST_ROWS:,}")
    columns = {
        mode: labels.array.take(own.repeat(horizon))
        for (mode, labels), own in zip(fitted.labels.items(), series.T, strict=True)
    }
    times = next_times(present_clock(fitted), fitted.seen[1], horizon, freq)
    return pd.DataFrame(columns | {clock.name: times.array.take(np.tile(np.arange(horizon), len(series)))})


def standing_still(fitted: Fitted) -> object | None:
    """The part of the model, if any, that takes every later time for the last."""
    if fitted.clock is None:
        return None
    query = Query.of_one_cell(fitted)
    return stopped_by(query.rows) if query.predictors else None


def _series(fitted: Fitted) -> np.ndarray:
    """The combinations of labels that have had an entry or, if the fit has not kept those, all."""
    if (process := fitted.beliefs.get(SERIES)) is not None:
        return getattr(process, "labels").unique(dim=0).cpu().numpy()  # noqa: B009
    if fitted.series is not None:
        return fitted.series.numpy()
    seen = [seen_labels(fitted, mode) for mode in fitted.labels]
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
    try:
        step = (
            freq
            if isinstance(freq, int | float | np.number) and not isinstance(freq, np.timedelta64)
            else pd.Timedelta(freq)
        )
    except (ValueError, TypeError):
        raise DataError(
            f"freq {freq!r} is no number, duration or frequency of pandas', such as '1h' or 'MS'"
        ) from None
    return clock.show(clock.after(latest, horizon, require_positive("freq", length_of("freq", step, clock))))


def components(fitted: Fitted, rows: Observations) -> pd.DataFrame:
    """The means of the summands of `series`, in the user's units."""
    if (kernel := fitted.model.series) is None:
        raise DataError(f"{fitted.model!r} has no series=, whose summands these would be")
    names = pd.Series([repr(part) for part in kernel._summands])
    names += names.groupby(names).cumcount().map(lambda k: f" ({k + 1})" * bool(k))
    if not len(rows):
        return pd.DataFrame(np.empty((0, len(names))), rows._rows, names)
    asked = as_asked(fitted, rows, warn=True)
    knots, own = knots_of(asked, asked.modes, kernel)
    chain, positions = fitted.shown[SERIES].distribution().reaching(knots)
    scale = torch.as_tensor(fitted.units.of(asked)[1], dtype=torch.float64).cpu().reshape(-1, 1)
    return pd.DataFrame((scale * chain.summands()[positions][own].cpu()).numpy(), rows._rows, names)
