"""Whether the error bars hold, on average and for every kind of row."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import locate
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.evaluation.scores import Outcomes
from pyrotensor.models.rows import Rows
from pyrotensor.plot.canvas import GUIDE, by_name, legend, plain, subplots
from pyrotensor.posterior.cells import CellPosterior
from pyrotensor.predict.predictions import check_level

FIFTHS = np.arange(1, 6)
LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
BINS, MOST_BINS = 10, 1000  # of equal counts, for probabilities


def calibration(posteriors: Any, rows: Rows) -> Any:
    """How often the intervals hold the held-out `rows`, or how often a probability of yes comes true.

    On the diagonal, a fit is as sure as it should be.
    """
    named = by_name(posteriors, CellPosterior)
    figure, (axes,) = subplots(width=5, height=4.8)
    for posterior in named.values():
        _, outcomes, yes_no = _outcomes_of(posterior, rows)
        if yes_no:
            axes.plot(*_shares_of_yes(outcomes, BINS)[:2], marker="o")
            axes.set(xlabel="predicted probability", ylabel="share of yes")
        else:
            axes.plot(LEVELS, np.average(list(map(outcomes.inside, LEVELS)), 1, outcomes.weight), marker="o")
            axes.set(xlabel="level of the interval", ylabel="share of values inside")
    legend(axes, named)
    axes.axline((0, 0), slope=1, **GUIDE)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), title="Calibration")
    return figure


def coverage(
    posteriors: Any, rows: Rows, train: Rows | None = None, mode: Hashable | None = None, level: float = 0.9
) -> Any:
    """How often the intervals hold the held-out `rows`, in each fifth of them by the predicted std.

    With the `train` rows, a further panel for `mode`, or for each, goes by how many of those a label has.
    A value that ties with an end of its interval counts for its share, so that counts can reach `level`.
    """
    named, level = by_name(posteriors, CellPosterior), check_level(level)
    known = list(next(iter(named.values()))._fitted.labels)
    if mode is not None and mode not in known:
        raise unknown("mode", mode, known)
    if mode is not None and train is None:
        raise DataError(f"coverage needs train=, to count the rows of each label of {mode!r}")
    modes = [] if train is None else known if mode is None else [mode]
    figure, panels = subplots(1 + len(modes), width=2 + 2.8 * (1 + len(modes)), height=3.6, sharey=True)
    for posterior in named.values():
        data, outcomes, _ = _outcomes_of(posterior, rows)
        inside = _share_below((1 + level) / 2, outcomes) - _share_below((1 - level) / 2, outcomes)
        counts = [_counts(posterior._fitted.read(train), data, each) for each in modes if train is not None]
        for axes, key in zip(panels, [outcomes.std, *counts], strict=True):
            fifths = _groups(key, len(FIFTHS))
            shares = [np.average(inside[k], weights=outcomes.weight[k]) for k in fifths]
            axes.plot(FIFTHS[: len(fifths)], shares, marker="o")
    legend(panels[0], named)
    names = ["predicted std", *(f"rows of the {plain(each)}" for each in modes)]
    for axes, name in zip(panels, names, strict=True):
        axes.axhline(level, **GUIDE)
        axes.set(xlabel=f"fifth by {name}")
        axes.set_xticks(FIFTHS, ["least", 2, 3, 4, "most"])
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(min(low, level - 0.1), max(high, min(level + 0.1, 1.005)))
    panels[0].set_ylabel("share of values inside")
    figure.suptitle(f"Coverage of {level:.0%} intervals")
    return figure


def pit(posteriors: Any, rows: Rows, bins: int = 20) -> Any:
    """A histogram of each held-out value's probability integral transform, the predictive cdf at that value.

    It is flat for a true model, a U for one that is too sure, and a hump for one that is too vague.
    A value that has a probability of its own is spread evenly over its step of the cdf.
    """
    named = by_name(posteriors, CellPosterior)
    edges = np.linspace(0, 1, require_count("bins", bins, MOST_BINS) + 1)
    figure, (axes,) = subplots()
    for posterior in named.values():
        outcomes = _outcomes_of(posterior, rows)[1]
        shares = [np.average(_share_below(edge, outcomes), weights=outcomes.weight) for edge in edges[1:-1]]
        heights = bins * np.diff([0, *shares, 1])
        axes.plot(edges, [*heights, heights[-1]], drawstyle="steps-post")
    legend(axes, named)
    axes.axhline(1, **GUIDE)
    axes.set(xlim=(0, 1), ylim=(0, max(1.5, axes.get_ylim()[1])), title="PIT histogram")
    axes.set(xlabel="predicted probability of a smaller value", ylabel="density")
    return figure


def reliability(posteriors: Any, rows: Rows, bins: int = 10) -> Any:
    """For yes/no `rows` in `bins` of equal size: the share of yes, with a 90% band, by prediction."""
    named = by_name(posteriors, CellPosterior)
    figure, (axes,) = subplots(width=5, height=4.8)
    for posterior in named.values():
        _, outcomes, yes_no = _outcomes_of(posterior, rows)
        if not yes_no:
            likelihood = posterior.model.likelihood
            raise DataError(f"a reliability curve needs a likelihood of yes/no values, not {likelihood!r}")
        predicted, share, count = _shares_of_yes(outcomes, require_count("bins", bins, MOST_BINS))
        (line,) = axes.plot(predicted, share, marker="o")
        band = scipy.stats.beta(share * count + 0.5, (1 - share) * count + 0.5).interval(0.9)
        axes.fill_between(predicted, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    legend(axes, named)
    axes.axline((0, 0), slope=1, **GUIDE)
    axes.set(xlabel="predicted probability", ylabel="share of yes", title="Reliability")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure


def _shares_of_yes(outcomes: Outcomes, bins: int) -> np.ndarray:
    """Each bin's mean probability, its share of yes, and its count of rows."""
    pairs, groups = np.stack([outcomes.mean, outcomes.value == 1]), _groups(outcomes.mean, bins)
    return np.array([[*np.average(pairs[:, k], 1, outcomes.weight[k]), len(k)] for k in groups]).T


@in_turn
def _outcomes_of(posterior: CellPosterior, rows: Rows) -> tuple[Observations, Outcomes, bool]:
    """The rows as they were read, what was predicted of them, and whether their values are yes or no."""
    predictions = posterior._predictions(data := posterior._fitted.read(rows, with_values=True))
    return data, predictions.outcomes(), predictions.is_yes_no


def _share_below(edge: float, outcomes: Outcomes) -> np.ndarray:
    return ((edge - outcomes.below) / (outcomes.through - outcomes.below).clip(min=1e-15)).clip(0, 1)


def _groups(key: np.ndarray, count: int) -> list[np.ndarray]:
    """Positions, in groups of equal size by rising `key`. Ties fall at random, whatever the rows' order."""
    order = np.random.default_rng(0).permutation(len(key))
    return np.array_split(order[key[order].argsort(kind="stable")], min(count, len(key)))


def _counts(train: Observations, data: Observations, mode: Hashable) -> np.ndarray:
    """How many of the `train` rows have each entry's label."""
    counts = np.bincount(train.index[mode].cpu(), minlength=train.size[mode] + 1)
    return counts[locate(train.labels[mode], data.labels[mode])][data.index[mode].cpu()]
