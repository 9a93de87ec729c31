"""How a fit changes with time: its core, a series, a forecast, and what that is made of."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.time.calendar import usual_gap
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models.rows import Rows, read_times
from pyrotensor.plot.canvas import LEVEL, REACH, heat_map, new_figure, plain, require_kind, subplots
from pyrotensor.posterior import Posterior
from pyrotensor.predict.coming import with_covariates
from pyrotensor.predict.forecast import next_times, present_clock

Labels = Mapping[Hashable, Any]  # one for each mode, which together name a series

POINTS = 300  # on a curve
FORECAST = 0.2  # of the fitted span
FAN = (0.95, 0.8, 0.5)  # the levels of a forecast's intervals
SHOWN = 2  # horizons of the past
LONG_GAP = 3.5  # usual gaps, which is more than a weekend
MOST_PANELS = 12


def core_over_time(posterior: Posterior, times: Any = None, elements: int = 6) -> Any:
    """The largest `elements` of the core with their 90% bands, at `times`, or over the fitted span."""
    times = _times(posterior, times, POINTS).sort_values()
    core = posterior.core(times)
    mean, std = (part.reshape(len(times), -1) for part in (core.mean, core.std))
    figure, (axes,) = subplots(width=8)
    for k in np.argsort(-np.square(mean).mean(0), kind="stable")[: require_count("elements", elements)]:
        position = ",".join(map(str, np.unravel_index(k, core.mean.shape[1:])))
        (line,) = axes.plot(_axis_of(times), mean[:, k], label=position)
        band = mean[:, k] - REACH * std[:, k], mean[:, k] + REACH * std[:, k]
        axes.fill_between(_axis_of(times), *band, color=line.get_color(), alpha=0.2, lw=0)
    figure.legend(title="element", loc="outside right upper")
    axes.set(title=f"The core, with {LEVEL:.0%} bands")
    _name_time(axes, times)
    return figure


def core_structure(posterior: Posterior, times: Any = None) -> Any:
    """The core at each of a few `times`, by default four over the fitted span, on one scale of colours."""
    times = _times(posterior, times, 4)
    if len(times) > MOST_PANELS:
        raise DataError(f"core_structure shows at most {MOST_PANELS} times, not {len(times):,}")
    cores = posterior.core(times).mean
    figure, panels = subplots(len(times), width=1.5 + 3 * len(times), height=3.4, sharey=True)
    for axes, core, time in zip(panels, cores, times, strict=True):
        image = heat_map(axes, core, posterior, cmap="RdBu_r", vmin=-abs(cores).max(), vmax=abs(cores).max())
        shown = f"{time:g}" if isinstance(time, float) else re.sub(r"\.\d+", "", str(time))
        axes.set_title(f"{plain(times.name)} = {shown}", fontsize="medium")
        axes.label_outer()
    figure.colorbar(image, ax=panels)
    return figure


def series(posterior: Posterior, labels: Labels, data: Rows | None = None, times: Any = None) -> Any:
    """One combination of `labels`, a dict by mode: its prediction, its 90% interval, and its rows of `data`.

    Without `times`, the curve goes on past the fitted span by a fifth, or to the end of those rows.
    """
    clock = _require_series(posterior, labels)
    seen, values = _rows_of(posterior, labels, data)
    first, latest = _known_span(posterior, times)
    if times is None:
        end = seen.max(initial=latest + FORECAST * (latest - first or 1.0))
        curve = clock.show(np.linspace(first, end, POINTS))
    else:
        curve = _times(posterior, times, 0).sort_values()
    table = posterior.predict(_rows(labels, curve), LEVEL)
    figure, (axes,) = subplots(width=9)
    axes.plot(_axis_of(curve), table["mean"], label="prediction")
    band = table["lower"], table["upper"]
    axes.fill_between(_axis_of(curve), *band, alpha=0.25, lw=0, label=f"{LEVEL:.0%} interval")
    if len(seen):
        axes.scatter(_axis_of(clock.show(seen)), values, s=8, color="black", label="data")
    axes.axvline(_axis_of(clock.show([latest]))[0], color="grey", linestyle=":", label="last time fitted")
    figure.legend(loc="outside right upper")
    axes.set(title=_title(labels), ylabel=plain(posterior._fitted.value))
    _name_time(axes, curve)
    return figure


def forecast(
    posterior: Posterior,
    labels: Labels,
    horizon: int,
    data: Rows | None = None,
    freq: Any = None,
    *,
    covariates: Any = None,
) -> Any:
    """A fan of the 50%, 80% and 95% intervals for one combination of `labels`, beside its `data`.

    `freq` and `covariates` are as in `posterior.forecast`.
    """
    clock, latest = _require_series(posterior, labels), posterior._fitted.seen[1]
    posterior = posterior._forecaster()
    times = next_times(present_clock(posterior._fitted), latest, horizon, freq)
    rows = with_covariates(posterior._fitted, _rows(labels, times), covariates)
    figure, (axes,) = subplots(width=9)
    for level in FAN:
        table = posterior.predict(rows, level)
        axes.fill_between(_axis_of(times), table["lower"], table["upper"], color="C0", alpha=0.2, linewidth=0)
    axes.plot(_axis_of(times), table["mean"], label="forecast, with 50%, 80% and 95% intervals")
    seen, values = _rows_of(posterior, labels, data)
    shown, last = clock.show(seen), clock.show([latest])[0]
    if (near := (shown >= last - SHOWN * (times[-1] - last)) & (shown <= times[-1])).any():
        axes.scatter(_axis_of(shown[near]), values[near], s=8, color="black", label="data", zorder=3)
        joined, heights = _joined(seen[near], values[near])
        axes.plot(_axis_of(clock.show(joined)), heights, color="black", linewidth=0.8)
    axes.axvline(_axis_of(clock.show([latest]))[0], color="grey", linestyle=":")
    axes.set(title=_title(labels), ylabel=plain(posterior._fitted.value))
    _name_time(axes, times)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def components(posterior: Posterior, labels: Labels, times: Any = None) -> Any:
    """Each summand of `series` for one combination of `labels`, over the fitted span or at `times`."""
    clock, (first, latest) = _require_series(posterior, labels), _known_span(posterior, times)
    count = int(np.clip((latest - first) / (clock.gap or np.inf) + 1, POINTS, 20 * POINTS))
    times = clock.show(np.linspace(first, latest, count)) if times is None else times
    times = pd.Index(times, name=clock.name).sort_values()
    table = posterior.components(_rows(labels, times))
    figure = new_figure(9, 0.8 + 1.5 * table.shape[1])
    panels = figure.subplots(table.shape[1], sharex=True, squeeze=False)[:, 0]
    for axes, (name, column) in zip(panels, table.items(), strict=True):
        axes.plot(_axis_of(times), column)
        axes.set_title(plain(name), loc="left", fontsize="medium")
    _name_time(panels[-1], times)
    figure.suptitle(f"{plain(posterior._fitted.value)}, for {_title(labels)}")
    return figure


def _rows(labels: Labels, times: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({mode: [label] * len(times) for mode, label in labels.items()} | {times.name: times})


def _title(labels: Labels) -> str:
    return plain(", ".join(f"{mode} {label}" for mode, label in labels.items()))


def _require_series(posterior: Posterior, labels: Labels) -> Clock:
    clock, known = _clock(posterior), posterior._fitted.labels
    if not isinstance(labels, Mapping) or set(labels) != set(known):
        raise DataError(f"labels must be a dict with a label for each of {list(known)}, not {labels!r}")
    for mode, label in labels.items():
        if locate(known[mode], as_index([label]))[0] < 0:
            raise unknown(f"label of {mode!r}", label, known[mode][:20].tolist())
    return clock


def _known_span(posterior: Posterior, times: Any) -> tuple[float, float]:
    """The fitted times, over which a plot goes unless it is given `times`."""
    first, latest = posterior._fitted.seen
    if times is None and first == latest > _clock(posterior).start:
        raise DataError("this model was saved with past=False, so give later times in times=")
    return first, latest


def _clock(posterior: Posterior) -> Clock:
    require_kind(posterior)
    if (clock := posterior._fitted.clock) is None:
        raise DataError(f"{posterior.model!r} does not vary with time; pt.zoo.BCTT does")
    return clock


def _times(posterior: Posterior, times: Any, count: int) -> pd.Index:
    clock, fitted = _clock(posterior), posterior._fitted
    span = _known_span(posterior, times)
    shown = clock.show(np.linspace(*span, count) if times is None else read_times(fitted, times).cpu())
    if not len(shown):
        raise DataError("times is empty, so there is nothing to plot")
    return shown


def _rows_of(posterior: Posterior, labels: Labels, data: Rows | None) -> tuple[np.ndarray, np.ndarray]:
    """The times and the values of the rows that have `labels`."""
    if data is None:
        return np.empty(0), np.empty(0)
    rows = posterior._fitted.read(data, with_values=True)._to("cpu")
    matches = [
        rows.index[mode].numpy() == locate(rows.labels[mode], as_index([label]))[0]
        for mode, label in labels.items()
    ]
    matching = np.all(matches, 0)
    return np.asarray(rows.times)[matching], rows.values.numpy()[matching]


def _joined(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line through the mean at each time. A NaN breaks it at each long gap."""
    means = pd.Series(values).groupby(times).mean()
    times, gaps = means.index.to_numpy(), np.diff(means.index)
    breaks = np.flatnonzero(gaps > LONG_GAP * usual_gap(gaps)) + 1
    return np.insert(times, breaks, times[breaks]), np.insert(means.to_numpy(), breaks, np.nan)


def _axis_of(times: pd.Index) -> pd.Index:
    return times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times


def _name_time(axes: Any, times: pd.Index) -> None:
    from matplotlib.dates import ConciseDateFormatter

    axes.set_xlabel(plain(times.name) + " (seconds)" * isinstance(times, pd.TimedeltaIndex))
    if isinstance(times, pd.DatetimeIndex):
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), times.tz))
