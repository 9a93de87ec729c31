"""How far is each approximate method's mean_std from the sampler's? All start in the mode of one fit."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from report import load, publish, synthetic

import pyrotensor as pt

SAMPLER = pt.infer.Gibbs(warmup=100, draws=500)
METHODS = ["cmm", "ep", "svi", "adf"]
PROBIT = pt.likelihoods.Probit()


def cases() -> Iterator[tuple[str, pt.Decomposition, pt.Observations, pt.Observations]]:
    for name, entries in (("100 entries a label", 4000), ("10 entries a label", 400)):
        train, test = synthetic(2 * entries, (40, 40, 40), rank=2).split(test=0.5)
        yield f"planted, {name}", pt.CP(2), train, test
    rows = synthetic(8000, (40, 40, 40), rank=2).to_frame()
    yes_no = pt.Observations.from_frame(rows.assign(value=rows["value"] > 0), list(rows)[:3], "value")
    yield "planted, yes/no", pt.CP(2, likelihood=PROBIT), *yes_no.split(test=0.5)
    yield "alog", pt.CP(5), *load("alog")
    yield "movielens", pt.CP(5), *load("movielens")


def row(name: str, model: pt.Decomposition, train: pt.Observations, test: pt.Observations) -> dict[str, Any]:
    start, test = pt.fit(model, train), test._spread(2000)
    exact = pt.fit(model, train, SAMPLER, init=start)
    stds, cells = exact.predict(test)["mean_std"], {}
    for method in ["the default", *METHODS]:
        posterior = pt.fit(model, train, method, init=start) if method in METHODS else start
        ratio = posterior.predict(test)["mean_std"] / stds
        cells[method] = "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.quantile(ratio, [0.05, 0.5, 0.95]))
    return {"data": name, "rank": model.rank, **cells, "R-hat": f"{exact.history['r_hat'].iloc[-1]:.2f}"}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)
    publish("uncertainty.py", (row(*case) for case in cases()), keys=2)
