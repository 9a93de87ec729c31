"""How well are traffic and temperatures filled in, and seasons forecast? The arguments name some parts."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from report import chosen, print_table

import pyrotensor as pt
from pyrotensor.likelihoods import Gaussian
from pyrotensor.priors import Matern, Periodic, Smooth, Trend

Rows = Iterator[dict[str, Any]]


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


def on_traffic(name: str) -> Rows:
    """The slot is the time. It is a mode of the CP too, and each place's day has a process of its own."""
    at_random = [part.to_frame() for part in pt.datasets.load(name)]
    whole = pd.concat(at_random)
    place, day, slot, value = whole.columns
    days = np.random.RandomState(1000).rand(whole[place].max() + 1, whole[day].max() + 1) > 0.4
    kept = days[whole[place], whole[day]]
    for hidden, (train, test) in {"at random": at_random, "whole days": (whole[kept], whole[~kept])}.items():
        data = pt.Observations.from_frame(train, [place, day], value, slot)
        for by in [None, place] if name == "birmingham" else [None]:  # on hangzhou it takes too long
            model = pt.CP(20, time_bins=whole[slot].nunique(), series=Matern(), likelihood=Gaussian(by=by))
            yield {"data": name, "hidden": hidden, "by": by or ""} | timed(model, data, test)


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
    parts = {name: lambda name=name: on_traffic(name) for name in ("birmingham", "hangzhou")}
    for part in chosen(every := parts | {"temperatures": on_temperatures, "seasons": on_seasons}):
        print_table(every[part]())
        print()
