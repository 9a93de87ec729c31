"""Inference methods side by side: how fast they learn, and how near they come to a sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from pyrotensor.errors import DataError, require_count
from pyrotensor.models.rows import Rows
from pyrotensor.plot.canvas import by_name, legend, plain, subplots
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.cells import CellPosterior

POINTS = 50  # at most, on the line of a stream
DRAWS = 2000


def error_over_time(posteriors: Any) -> Any:
    """The error on the `validation` rows that `pt.fit` was given, against seconds, for a dict of fits."""
    named = by_name(posteriors)
    curves = [fit.history.filter(regex="^(seconds|validation_.*)$").dropna() for fit in named.values()]
    if len({tuple(curve) for curve in curves}) > 1 or curves[0].shape[1] < 2:
        raise DataError("error_over_time needs fits that all had validation= rows, of one kind")
    figure, panels = subplots(count := curves[0].shape[1] - 1, width=1.4 + 5 * count)
    for axes, name in zip(panels, curves[0].columns[1:], strict=True):
        for curve in curves:
            axes.plot(curve["seconds"], curve[name], marker=".")
        score, _, table = name.removeprefix("validation_").partition("_")
        values = np.concatenate([curve[name] for curve in curves])
        best = values.max() if score == "auc" else values.min()
        ends = (1.2 * abs(curve[name].iloc[-1] - best) for curve in curves)
        near = values[abs(values - best) <= max(2 * abs(np.median(values) - best), *ends, abs(best) / 10)]
        margin = np.ptp(near) / 20 or 0.01  # and a first step can be far off
        axes.set(xscale="log", xlabel="seconds", ylim=(near.min() - margin, near.max() + margin))
        axes.set(ylabel=f"validation {score.upper()}", title=plain(table or "Error against time"))
    legend(panels[0], named)
    return figure


def running_error(posteriors: Posterior | Mapping[Any, Posterior]) -> Any:
    """The error on each batch before it was taken in, which is a test error, against the entries seen.

    It is the RMSE under Gaussian noise, and otherwise the negative log likelihood. A dict of posteriors
    gives a line for each name. Small batches are pooled.
    """
    by_name(posteriors)
    named = posteriors if isinstance(posteriors, Mapping) else {type(posteriors.model).__name__: posteriors}
    if any("nll" not in posterior.history for posterior in named.values()):
        raise DataError("a running error needs a posterior that has taken in batches, by adf or update")
    squared = all("rmse" in posterior.history for posterior in named.values())
    figure, (axes,) = subplots()
    for fit in named.values():
        batches = fit.history.dropna(subset="nll")
        errors = batches["rmse"] ** 2 if squared else batches["nll"]
        pool, sizes = np.arange(len(batches)) * POINTS // len(batches), batches["size"]
        pooled = (errors * sizes).groupby(pool).sum() / sizes.groupby(pool).sum()
        axes.plot(batches["entries"].groupby(pool).last(), pooled**0.5 if squared else pooled, marker=".")
    legend(axes, named)
    axes.set(xlabel="entries seen", ylabel="RMSE" if squared else "negative log likelihood of an entry")
    axes.set_title("Error on each batch, before it is taken in")
    return figure


def against_sampler(posteriors: Any, sampler: Posterior, rows: Rows, shown: int = 3) -> Any:
    """Each fit's posterior of a mean over the `sampler`'s draws, for `shown` rows, then all rows' `mean_std`.

    Those rows are spread from the one that the sampler is surest of to the least sure.
    """
    named, (sampler,) = by_name(posteriors, CellPosterior), by_name(sampler, CellPosterior).values()
    data = sampler._fitted.read(rows)
    if not len(data):
        raise DataError("rows is empty, so there is nothing to plot")
    truth, count = sampler.predict(data)["mean_std"].to_numpy(), min(require_count("shown", shown), len(data))
    picked = data._take(truth.argsort()[((np.arange(count) + 0.5) / count * len(data)).astype(int)])
    draws = sampler._predictions(picked).by_chain().reshape(-1, count)
    figure, (*panels, last) = subplots(count + 1, width=3.1 * (count + 1), height=3.4)
    others = [posterior.sample(picked, DRAWS, "mean") for posterior in named.values()]
    labels = picked.to_frame()[list(data.modes)].to_numpy()
    for k, axes in enumerate(panels):
        axes.hist(draws[:, k], bins=25, density=True, color="0.8")
        for column in (sampled[:, k] for sampled in others):
            low, high = np.quantile(np.r_[column, draws[:, k]], [0.001, 0.999])
            ticks = np.linspace(low, high, 200)
            axes.plot(ticks, scipy.stats.gaussian_kde(column)(ticks) if np.ptp(column) else np.nan * ticks)
        axes.set(xlabel=f"mean {plain(sampler._fitted.value)}", yticks=[])
        axes.set_title(plain(", ".join(map(str, labels[k]))), fontsize="medium")
    for posterior in named.values():
        last.plot(truth, posterior.predict(data)["mean_std"], ".", markersize=3, alpha=0.6)
    legend(panels[0], named)
    last.axline((0, 0), slope=1, color="0.6", linestyle=":")
    last.set(xlabel=f"mean_std under {sampler.method}", ylabel="under each other fit")
    figure.suptitle(f"Each posterior, over the draws of {sampler.method} in grey")
    return figure
