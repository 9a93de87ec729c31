"""How a fit changes with time."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models.rows import Rows, read_times
from pyrotensor.plot.canvas import heat_map, plain, require_kind, subplots
from pyrotensor.posterior import Posterior

POINTS = 300  # on a curve
LEVEL = 0.9  # of a band
FORECAST = 0.2  # of the fitted span
MOST_PANELS = 12


def core_over_time(posterior: Posterior, times: Any = None, elements: int = 6) -> Any:
    """The largest `elements` of the core with their 90% bands, at `times`, or over the fitted span."""
    times = _times(posterior, times, POINTS).sort_values()
    core = posterior.core(times)
    mean, std = (part.reshape(len(times), -1) for part in (core.mean, core.std))
    figure, (axes,) = subplots(width=8)
    for k in np.argsort(-np.square(mean).mean(0), kind="stable")[: require_count("elements", elements)]:
        position = ",".join(map(str, np.unravel_index(k, core.mean.shape[1:])))
        (line,) = axes.plot(axis_of(times), mean[:, k], label=position)
        reach = scipy.stats.norm.ppf((1 + LEVEL) / 2) * std[:, k]
        axes.fill_between(
            axis_of(times), mean[:, k] - reach, mean[:, k] + reach, color=line.get_color(), alpha=0.2, lw=0
        )
    figure.legend(title="element", loc="outside right upper")
    axes.set(title=f"The core, with {LEVEL:.0%} bands")
    name_time(axes, times)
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


def series(
    posterior: Posterior, labels: Mapping[Hashable, Any], data: Rows | None = None, times: Any = None
) -> Any:
    """One combination of `labels`, a dict by mode: its prediction, its 90% interval, and its rows of `data`.

    Without `times`, the curve goes on past the fitted span by a fifth, or to the end of those rows.
    """
    clock, fitted = require_series(posterior, labels), posterior._fitted
    seen, values = rows_of(posterior, labels, data)
    first, latest = known_span(posterior, times)
    end = seen.max(initial=latest + FORECAST * (latest - first or 1.0))
    curve = (
        clock.show(np.linspace(first, end, POINTS))
        if times is None
        else _times(posterior, times, 0).sort_values()
    )
    rows = pd.DataFrame({mode: [label] * len(curve) for mode, label in labels.items()} | {clock.name: curve})
    predictions = posterior.predict(rows, LEVEL)
    figure, (axes,) = subplots(width=9)
    axes.plot(axis_of(curve), predictions["mean"], label="prediction")
    axes.fill_between(
        axis_of(curve),
        predictions["lower"],
        predictions["upper"],
        alpha=0.25,
        lw=0,
        label=f"{LEVEL:.0%} interval",
    )
    if len(seen):
        axes.scatter(axis_of(clock.show(seen)), values, s=8, color="black", label="data")
    axes.axvline(axis_of(clock.show([latest]))[0], color="grey", linestyle=":", label="last time fitted")
    figure.legend(loc="outside right upper")
    axes.set(
        title=plain(", ".join(f"{mode} {label}" for mode, label in labels.items())),
        ylabel=plain(fitted.value),
    )
    name_time(axes, curve)
    return figure


def require_series(posterior: Posterior, labels: Mapping[Hashable, Any]) -> Clock:
    clock, fitted = _clock(posterior), posterior._fitted
    if not isinstance(labels, Mapping) or set(labels) != set(fitted.labels):
        raise DataError(
            f"labels must be a dict with a label for each of {list(fitted.labels)}, not {labels!r}"
        )
    for mode, label in labels.items():
        if locate(fitted.labels[mode], as_index([label]))[0] < 0:
            raise unknown(f"label of {mode!r}", label, fitted.labels[mode][:20].tolist())
    return clock


def known_span(posterior: Posterior, times: Any) -> tuple[float, float]:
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
    span = known_span(posterior, times)
    shown = clock.show(np.linspace(*span, count) if times is None else read_times(fitted, times).cpu())
    if not len(shown):
        raise DataError("times is empty, so there is nothing to plot")
    return shown


def rows_of(
    posterior: Posterior, labels: Mapping[Hashable, Any], data: Rows | None
) -> tuple[np.ndarray, np.ndarray]:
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


def axis_of(times: pd.Index) -> pd.Index:
    return times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times


def name_time(axes: Any, times: pd.Index) -> None:
    from matplotlib.dates import ConciseDateFormatter

    axes.set_xlabel(plain(times.name) + " (seconds)" * isinstance(times, pd.TimedeltaIndex))
    if isinstance(times, pd.DatetimeIndex):
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), times.tz))
