"""A forecast, and what it is made of."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.models.rows import Rows
from pyrotensor.plot.canvas import plain, require_kind, subplots
from pyrotensor.plot.dynamics import POINTS, axis_of, known_span, name_time, require_series, rows_of
from pyrotensor.posterior import Posterior
from pyrotensor.predict.forecast import next_times, present_clock

LEVELS = (0.95, 0.8, 0.5)
SHOWN = 2  # horizons of the past


def forecast(
    posterior: Posterior,
    labels: Mapping[Hashable, Any],
    horizon: int,
    data: Rows | None = None,
    freq: Any = None,
) -> Any:
    """A fan of the 50%, 80% and 95% intervals for one combination of `labels`, beside its `data`."""
    require_kind(posterior)
    clock, latest = require_series(posterior, labels), posterior._fitted.seen[1]
    posterior = posterior._forecaster()
    times = next_times(present_clock(posterior._fitted), latest, horizon, freq)
    figure, (axes,) = subplots(width=9)
    for level in LEVELS:
        table = posterior.predict(_rows(labels, times), level)
        axes.fill_between(axis_of(times), table["lower"], table["upper"], color="C0", alpha=0.2, linewidth=0)
    axes.plot(axis_of(times), table["mean"], label="forecast, with 50%, 80% and 95% intervals")
    seen, values = rows_of(posterior, labels, data)
    shown, last = clock.show(seen), clock.show([latest])[0]
    if (near := (shown >= last - SHOWN * (times[-1] - last)) & (shown <= times[-1])).any():
        axes.scatter(axis_of(shown[near]), values[near], s=8, color="black", label="data")
    axes.axvline(axis_of(clock.show([latest]))[0], color="grey", linestyle=":")
    axes.set(title=_title(labels), ylabel=plain(posterior._fitted.value))
    name_time(axes, times)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def components(posterior: Posterior, labels: Mapping[Hashable, Any], times: Any = None) -> Any:
    """Each summand of `series` for one combination of `labels`, over the fitted span or at `times`."""
    from matplotlib import pyplot  # here, because it would slow down every command

    require_kind(posterior)
    clock, (first, latest) = require_series(posterior, labels), known_span(posterior, times)
    count = int(np.clip((latest - first) / (clock.gap or np.inf) + 1, POINTS, 20 * POINTS))
    times = (
        clock.show(np.linspace(first, latest, count)) if times is None else pd.Index(times, name=clock.name)
    )
    table = posterior.components(_rows(labels, times.sort_values()))
    size = (9, 0.8 + 1.5 * table.shape[1])
    figure, panels = pyplot.subplots(
        table.shape[1], figsize=size, layout="constrained", sharex=True, squeeze=False
    )
    for axes, (name, column) in zip(panels[:, 0], table.items(), strict=True):
        axes.plot(axis_of(times.sort_values()), column)
        axes.set_title(plain(name), loc="left", fontsize="medium")
    name_time(panels[-1, 0], times)
    figure.suptitle(f"{plain(posterior._fitted.value)}, for {_title(labels)}")
    return figure


def _rows(labels: Mapping[Hashable, Any], times: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({mode: [label] * len(times) for mode, label in labels.items()} | {times.name: times})


def _title(labels: Mapping[Hashable, Any]) -> str:
    return plain(", ".join(f"{mode} {label}" for mode, label in labels.items()))
