"""Ways to fit that are more than one call of `pt.fit`. A study lists them among its models or methods."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from tables import Table

import pyrotensor as pt

Method = Callable[[Any, Table, int], Any]


def auto(table: Table, seed: int, effort: str = "normal") -> Any:
    return pt.auto(table.train, effort=effort, by=table.by, seed=seed)


def with_zeros(model: Any, table: Table, seed: int, method: Any = None) -> Any:
    return pt.fit(model, table.train.with_zeros(), method, seed=seed)


def from_the_default(method: Any) -> Method:
    """It starts from the default fit, so that all methods describe the same optimum."""
    return lambda model, table, seed: pt.fit(
        model, table.train, method, seed=seed, init=pt.fit(model, table.train, seed=seed)
    )


def stream(
    first: int, size: int, *, method: Any = None, loads: float = 0, order: str | None = None
) -> Method:
    """A fit of the `first` rows, and then updates of `size`, in a random order or in that of a column.

    Before each of the first `loads` updates, the posterior is saved without its rows, and loaded again.
    """

    def fit(model: Any, table: Table, seed: int) -> Any:
        rows = table.train.to_frame()
        rows = rows.sort_values(order, kind="stable") if order else rows.sample(frac=1, random_state=seed)
        opening = pt.Observations.from_frame(rows[:first], table.train.modes, rows.columns[-1])
        posterior = pt.fit(model, opening, method, seed=seed)
        for number, start in enumerate(range(first, len(rows), size)):
            if number < loads:
                posterior.save(file := io.BytesIO())
                posterior = pt.load(io.BytesIO(file.getvalue()))
            posterior.update(rows[start : start + size])
        return posterior

    return fit


def rolling(steps: int) -> Method:
    """The test rows are forecast so many times ahead, and are then taken in by `update`."""

    def scores(model: Any, table: Table, seed: int) -> dict[str, float]:
        posterior, parts = pt.fit(model, table.train, seed=seed), []
        for _, rows in table.test.groupby(table.test["time"] // steps):
            parts.append(posterior.score(rows) | {"rows": len(rows)})
            posterior.update(rows)
        found = pd.DataFrame(parts)
        squared, coverage = np.average([found["rmse"] ** 2, found["coverage"]], 1, found["rows"])
        return {"rmse": squared**0.5, "coverage": coverage}

    return scores
