"""How a stream learns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyrotensor.errors import DataError
from pyrotensor.plot.canvas import by_name, legend, subplots
from pyrotensor.posterior import Posterior

POINTS = 50  # at most, on a line


def running_error(posteriors: Posterior | Mapping[Any, Posterior]) -> Any:
    """The error on each batch before it was taken in, which is a test error, against the entries seen.

    It is the RMSE under Gaussian noise, and otherwise the negative log likelihood. A dict of posteriors
    gives a line for each name. Small batches are pooled.
    """
    by_name(posteriors)
    named = posteriors if isinstance(posteriors, Mapping) else {type(posteriors.model).__name__: posteriors}
    if not named or any("nll" not in posterior.history for posterior in named.values()):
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
