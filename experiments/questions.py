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
from tables import traffic

import pyrotensor as pt

HIDDEN = 5  # times of a placebo


def long(panel: pd.DataFrame) -> pd.DataFrame:
    return panel.rename_axis(index="time", columns="series").stack().rename("value").reset_index()


def timed_auto(data: pt.Observations, effort: str = "quick") -> tuple[Any, float]:
    began = time.process_time()
    return pt.auto(data, effort=effort), time.process_time() - began


def fitted(panel: pd.DataFrame) -> tuple[Any, float]:
    return timed_auto(pt.Observations.from_frame(long(panel).dropna(), ["series"], "value", "time"))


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
    means |= {
        "peer": classics.ets(past, season, horizon),
        "naive": classics.seasonal_naive(past, season, horizon),
    }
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
    return {name: (mean - truth) ** 2 for name, mean in errors.items()} | {
        "coverage": held(ours, truth),
        "seconds": seconds,
    }


def survey(name: str, seed: int) -> dict[str, float]:
    """The RMSE in each column's std, with a fifth of the cells hidden."""
    table = jobs.SURVEYS[name]()
    hidden = np.random.default_rng(seed).random(table.shape) < 0.2
    posterior, seconds = timed_auto(pt.Observations.from_dense(table.mask(hidden), ["row", "column"]))
    rows = (
        table.where(hidden)
        .rename_axis(index="row", columns="column")
        .stack()
        .dropna()
        .reset_index(name="value")
    )
    ours, scales = posterior.predict(rows), table.std()[rows["column"]].to_numpy()
    means = {"ours": ours["mean"], "peer": classics.iterative_imputer(table.mask(hidden))[hidden]}
    errors = {name: np.mean(((mean - rows["value"]) / scales) ** 2) for name, mean in means.items()}
    return errors | {"coverage": held(ours, rows["value"]), "seconds": seconds}


def indicators(name: str, in_blocks: bool, seed: int) -> dict[str, float]:
    """The RMSE of the logs, in each indicator's std. The peer is the same call on the logs."""
    rows, rng = jobs.INDICATORS[name](), np.random.default_rng(seed)
    series = rows.groupby(["unit", "variable"]).ngroup()
    length = max(rows["year"].nunique() // 6, HIDDEN)
    since = (
        rows["year"]
        - rng.integers(rows["year"].min() + 1, rows["year"].max() - length, series.max() + 1)[series]
    )
    hidden = since.between(0, length - 1) if in_blocks else rng.random(len(rows)) < 0.2
    logs, test = rows.assign(value=np.log(rows["value"])), rows[hidden]
    (posterior, seconds), (by_hand, _) = (
        timed_auto(pt.Observations.from_frame(table[~hidden], ["unit", "variable"], "value", "year"))
        for table in (rows, logs)
    )
    means = {"ours": np.log(posterior.predict(test)["mean"]), "peer": by_hand.predict(test)["mean"]}
    scales, shares = (
        logs.groupby("variable")["value"].transform("std")[hidden],
        posterior.score(test, by="variable")["coverage"],
    )
    errors = {name: np.mean(((mean - np.log(test["value"])) / scales) ** 2) for name, mean in means.items()}
    return errors | {
        "coverage": shares.mean(),
        "least": shares.min(),
        "most": shares.max(),
        "seconds": seconds,
    }


def benchpress(fold: int) -> dict[str, float]:
    """The median absolute error. The peer is each benchmark's median."""
    train, test = jobs.benchpress(fold)
    posterior, seconds = timed_auto(pt.Observations.from_frame(train, ["model", "benchmark"], "value"))
    ours, medians = (
        posterior.predict(test),
        test["benchmark"].map(train.groupby("benchmark")["value"].median()),
    )
    errors = {
        name: abs(mean - test["value"]).median() for name, mean in (("ours", ours["mean"]), ("peer", medians))
    }
    return errors | {"coverage": held(ours, test["value"]), "seconds": seconds}


def aqi36(_: int) -> dict[str, float]:
    """The MAE, at the normal effort. The peer is interpolation."""
    known, hidden = jobs.aqi36()
    data, rows = (
        pt.Observations.from_frame(long(known).dropna(), ["series"], "value", "time"),
        long(hidden).dropna(),
    )
    posterior, seconds = timed_auto(data, "normal")
    ours, lines = posterior.predict(rows), known.interpolate(limit_direction="both").loc[hidden.index]
    errors = {"ours": abs(ours["mean"] - rows["value"]).mean(), "peer": abs(lines - hidden).stack().mean()}
    return errors | {"coverage": held(ours, rows["value"]), "seconds": seconds}


def whole_days(name: str, _: int) -> dict[str, float]:
    """The RMSE, at the normal effort. The peer is each place's mean at that slot."""
    train, test = traffic(name, "whole days", ["place", "day", "slot"], 0)[:2]
    rows = train.to_frame()
    posterior, seconds = timed_auto(pt.Observations.from_frame(rows, train.modes, "y"), "normal")
    usual = test.join(rows.groupby(["place", "slot"])["y"].mean().rename("usual"), on=["place", "slot"])[
        "usual"
    ]
    ours = posterior.predict(test)
    errors = {
        name: ((mean - test["y"]) ** 2).mean() for name, mean in (("ours", ours["mean"]), ("peer", usual))
    }
    return errors | {"coverage": held(ours, test["y"]), "seconds": seconds}


def cells(results: pd.DataFrame, power: float) -> dict[str, str]:
    """The errors are means over the seeds, to that `power`."""
    means = results.mean()
    ours, peer = means["ours"] ** power, means["peer"] ** power
    found = {"error": f"{ours:.3g}", "the peer's": f"{peer:.3g}", "ratio": f"{ours / peer:.2f}"}
    shares = {"coverage": "coverage", "totals": "of totals", "least": "the least", "most": "the most"}
    found |= {title: f"{means[name]:.0%}" for name, title in shares.items() if name in means}
    return found | {"seconds": f"{means['seconds']:.0f}"}


def row(name: str, measure: Callable[..., Any], *given: Any, seeds: int = 1, power: float = 1.0) -> Row:
    return Row({"table": name}, partial(measure, *given), partial(cells, power=power), range(seeds))


STUDIES = {
    "forecasts": [row(name, forecast, name, seeds=panel.origins) for name, panel in jobs.FORECASTS.items()],
    "placebos": [
        row(name, placebo, name, seeds=16 if name in ("smoking", "penn") else 5, power=0.5)
        for name in jobs.PLACEBOS
    ],
    "surveys": [row(name, survey, name, power=0.5) for name in jobs.SURVEYS],
    "indicators": [
        row(f"{name}, {how}", indicators, name, how == "in blocks", power=0.5)
        for name in jobs.INDICATORS
        for how in ("at random", "in blocks")
    ],
    "sparse": [
        row("benchpress", benchpress, seeds=30),
        row("aqi36", aqi36),
        *(row(f"{name}, whole days", whole_days, name, power=0.5) for name in ("birmingham", "hangzhou")),
    ],
}
