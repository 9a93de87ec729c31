"""`pt.auto(train, effort="quick")` on real jobs, beside the simple tool that people use for each."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import classics
import jobs
import numpy as np
import pandas as pd
from report import Row

import pyrotensor as pt

HIDDEN, PLACEBOS = 5, 16  # times of a placebo, and the units that get one


def long(panel: pd.DataFrame) -> pd.DataFrame:
    return panel.rename_axis(index="time", columns="series").stack().rename("value").reset_index()


def fitted(panel: pd.DataFrame) -> tuple[Any, float]:
    """And its seconds."""
    data, began = pt.Observations.from_frame(long(panel).dropna(), ["series"], "value", "time"), time.process_time()
    return pt.auto(data, effort="quick"), time.process_time() - began


def held(table: pd.DataFrame, values: Any) -> float:
    return float(((table["lower"] <= values) & (values <= table["upper"])).mean())


def forecast(name: str, origin: int) -> dict[str, float]:
    """The MASE, and the coverage of the values and of each time's total."""
    read, season, horizon, origins = jobs.FORECASTS[name]
    end = len(panel := read()) - (origins - origin) * horizon
    past, future = panel.iloc[:end], panel.iloc[end : end + horizon]
    (posterior, seconds), rows = fitted(past), long(future)
    ours, scales = posterior.predict(rows), past.diff(season).abs().mean().to_numpy()
    means = {"ours": ours["mean"].to_numpy().reshape(future.shape)}
    means |= {"peer": classics.ets(past, season, horizon), "naive": classics.seasonal_naive(past, season, horizon)}
    totals = held(posterior.aggregate(rows, by="time"), future.sum(axis=1))
    errors = {name: np.mean(abs(mean - future.to_numpy()) / scales) for name, mean in means.items()}
    return errors | {"coverage": held(ours, rows["value"]), "totals": totals, "seconds": seconds}


def placebo(name: str, number: int) -> dict[str, float]:
    """The error of the mean of one unit's last times."""
    panel = jobs.PLACEBOS[name]()
    unit = np.random.default_rng(0).permutation(panel.columns)[number]
    seen, hidden = panel.copy(), panel[[unit]].iloc[-HIDDEN:]
    seen.loc[hidden.index, unit] = np.nan
    (posterior, seconds), truth = fitted(seen), hidden[unit].mean()
    ours = posterior.aggregate(long(hidden), weights=1 / HIDDEN)
    errors = {"ours": ours["mean"].iloc[0], "peer": classics.synthetic_control(panel, unit, HIDDEN).mean()}
    return {name: (mean - truth) ** 2 for name, mean in errors.items()} | {"coverage": held(ours, truth), "seconds": seconds}


def cells(results: pd.DataFrame, power: float = 1.0) -> dict[str, str]:
    means = results.mean()
    ours, peer = means["ours"] ** power, means["peer"] ** power
    shares = {name: f"{means[name]:.0%}" for name in ("coverage", "totals") if name in means}
    errors = {"error": f"{ours:.3g}", "the peer's": f"{peer:.3g}", "ratio": f"{ours / peer:.2f}"}
    return errors | shares | {"seconds": f"{means['seconds']:.0f}"}


def rows(measure: Callable[..., Any], counts: dict[str, int], power: float = 1.0) -> list[Row]:
    return [
        Row({"table": name}, partial(measure, name), partial(cells, power=power), range(count))
        for name, count in counts.items()
    ]


STUDIES = {
    "forecasts": rows(forecast, {name: panel.origins for name, panel in jobs.FORECASTS.items()}),
    "placebos": rows(placebo, {name: PLACEBOS for name in jobs.PLACEBOS}, 0.5),
}
