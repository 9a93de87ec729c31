"""The cost in seconds of each everyday call, on planted tables and through the public names alone."""

import io
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from planted import Planted
from timer import Cost, seconds, sweep

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EM, EP, NUTS, SVI, Gibbs

RECIPES = {
    "small": Planted((30, 20, 10), 600),
    "medium": Planted((300, 200, 50), 30_000, 3, effects=0.5, held_out=20_000),
    "yes/no": Planted((300, 200, 50), 30_000, 3, "Probit"),
    "counts": Planted((300, 200, 50), 30_000, 3, "Poisson"),
    "over time": Planted((20,), 4000, times=200),
    "ratings": Planted((20_000, 5000), 300_000),
}
DRAWS, BRIEF = Gibbs(chains=1, warmup=0, draws=20), CMM(sweeps=8)
SEASONS = pt.Biases(series=pt.priors.Periodic(0.1, harmonics=3) + pt.priors.Matern())
FITS = {
    "plain": (pt.CP(5), "medium", BRIEF),
    "sampled": (pt.CP(5), "medium", Gibbs(chains=2, warmup=5, draws=25)),
    "ensemble": (pt.Ensemble([pt.CP(5), pt.Tucker(3), pt.Biases()], [0.5, 0.3, 0.2]), "medium", BRIEF),
    "over time": (SEASONS, "over time", BRIEF),
    "ratings": (pt.CP(10), "ratings", CMM(sweeps=3)),
}
FOLDER = tempfile.TemporaryDirectory()


@cache
def table(name: str) -> Any:
    return RECIPES[name]()


@cache
def fitted(name: str) -> Any:
    model, data, method = FITS[name]
    return pt.fit(model, table(data).train, method)


@cache
def csv(words: bool) -> Path:
    rows, path = table("ratings").train.to_frame(), Path(FOLDER.name, f"{words}.csv")
    rows.assign(mode0=rows["mode0"].map("user {}".format) if words else rows["mode0"]).to_csv(
        path, index=False
    )
    return path


def read(words: bool) -> float:
    return seconds(pt.Observations.read, csv(words), ["mode0", "mode1"], "value", runs=5)


def read_by_pandas(words: bool) -> float:
    return seconds(pd.read_csv, csv(words), runs=5)


def _sweep(model: Any, data: str, method: Any) -> Cost:
    return lambda: sweep(model, table(data).train, method)


def _predict(name: str, rows: int, runs: int) -> Cost:
    return lambda: seconds(fitted(name).predict, table("medium").test[:rows], runs=runs)


def _update() -> float:
    posterior, rows = fitted("plain").copy(), table("medium").test
    batches = (rows[start : start + 500] for start in range(0, len(rows), 500))
    return seconds(lambda: posterior.update(next(batches)), runs=7)


def _save_and_load(name: str) -> None:
    fitted(name).save(file := io.BytesIO())
    pt.load(io.BytesIO(file.getvalue()))


CALLS: dict[str, Cost] = {
    "a sweep of cmm": _sweep(pt.CP(5), "medium", BRIEF),
    "a sweep of cmm, Tucker": _sweep(pt.Tucker(3), "medium", BRIEF),
    "a sweep of cmm, Poisson": _sweep(pt.CP(5, likelihood=pt.likelihoods.Poisson()), "counts", BRIEF),
    "a sweep of cmm, over time": _sweep(SEASONS, "over time", BRIEF),
    "a sweep of ep": _sweep(pt.CP(5), "medium", EP(sweeps=8)),
    "a sweep of ep, probit": _sweep(pt.CP(5, likelihood=pt.likelihoods.Probit()), "yes/no", EP(sweeps=8)),
    "a sweep of gibbs": _sweep(pt.CP(5), "medium", DRAWS),
    "a sweep of gibbs, 600 entries": _sweep(pt.CP(3), "small", DRAWS),
    "a sweep of em": _sweep(pt.LatentClass(5), "counts", EM(sweeps=20, restarts=1)),
    "a batch of adf": _sweep(pt.zoo.POST(5), "medium", ADF()),
    "a step of svi": _sweep(pt.CP(5), "medium", SVI(steps=20)),
    "a draw of nuts, 600 entries": _sweep(pt.CP(2), "small", NUTS(chains=1, warmup=0, draws=3)),
    "the default fit, 600 entries": lambda: seconds(pt.fit, pt.CP(3), table("small").train),
    "a fit of 8 sweeps": lambda: seconds(pt.fit, pt.CP(5), table("medium").train, BRIEF),
    "predict, 1 row": _predict("plain", 1, 99),
    "predict, 20,000 rows": _predict("plain", 20_000, 9),
    "sampled predict, 1 row": _predict("sampled", 1, 19),
    "sampled predict, 2,000 rows": _predict("sampled", 2000, 5),
    "ensemble predict, 1 row": _predict("ensemble", 1, 19),
    "ensemble predict, 2,000 rows": _predict("ensemble", 2000, 5),
    "top": lambda: seconds(fitted("ratings").top, table("ratings").test[:100], "mode1", runs=19),
    "update, 500 rows": _update,
    "forecast": lambda: seconds(fitted("over time").forecast, 24, runs=9),
    "save and load": lambda: seconds(_save_and_load, "plain", runs=9),
    "save and load, sampled": lambda: seconds(_save_and_load, "sampled", runs=9),
    "read, numbers": partial(read, False),
    "read, words": partial(read, True),
}
