"""What does each likelihood gain, and cost? The arguments name some of the parts."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from planted_likelihoods import KINDS, planted
from report import chosen, publish, save

import pyrotensor as pt
from pyrotensor.likelihoods import Gaussian, Hurdle, Ordinal, Poisson

Rows = Iterator[dict[str, Any]]


def timed(model: pt.Decomposition, train: pt.Observations, method: Any = None) -> tuple[pt.Posterior, float]:
    began = time.process_time()
    return pt.fit(model, train, method), time.process_time() - began


def on_planted() -> Rows:
    """Three tables of 6,000 rows each. The time is against the Gaussian's on the same cells."""
    shape, seconds = (40, 30, 20), {}
    for kind, (likelihood, _) in KINDS.items():
        tables = [planted(kind, shape, 6000, seed) for seed in range(3)]
        pt.fit(pt.CP(2, likelihood=likelihood), tables[0][0], pt.infer.CMM(sweeps=1))  # compiles its loops
        fits = [timed(pt.CP(2, likelihood=likelihood), train) for train, *_ in tables]
        gaps = [fit.score(test)["nll"] - nll for (fit, _), (_, test, nll) in zip(fits, tables, strict=True)]
        seconds[kind] = sum(spent for _, spent in fits)
        yield {
            "likelihood": kind,
            "nll above the truth's, at most": max(gaps),
            "time": f"{seconds[kind] / seconds['Gaussian']:.1f}",
        }


def on_benchmarks() -> Rows:
    runs = {
        "alog": [(Hurdle(), None), (Hurdle(), "gibbs")],
        "movielens": [(Ordinal(), None)],
        "hangzhou": [(Gaussian(noise=pt.Biases()), None)],
    }
    for name, others in runs.items():
        (train, test), fits, first = pt.datasets.load(name), {}, 0.0
        for likelihood, method in [(Gaussian(), None), *others]:
            posterior, seconds = timed(pt.CP(10, likelihood=likelihood), train, method)
            fits[f"{likelihood}, {posterior.method}"], first = posterior, first or seconds
            table, y = posterior.predict(test), test.values.numpy()
            inside = (table["lower"] <= y) & (y <= table["upper"])
            fifths = inside.groupby(pd.qcut(table["mean"].rank(method="first"), 5), observed=True).mean()
            yield {
                "data": name,
                "likelihood": likelihood,
                "method": method or f"default: {posterior.method}",
                "RMSE": float(np.mean((table["mean"] - y) ** 2) ** 0.5),
                "nll": posterior.score(test)["nll"],
                "coverage by fifths of the mean": " ".join(f"{share:.3f}" for share in fifths),
                "time": f"{seconds / first:.1f}",
            }
    save(pt.plot.coverage(fits, test._spread(20_000), train), "coverage")
    save(pt.plot.pit(fits, test._spread(20_000)), "pit")


def on_spare_components() -> Rows:
    """Poisson CP(10) on 2,100 cells of 200 x 150, at rank 2: the predicted total over the true one."""
    for std in (0.5, 0.7, 1.0):
        ratios: dict[str, list[float]] = {method: [] for method in ("cmm", "ep", "adf")}
        for rng in map(np.random.default_rng, range(3)):
            cells = np.stack(np.unravel_index(rng.permutation(200 * 150), (200, 150)), 1)
            f = (rng.normal(size=(200, 2))[cells[:, 0]] * rng.normal(size=(150, 2))[cells[:, 1]]).sum(1)
            y = rng.poisson(np.exp(1 + std * f / f.std()))
            train, test = (
                pt.Observations.from_coo(cells[k], y[k], (200, 150)) for k in (slice(2100), slice(2100, None))
            )
            for method, found in ratios.items():
                mean = pt.fit(pt.CP(10, likelihood=Poisson()), train, method).to_dense().mean
                found.append(mean[*cells[2100:].T].sum() / float(test.values.sum()))
        yield {"std of the log rate": str(std)} | {
            m: f"{min(r):.2f} to {max(r):.2f}" for m, r in ratios.items()
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)
    parts = {"planted": on_planted, "benchmarks": on_benchmarks, "spare": on_spare_components}
    for part in chosen(parts):
        publish(f"likelihood_scores.py {part}", parts[part](), keys=0)
