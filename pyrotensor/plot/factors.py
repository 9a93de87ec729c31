"""A fit's factors with their error bars, and what each latent class is made of."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.labels import ISO_DATE, as_index, locate
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.plot.canvas import LEVEL, REACH, legend, new_figure, plain, require_kind, subplots
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.classes import ClassPosterior
from pyrotensor.posterior.read.summaries import Parts
from pyrotensor.predict.fitted import Fitted

MOST_GROUPS, MOST_STEPS = 10, 500


def factors(
    posterior: Any,
    mode: Hashable | None = None,
    components: int = 4,
    labels: int = 25,
    *,
    groups: Any = None,
    ordered: Collection[Hashable] | None = None,
) -> Any:
    """The first `components` of one `mode`, or of all modes under the components' weights, with 90% bars.

    The modes in `ordered` are curves with bands: by default those whose labels are dates or numbers, but not
    ids. Any other shows its `labels` most telling. `groups` colours a mode's labels: it is a dict by mode, of
    a Series by label.
    """
    require_kind(posterior, Posterior)
    factor = posterior.factor
    count, most = require_count("components", components), require_count("labels", labels)
    every = list(Parts(posterior._fitted).labels)
    groups = {mode: groups} if isinstance(groups, pd.Series) and mode is not None else groups
    if not isinstance(groups, Mapping | None):
        raise DataError(
            'groups must be a dict by mode, such as {"item": series}, whose Series is indexed by label'
        )
    for named in (named for named in [*(groups or ()), *(ordered or ())] if named not in every):
        raise unknown("mode", named, every)
    rows = [
        _Row(factor(name), posterior._fitted, name, count, most, groups or {}, ordered)
        for name in (every if mode is None else [mode])
    ]
    weighted, columns = mode is None and posterior.model._form == "cp", max(row.mean.shape[1] for row in rows)
    heights = [1.3] * weighted + [row.height for row in rows]
    figure = new_figure(1.6 + 2.3 * columns, 0.6 + sum(heights))
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    if weighted:
        _weights(figure.add_subplot(grid[0, :]), posterior, columns)
    for k, row in enumerate(rows, weighted):
        first = figure.add_subplot(grid[k, 0])
        others = [figure.add_subplot(grid[k, j], sharey=first) for j in range(1, row.mean.shape[1])]
        row.draw([first, *others])
    figure.suptitle(f"{rows[0].title if mode is not None else 'The factors'}, with {LEVEL:.0%} bars")
    return figure


def profiles(posterior: Posterior, labels: int = 25) -> Any:
    """For each mode, a row of probabilities for each class. A large mode shows its `labels` most telling."""
    require_kind(posterior, ClassPosterior)
    weights, most = posterior.core().mean, require_count("labels", labels)
    whole = {mode: posterior.factor(mode).mean for mode in posterior._fitted.labels}
    tables = {mode: table.iloc[_most_telling(table, most)] for mode, table in whole.items()}
    widths = [len(table) + 2 for table in tables.values()]
    figure, row = subplots(
        len(tables), 2.5 + 0.16 * sum(widths), 2.2 + 0.25 * len(weights), sharey=True, width_ratios=widths
    )
    for axes, (mode, table) in zip(row, tables.items(), strict=True):
        image = axes.imshow(table.T, cmap="Blues", vmin=0, aspect="auto")
        axes.set_xticks(range(len(table)), map(plain, table.index), rotation=90, fontsize="small")
        size = len(posterior._fitted.labels[mode])
        axes.set_title(plain(mode) + f" ({len(table)} of {size:,})" * (len(table) < size))
        figure.colorbar(image, ax=axes, location="bottom", label="probability", aspect=len(table) + 2)
    row[0].set_yticks(range(len(weights)), [f"class {k}: {weight:.0%}" for k, weight in enumerate(weights)])
    return figure


def _most_telling(scores: pd.DataFrame, most: int) -> np.ndarray:
    """The positions of so many rows. The columns take turns, each with its highest that is left."""
    places = scores.rank(ascending=False, method="first").min(axis=1).to_numpy()
    return np.sort(places.argsort(kind="stable")[:most])


class _Row:
    """One mode's panels."""

    def __init__(
        self,
        summary: Any,
        fitted: Fitted,
        mode: Hashable,
        count: int,
        most: int,
        groups: Mapping[Hashable, Any],
        ordered: Collection[Hashable] | None,
    ) -> None:
        seen = fitted.seen_labels(mode) if mode in fitted.empty else slice(None)
        mean, std = (part.iloc[seen, :count] for part in summary[:2])
        self.groups = _groups_of(mean.index, groups[mode], mode) if mode in groups else None
        self.steps = _steps(mean, mode, ordered) if self.groups is None else None
        if self.groups is not None:
            shown = np.argsort(self.groups.codes, kind="stable")
            self.groups = self.groups[shown]
        elif self.steps is not None:
            shown = self.steps.argsort()
            self.steps = self.steps[shown]
        else:
            shown = _most_telling((mean / std).abs(), most)
        self.mean, self.reach = mean.iloc[shown], REACH * std.iloc[shown].to_numpy()
        self.title = plain(mode) + f" ({len(shown)} of {len(mean):,})" * (len(shown) < len(mean))
        self.is_listed = self.steps is None and len(shown) <= most
        self.height = 0.8 + 0.17 * len(shown) if self.is_listed else 2.0

    def draw(self, panels: list[Any]) -> None:
        for k, axes in enumerate(panels):
            mean, reach = self.mean.to_numpy()[:, k], self.reach[:, k]
            (axes.axvline if self.is_listed else axes.axhline)(0, color="0.7", linewidth=1)
            if self.steps is None:
                self._dots(axes, mean, reach)
            else:
                axes.plot(self.steps, mean)
                axes.fill_between(self.steps, mean - reach, mean + reach, alpha=0.3, linewidth=0)
                axes.tick_params("x", labelrotation=30 * (self.steps.dtype.kind == "M"), labelsize="small")
            axes.set_title(f"component {k}", fontsize="medium")
            axes.tick_params(labelleft=not k)
            if not self.is_listed:
                axes.set_xlabel(self.title)
        if self.is_listed:
            panels[0].set_yticks(range(len(self.mean)), map(plain, self.mean.index), fontsize="small")
            panels[0].set_ylabel(self.title)
            panels[0].invert_yaxis()
        if self.groups is not None:
            outside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
            legend(panels[-1], self.groups.categories, panels[-1].containers, **outside)

    def _dots(self, axes: Any, mean: np.ndarray, reach: np.ndarray) -> None:
        codes = np.zeros(len(mean), int) if self.groups is None else self.groups.codes
        for code in np.unique(codes):
            chosen, style = np.flatnonzero(codes == code), {"fmt": "o", "markersize": 3, "color": f"C{code}"}
            if self.is_listed:
                axes.errorbar(mean[chosen], chosen, xerr=reach[chosen], **style)
            else:
                axes.errorbar(chosen, mean[chosen], yerr=reach[chosen], elinewidth=0.6, **style)
                axes.set_xticks([])


def _weights(axes: Any, posterior: Any, shown: int) -> None:
    mean, std = posterior.core()[:2]
    colours = ["C0" if k < shown else "0.7" for k in range(len(mean))]
    axes.bar(range(len(mean)), mean, yerr=REACH * std, color=colours, width=0.5)
    axes.set(xlabel="component", ylabel="weight", xlim=(-0.5, len(mean) - 0.5))
    axes.xaxis.get_major_locator().set_params(integer=True)


def _groups_of(labels: pd.Index, given: Any, mode: Hashable) -> Any:
    given = pd.Series(given)
    if not given.index.is_unique or ((position := locate(as_index(given.index), labels)) < 0).all():
        raise DataError(f"the groups of {mode!r} must be indexed by its labels, each once")
    groups = pd.Categorical(np.where(position < 0, "(none)", given.astype(str).to_numpy()[position]))
    if (count := len(groups.categories)) > MOST_GROUPS:
        raise DataError(f"{mode!r} has {count:,} groups, and there are colours for {MOST_GROUPS}")
    return groups


def _steps(mean: pd.DataFrame, mode: Hashable, ordered: Collection[Hashable] | None) -> pd.Index | None:
    """Where the labels lie along a curve. Whole numbers with uneven steps and rough rows are ids."""
    steps = mean.index.to_timestamp() if isinstance(mean.index, pd.PeriodIndex) else mean.index
    steps = steps.astype(float) if steps.inferred_type == "mixed-integer-float" else steps
    if all(ISO_DATE.fullmatch(str(label)) for label in steps):
        with suppress(ValueError):
            steps = pd.to_datetime(steps)
    if ordered is not None:
        is_placed = steps.dtype.kind in "iufM"
        return None if mode not in ordered else steps if is_placed else pd.RangeIndex(len(steps))
    if steps.dtype.kind not in "iu" or len(steps) < 3:
        return steps if steps.dtype.kind in "fM" else None
    rows = (mean - mean.mean()).sort_index().to_numpy()
    is_smooth = ((rows[1:] * rows[:-1]).sum(0) > 3 * (rows**2).sum(0) / len(rows) ** 0.5).any()
    is_even = np.median(np.diff(np.sort(steps))) == np.diff(np.sort(steps)).min() and len(steps) <= MOST_STEPS
    return steps if is_smooth or is_even else None
