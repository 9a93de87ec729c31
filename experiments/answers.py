"""What the predictions of samplers and ensembles cost, and how large their files are."""

import io
import time
from functools import cache, partial
from typing import Any

import lightgbm
import numpy as np
from parts import Shares
from planted import Planted
from tables import benchmark
from timer import pair, seconds

import pyrotensor as pt
from pyrotensor import CP, likelihoods
from pyrotensor.infer import CMM, EP, Gibbs
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.predict.answers import Answers

DRAWS = Gibbs(chains=1, warmup=40, draws=150)
SECOND = {"alog": likelihoods.Hurdle(), "movielens": likelihoods.Ordinal()}
LIMITS = 0.35, 0.8


@cache
def mixed(name: str) -> Any:
    """Such as `auto` returns: two samplers and a fit by ep."""
    fits = (CP(10), DRAWS), (CP(10, likelihood=SECOND[name]), DRAWS), (CP(10), EP(sweeps=12))
    members = [pt.fit(model, benchmark(name).train, method)._rounded() for model, method in fits]
    return EnsemblePosterior(members, Answers.plain([0.3, 0.5, 0.2]))


@cache
def single(name: str) -> Any:
    return pt.fit(CP(10), benchmark(name).train, CMM(sweeps=10))


def predict(name: str) -> float:
    return seconds(mixed(name).predict, benchmark(name).test.to_frame(), runs=3)


def trees(name: str) -> float:
    train, test = benchmark(name)[:2]
    known, asked = (np.stack(list(part.index.values()), 1) for part in (train, test))
    table = lightgbm.Dataset(known, train.values.numpy(), categorical_feature=list(range(known.shape[1])))
    options = {"learning_rate": 0.05, "num_threads": 1, "verbosity": -1, "min_data_per_group": 10}
    return seconds(partial(lightgbm.train(options, table, 300).predict, num_threads=1), asked)


def top(fit: Any, name: str) -> float:
    test = benchmark(name).test
    return seconds(fit(name).top, test.to_frame()[:100], test.modes[1], runs=3)


def whole(fit: Any, name: str) -> float:
    posterior, began = fit(name), time.process_time()
    posterior.to_dense()
    return time.process_time() - began


def megabytes(fit: Any, name: str) -> float:
    fit(name).save(file := io.BytesIO())
    return len(file.getvalue()) / 1e6


@cache
def of_shares(likelihood: Any, limits: tuple[float, float] = (0, 1)) -> tuple[Any, Any]:
    """A sampler's fit of values between 0 and 1, and 2,500 more rows."""
    table = Planted((100, 60, 20), 5000, held_out=2500)()
    rows = table.train.to_frame()
    rows["value"] = (1 / (1 + np.exp(-rows["value"] / rows["value"].std()))).clip(*limits)
    data = pt.Observations.from_frame(rows, list(table.train.modes), "value")
    return pt.fit(CP(3, likelihood=likelihood), data, DRAWS), table.test


def shares(likelihood: Any, limits: tuple[float, float] = (0, 1)) -> float:
    posterior, rows = of_shares(likelihood, limits)
    return seconds(posterior.predict, rows, runs=3)


CUT = likelihoods.Censored(*LIMITS), likelihoods.Gaussian()


def censored() -> float:
    members, (rows, _) = zip(*(of_shares(likelihood, LIMITS) for likelihood in CUT), strict=True)
    return seconds(EnsemblePosterior(members, Answers.plain([0.5, 0.5])).predict, rows, runs=3)


STUDY = [
    *(
        row
        for name in SECOND
        for row in (
            pair(f"`predict` on {name}", partial(predict, name), "LightGBM's", partial(trees, name)),
            *(
                pair(
                    f"{work} on {name}",
                    partial(cost, mixed, name),
                    "cmm's",
                    partial(cost, single, name),
                    unit,
                )
                for work, cost, unit in (
                    ("`top`", top, "s"),
                    ("`to_dense`", whole, "s"),
                    ("the saved file", megabytes, "MB"),
                )
            ),
        )
    ),
    pair(
        "`predict`, a user's Beta likelihood",
        partial(shares, Shares()),
        "the Gaussian's",
        partial(shares, likelihoods.Gaussian()),
    ),
    pair(
        "`predict`, `Censored` mixed with `Gaussian`",
        censored,
        "the two apart",
        lambda: sum(shares(likelihood, LIMITS) for likelihood in CUT),
    ),
]
