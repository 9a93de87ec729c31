"""How well are traffic and temperatures filled in, and seasons forecast? The arguments name some parts."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from report import chosen, publish

import pyrotensor as pt
from pyrotensor.likelihoods import Gaussian
from pyrotensor.priors import Matern, Periodic, Smooth, Trend, VectorAutoregressive

Rows = Iterator[dict[str, Any]]
BY_PLACE = Gaussian(by="place")


def timed(model: pt.Decomposition, train: pt.Observations, test: Any, method: Any = None) -> dict[str, Any]:
    began = time.process_time()
    posterior = pt.fit(model, train, method)
    seconds, score = round(time.process_time() - began), posterior.score(test)
    return {
        "method": posterior.method,
        "RMSE": score["rmse"],
        "coverage": f"{score['coverage']:.1%}",
        "seconds": seconds,
    }


def traffic(name: str) -> dict[str, list[pd.DataFrame]]:
    """The training and the test rows, for each way to hide some. `time` counts the slots of all days."""
    parts = [
        part.to_frame().set_axis(["place", "day", "slot", "y"], axis=1) for part in pt.datasets.load(name)
    ]
    whole = pd.concat(parts)
    whole = whole.assign(
        time=whole["day"] * whole["slot"].nunique() + whole["slot"], weekday=whole["day"] % 7
    )
    days = np.random.RandomState(1000).rand(*whole[["place", "day"]].max() + 1) > 0.4
    kept = {
        "at random": np.arange(len(whole)) < len(parts[0]),
        "whole days": days[whole["place"], whole["day"]],
    }
    return {hidden: [whole[own], whole[~own]] for hidden, own in kept.items()}


def on_gaps(name: str) -> Rows:
    model = pt.CP(20, core=Matern(0.5), series=Matern(0.5), likelihood=BY_PLACE)
    for hidden, (train, test) in traffic(name).items():
        data = pt.Observations.from_frame(train, ["place", "slot"], "y", "time")
        yield {"data": name, "hidden": hidden} | timed(model, data, test)


def by_btmf() -> Rows:
    model = pt.zoo.BTMF(20, core=VectorAutoregressive([1, 2, 18]), likelihood=BY_PLACE)
    for hidden, (train, test) in traffic("birmingham").items():
        yield {"hidden": hidden} | timed(
            model, pt.Observations.from_frame(train, ["place"], "y", "time"), test
        )


def on_rolling_forecasts() -> Rows:
    """Hangzhou's last week: a few slots are forecast, and are then taken in by `update`."""
    whole = pd.concat(traffic("hangzhou")["at random"]).sort_values("time")
    train, test = whole[whole["day"] < 18], whole[whole["day"] >= 18]
    data, began = (
        pt.Observations.from_frame(train, ["place", "slot", "weekday"], "y", "time"),
        time.process_time(),
    )
    first = pt.fit(pt.CP(20, bias=Matern(0.5), likelihood=BY_PLACE), data)
    seconds = round(time.process_time() - began)
    known = whole.set_index(["place", "time"])["y"]
    a_week_before = known.reindex(
        pd.MultiIndex.from_arrays([test["place"], test["time"] - 7 * 108])
    ).to_numpy()
    for steps in (6, 2):
        posterior, parts = first.copy(), []
        for _, rows in test.groupby(test["time"] // steps):
            parts.append(posterior.predict(rows))
            posterior.update(rows)
        found = pd.concat(parts)
        yield {
            "slots ahead": steps,
            "RMSE": ((found["mean"] - test["y"]) ** 2).mean() ** 0.5,
            "coverage": f"{test['y'].between(found['lower'], found['upper']).mean():.1%}",
            "the seasonal naive": ((a_week_before - test["y"]) ** 2).mean() ** 0.5,
            "seconds of the fit": seconds,
        }


def on_updates() -> Rows:
    """The median time of an update with the next hour at 50 stations."""
    rng, model = np.random.default_rng(0), pt.CP(2, core=Matern(), series=Matern())
    for days in (1, 365):
        hour, station = np.divmod(np.arange((24 * days + 30) * 50), 50)
        rows = pd.DataFrame(
            {"station": station, "hour": hour, "y": rng.normal(np.sin(hour / 9 + station), 0.3)}
        )
        past = pt.Observations.from_frame(rows[hour < 24 * days], ["station"], "y", "hour")
        posterior = pt.fit(model, past, pt.infer.CMM(sweeps=10))
        for _, batch in rows[hour >= 24 * days].groupby("hour"):
            posterior.update(batch)
        yield {"days before": days, "ms": round(1000 * posterior.history["seconds"].diff()[-30:].median())}


def on_temperatures() -> Rows:
    train, test = pt.datasets.load("us-temperature")
    yield {"held out": "rows", "model": "Smooth"} | timed(pt.CP(10, factors=Smooth()), train, test)
    train, test = (part.to_frame() for part in train.split(0.2, by="year"))
    modes, test = (
        list(train.columns[:3]),
        test[test["year"].between(train["year"].min(), train["year"].max())],
    )
    data = pt.Observations.from_frame(train, modes, "temperature")
    yield {"held out": "years", "model": "Smooth"} | timed(pt.CP(10, factors=Smooth()), data, test)
    plain, years = pt.fit(pt.CP(10), data, "cmm"), np.unique(train["year"])
    after = years.searchsorted(test["year"])
    low, high = (plain.predict(test.assign(year=years[k]))["mean"] for k in (after - 1, after))
    mean = low + (high - low) * (test["year"] - years[after - 1]) / (years[after] - years[after - 1])
    error = float(((mean - test["temperature"]) ** 2).mean() ** 0.5)
    yield {
        "held out": "years",
        "model": "the plain CP, interpolated",
        "method": plain.method,
        "RMSE": error,
        "coverage": "",
        "seconds": "",
    }


def on_seasons() -> Rows:
    """Five weeks of hours at four stations, with a noise of 0.5. The last week is forecast."""
    rng, hour, station = np.random.default_rng(0), np.tile(np.arange(840), 4), np.arange(4).repeat(840)
    f = (2 + station) * np.sin(2 * np.pi * hour / 24 + station) + np.cos(4 * np.pi * hour / 24)
    f += 10 * station + 2 * np.sin(2 * np.pi * hour / 168 + 2 * station) + (station - 1) * hour / 300
    rows = pd.DataFrame({"station": station, "hour": hour, "y": rng.normal(f, 0.5)})
    kernels = {
        "Trend() + Periodic(24) + Periodic(168)": Trend() + Periodic(24) + Periodic(168),
        "Matern()": Matern(),
    }
    models: Any = {name: pt.Biases(series=kernel) for name, kernel in kernels.items()}
    table = pt.compare(
        models, pt.Observations.from_frame(rows, ["station"], "y", "hour"), folds=1, horizon=168
    )
    yield from table[["model", "rmse", "coverage", "seconds"]].to_dict("records")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    every = {name: partial(on_gaps, name) for name in ("birmingham", "hangzhou")} | {
        "btmf": by_btmf,
        "rolling": on_rolling_forecasts,
        "temperatures": on_temperatures,
        "seasons": on_seasons,
        "updates": on_updates,
    }
    for part in chosen(every):
        publish(f"seasons.py {part}", every[part](), keys=0)
