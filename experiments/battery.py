"""Is the default fit right, or does it say that it is not? Seeded, planted tables of every ordinary kind.

The arguments are the first seed and the one after the last, or "forecasts" for the tables over time alone.
The reference is Gibbs sampling from the truth.
"""

import math
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from report import publish
from scipy.special import expit, ndtr
from scipy.stats import norm

import pyrotensor as pt

TABLES, FURTHER = 500, 48  # the further tables take turns among the `OTHERS`
FORECASTS, LEAST_FORECAST_COVERAGE = 40, 0.75  # the errors of one forecast go together
HELD_OUT = 2000  # rows
MOST = 10_000  # entries
SCARCE = 5  # entries a parameter, below which it is enough to match the biases
NEAR, COVERAGE = 1.5, (0.82, 0.96)
TIE = 1.01  # two fits of the biases alone differ by less
REFERENCE = pt.infer.Gibbs(warmup=20, draws=80, chains=1)
LIKELIHOODS = {
    "real": pt.likelihoods.Gaussian(),
    "outliers": pt.likelihoods.StudentT(),
    "yes/no": pt.likelihoods.Probit(),
    "counts": pt.likelihoods.Poisson(),
}
OTHERS = {
    "uneven": pt.likelihoods.Gaussian(noise=pt.Biases()),
    "skewed": pt.likelihoods.LogNormal(),
    "censored": pt.likelihoods.Censored(lower=9.5),
    "hurdle": pt.likelihoods.Hurdle(),
    "levels": pt.likelihoods.Ordinal([0, 1, 2, 3]),
    "log odds": pt.likelihoods.Logistic(),
    "successes": pt.likelihoods.Binomial(),
    "extra zeros": pt.likelihoods.ZeroInflated(),
}
LIKE = {
    "skewed": "counts",
    "extra zeros": "counts",
    "levels": "yes/no",
    "log odds": "yes/no",
    "successes": "yes/no",
}
CUTS, TRIALS, PASSED = np.array([-2.0, 0.0, 2.0]), 10, 0.75


@dataclass
class Case:
    """The predictor is `offset` + the `biases` + the CP of `factors`. No cell of `test` is in `train`."""

    about: dict[str, Any]
    model: pt.Decomposition
    train: pt.Observations
    test: pd.DataFrame
    factors: list[np.ndarray]
    biases: list[np.ndarray]
    offset: float


def drawn(seed: int) -> Case:
    rng = np.random.default_rng([14, seed])

    def between(low: float, high: float, size: int | None = None) -> Any:
        return np.exp(rng.uniform(math.log(low), math.log(high), size))

    order, rank = int(rng.choice([2, 3, 3, 4])), int(rng.integers(1, 6))
    shape = between(*{2: (20, 200), 3: (8, 100), 4: (6, 40)}[order], order).astype(int)
    about = {
        "values": rng.choice(list(LIKELIHOODS), p=[0.7, 0.1, 0.1, 0.1]).item(),
        "shape": "x".join(map(str, shape)),
        "rank": rank,
        "fitted": max(rank + int(rng.choice([0, 0, 0, 2, 4, -1])), 1),
        "factors": rng.choice(["centred", "centred", "shifted", "skewed"]).item(),
        "label skew": rng.choice([0.0, 0.0, 0.8]).item(),
        "replicates": int(rng.choice([1, 1, 1, 2, 5])),
        "noise": round(float(between(0.05, 1.0)), 2),
        "effects": rng.choice([0.0, 0.5, 2.0, 30.0]).item(),
        "batches": int(rng.choice([1, 1, 1, 1, 2, 10])),
    }
    if seed >= TABLES:
        about["values"] = list(OTHERS)[seed % len(OTHERS)]
    count = min(between(1.5, 30) * rank * shape.sum(), MOST / about["replicates"], shape.prod() / 2)
    cells, held = _cells(rng, shape, about["label skew"], max(int(count), 100))
    cells = np.concatenate([held, rng.permutation(cells.repeat(about["replicates"], 0))]).T

    draw = {
        "centred": rng.standard_normal,
        "shifted": lambda size: rng.normal(1, 1, size),
        "skewed": rng.standard_exponential,
    }[about["factors"]]
    factors, biases = [draw((size, rank)) for size in shape], [np.zeros(size) for size in shape]
    factors[0] /= math.prod(table[own] for table, own in zip(factors, cells, strict=True)).sum(1).std()
    like = LIKE.get(about["values"], about["values"])  # whose range the predictor has
    linked = like in ("yes/no", "counts")
    for k in rng.permutation(order)[: rng.integers(1, order + 1)]:
        biases[k] = rng.normal(0, min(about["effects"], 1) if linked else about["effects"], shape[k])
    f = math.prod(table[own] for table, own in zip(factors, cells, strict=True)).sum(1)
    f += sum(table[own] for table, own in zip(biases, cells, strict=True))
    stretch = {"yes/no": 2 / f.std(), "counts": 4 / np.ptp(np.quantile(f, [0.001, 0.999]))}
    scale = stretch.get(like, 1.0)
    offset = {"yes/no": 0.0, "counts": 2.0}.get(like, 10.0) - scale * np.median(f)
    f, factors[0], biases = offset + scale * f, scale * factors[0], [scale * table for table in biases]
    y, truth = _values(about["values"], f, about["noise"], cells[0], rng)
    rows = pd.DataFrame(cells.T).add_prefix("mode").assign(value=y.astype(float), truth=truth, trials=TRIALS)
    train, test = pt.Observations.from_coo(cells.T[HELD_OUT:], y[HELD_OUT:].astype(float), shape), rows
    if about["values"] == "successes":
        train = replace(train, _exposures=torch.full_like(train.values, TRIALS), _exposure_name="trials")
    about["entries"] = len(train)
    about["a parameter"] = round(len(train) / (about["fitted"] * shape.sum()), 1)
    model = pt.CP(about["fitted"], likelihood=(LIKELIHOODS | OTHERS)[about["values"]])
    return Case(about, model, train, test[:HELD_OUT], factors, biases, offset)


def _values(kind: str, f: np.ndarray, noise: float, first: np.ndarray, rng: np.random.Generator) -> Any:
    """The values, and their expected values."""
    rate, z, above = np.exp(f.clip(max=12)), (f - 9.5) / noise, ndtr(f[:, None] - CUTS)
    return {
        "real": lambda: (rng.normal(f, noise), f),
        "outliers": lambda: (f + noise * rng.standard_t(3, len(f)), f),
        "yes/no": lambda: (rng.random(len(f)) < ndtr(f), ndtr(f)),
        "counts": lambda: (rng.poisson(rate), rate),
        "uneven": lambda: (rng.normal(f, noise * rng.lognormal(0, 0.5, first.max() + 1)[first]), f),
        "skewed": lambda: (rate * rng.lognormal(0, noise / 2, len(f)), rate * np.exp(noise**2 / 8)),
        "censored": lambda: (rng.normal(f, noise).clip(min=9.5), 9.5 + noise * (z * ndtr(z) + norm.pdf(z))),
        "hurdle": lambda: (rng.normal(f, noise) * (rng.random(len(f)) < PASSED), PASSED * f),
        "levels": lambda: ((rng.random((len(f), 1)) < above).sum(1), above.sum(1)),
        "log odds": lambda: (rng.random(len(f)) < expit(f), expit(f)),
        "successes": lambda: (rng.binomial(TRIALS, expit(f)), TRIALS * expit(f)),
        "extra zeros": lambda: (rng.poisson(rate) * (rng.random(len(f)) < PASSED), PASSED * rate),
    }[kind]()


def _cells(rng: np.random.Generator, shape: np.ndarray, skew: float, count: int) -> list[np.ndarray]:
    """`count` distinct cells to train on, and rows of other cells to test on. Early labels are the busier."""
    shares = [np.arange(1, size + 1) ** -skew for size in shape]
    many = np.stack([rng.choice(len(own), 30 * MOST, p=own / own.sum()) for own in shares], 1)
    distinct = rng.permutation(
        pd.DataFrame(many).drop_duplicates().to_numpy()[: count + min(count, HELD_OUT)]
    )
    return [distinct[:count], np.resize(distinct[count:], (HELD_OUT, len(shape)))]


def fitted(case: Case) -> tuple[pt.Posterior, list[str]]:
    """The default fit, or for a stream that of its first tenth and then updates, with the last warnings."""
    batches, rows = case.about["batches"], np.arange(len(case.train))
    first, *rest = (
        [rows]
        if batches == 1
        else [rows[: len(rows) // 10], *np.array_split(rows[len(rows) // 10 :], batches - 1)]
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        posterior = pt.fit(case.model, case.train._take(first))
        for batch in rest:
            caught.clear()
            posterior.update(case.train._take(batch))
    return posterior, [str(each.message) for each in caught if each.category is pt.FitWarning]


def reference(case: Case) -> pt.Posterior:
    """Gibbs sampling from the planted factors, of which a lower rank takes the largest."""
    start = pt.fit(case.model, case.train, pt.infer.CMM(sweeps=1))
    units, beliefs, rank = start._fitted.units, start._fitted.beliefs, case.model.rank
    sizes = [np.sqrt(np.mean(table**2, 0)) for table in case.factors]
    weights = math.prod(sizes) / units.scale
    truth = {"offset": (case.offset - units.offset) / units.scale}
    for mode, table, size, bias in zip(case.train.modes, case.factors, sizes, case.biases, strict=True):
        balanced = (table / size * weights ** (1 / len(sizes)))[:, np.argsort(-weights)[:rank]]
        truth[f"factor_{mode}"] = np.pad(balanced, ((0, 0), (0, rank - balanced.shape[1])))
        truth[f"bias_{mode}"] = bias / units.scale
    for name, value in truth.items():
        beliefs[name] = replace(beliefs[name], mean=torch.tensor(value))
    for name, belief in beliefs.items():  # the other parameters follow the truth within a sweep
        if name == "noise_precision":
            beliefs[name] = replace(belief, rate=belief.shape * (case.about["noise"] / units.scale) ** 2)
    return pt.fit(case.model, case.train, REFERENCE, init=start)


def error(posterior: pt.Posterior, case: Case) -> float:
    return float(((posterior.predict(case.test)["mean"] - case.test["truth"]) ** 2).mean() ** 0.5)


def coverage(posterior: pt.Posterior, case: Case) -> float:
    """No interval of whole numbers holds exactly 90%, so a tie with a draw counts for its share."""
    if case.about["values"] in ("real", "outliers", "uneven", "skewed"):
        return posterior.score(case.test)["coverage"]
    draws, values = posterior.sample(case.test, 99), case.test["value"].to_numpy()
    rank = (draws < values).sum(0) + np.random.default_rng(0).integers((draws == values).sum(0) + 1)
    return float(np.mean((rank >= 5) & (rank < 95)))


def yardsticks(case: Case) -> dict[str, float]:
    """The errors of the reference, and of the biases alone."""
    biases = pt.fit(pt.Biases(likelihood=case.model.likelihood), case.train, "cmm")
    return {"reference": error(reference(case), case), "biases": error(biases, case)}


def judged(seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    case, began = drawn(seed), time.process_time()
    posterior, said = fitted(case)
    row = {"seed": seed, **case.about, "method": posterior.method, "seconds": time.process_time() - began}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        row |= {"error": error(posterior, case), "coverage": coverage(posterior, case), **yardsticks(case)}
    enough = case.about["a parameter"] < SCARCE and row["error"] <= TIE * row["biases"]
    close = enough or row["error"] <= NEAR * row["reference"]
    return row | {"passed": close and COVERAGE[0] <= row["coverage"] <= COVERAGE[1], "said": " ".join(said)}


def forecast(seed: int) -> dict[str, Any]:
    """A few series with a season, and perhaps a trend, a drift or mixed units. The last season is held out.

    Each series must be forecast about as well as by the better naive forecast, with intervals that hold.
    """
    torch.set_num_threads(1)
    rng = np.random.default_rng([17, seed])
    count, period, seasons = (int(rng.choice(own)) for own in ([2, 5, 12], [7, 12, 24], [4, 8, 20]))
    trend, drift, mixed = (bool(own) for own in rng.random(3) < 0.5)
    t = np.arange(period * (seasons + 1))
    f = sum(
        rng.normal(size=(count, 1)) / k * np.sin(k * math.tau * t / period + rng.uniform(0, 7, (count, 1)))
        for k in (1, 2)
    )
    f += trend * rng.normal(0, 3, (count, 1)) * t / len(t) + drift * rng.normal(0, 0.1, f.shape).cumsum(1)
    units = np.exp(mixed * rng.normal(0, 3, (count, 1)))
    y = units * (rng.normal(f, rng.choice([0.1, 0.3, 1.0])) + rng.normal(0, 10, (count, 1)))
    rows = pd.DataFrame({"series": np.arange(count).repeat(len(t)), "t": np.tile(t, count), "y": y.ravel()})
    kernel = pt.priors.Trend() + pt.priors.Periodic(period, harmonics=3) + pt.priors.Matern(0.5)
    model = pt.Biases(series=kernel, likelihood=pt.likelihoods.Gaussian(by="series" if mixed else None))
    held, began = rows["t"] >= period * seasons, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        posterior = pt.fit(model, pt.Observations.from_frame(rows[~held], ["series"], "y", "t"))
    scores, truth = posterior.score(rows[held], by="series"), y[:, -period:]
    naive = [
        np.sqrt(((truth - own) ** 2).mean(1)) for own in (y[:, [-period - 1]], y[:, -2 * period : -period])
    ]
    ratio, held = scores["rmse"] / np.minimum(*naive), scores["coverage"].mean()
    about = {
        "seed": seed,
        "series": count,
        "period": period,
        "seasons": seasons,
        "trend": trend,
        "drift": drift,
    }
    return about | {
        "values": "mixed units" if mixed else "one unit",
        "batches": 1,
        "seconds": time.process_time() - began,
        "error over the naive's": ratio.mean(),
        "coverage": held,
        "passed": ratio.mean() <= 1 and ratio.max() <= NEAR and held >= LEAST_FORECAST_COVERAGE,
        "said": " ".join(str(each.message) for each in caught),
    }


def report(name: str, table: pd.DataFrame) -> None:
    passed, warned = table["passed"], table["said"] != ""
    print(table[~passed].assign(said=table["said"].str[:50]).round(3).to_string(index=False))
    kinds = table["values"] + np.where(table["batches"] > 1, ", as a stream", "")
    figures = pd.DataFrame(
        {"pass": passed, "fail with no warning": ~passed & ~warned, "pass and warn": passed & warned}
    )
    groups = [("all", figures), *figures.groupby(kinds)]
    publish(
        name,
        ({"values": kind, "tables": len(own), **own.mean().map("{:.1%}".format)} for kind, own in groups),
        keys=0,
    )


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        if sys.argv[1:] != ["forecasts"]:
            numbers = range(*map(int, sys.argv[1:] or [TABLES + FURTHER]))
            report(" ".join(["battery.py", *sys.argv[1:]]), pd.DataFrame(pool.map(judged, numbers)))
        if sys.argv[1:] in ([], ["forecasts"]):
            report("battery.py forecasts", pd.DataFrame(pool.map(forecast, range(FORECASTS))))
