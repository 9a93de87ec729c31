"""Is the default fit right, or does it say that it is not? Planted tables of every ordinary kind.

The reference is Gibbs sampling that starts at the truth. out/battery.csv has each table's recipe and result.
"""

import hashlib
import io
import json
import math
import tempfile
import time
import warnings
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy
from planted import KINDS, seasonal, varied
from report import Row
from scores import error_from_truth
from tables import Table

import pyrotensor as pt

NEAR, COVERAGE = 1.5, (0.82, 0.96)  # the error as a multiple of the reference's, and the 90% intervals' share
LEAST_FORECAST_COVERAGE = 0.75  # the errors of one forecast go together
MOST = 30_000  # entries
SLACK = 0.01  # by which a coverage may be further out than that of a reference that misses too
SCARCE = 5  # entries a parameter, below which it is enough to match the biases
TIE = 1.01  # two fits of the biases alone differ by less
REFERENCE = pt.infer.Gibbs(warmup=20, draws=80, chains=1)
CONTINUOUS = ("Gaussian", "Gaussian(noise=)", "StudentT", "LogNormal")
OTHERS = [name for name in KINDS if name not in ("Gaussian", "StudentT", "Probit", "Poisson")]


def fitted(model: pt.Decomposition | None, train: pt.Observations, batches: int) -> tuple[Any, str]:
    """The default fit, or for a stream that of its first tenth and then updates, with the last warnings."""
    rows, first, rest = train.to_frame(), train, []
    if batches > 1:
        opening, later = rows[: len(rows) // 10], np.arange(len(rows) // 10, len(rows))
        rest = [rows.iloc[own] for own in np.array_split(later, batches - 1)]
        if "trials" in rows:
            first = pt.Observations.from_frame(opening, train.modes, "value", exposure="trials")
        else:
            first = pt.Observations.from_coo(
                opening[list(train.modes)], opening["value"], [*train.size.values()]
            )
    with warnings.catch_warnings(record=True, action="always") as caught:
        posterior = pt.auto(first, effort="quick") if model is None else pt.fit(model, first)
        for batch in rest:
            caught.clear()
            posterior.update(batch)
    return posterior, " ".join(str(each.message) for each in caught if each.category is pt.FitWarning)


def at_the_truth(model: pt.Decomposition, table: Table, noise: float, like: Any) -> Any:
    """A posterior whose means are the planted ones, of which a lower rank takes the largest components.

    No call sets a belief, so this edits a saved file of a fit that goes on from `like`.
    Its layout is in docs/reference/format.md.
    """
    with tempfile.TemporaryDirectory() as folder:
        pt.fit(model, table.train, pt.infer.CMM(sweeps=1), init=like).save(f"{folder}/start")
        with safetensors.safe_open(f"{folder}/start", "numpy") as file:
            header = json.loads(file.metadata()["pyrotensor"])
        saved = safetensors.numpy.load_file(f"{folder}/start")
    (factors, biases, offset), scale = table.truth, header["units"]["scale"]
    sizes = [np.sqrt(np.mean(factor**2, 0)) for factor in factors]
    weights = math.prod(sizes) / scale
    means = {"offset": np.array((offset - header["units"]["offset"]) / scale)}
    for (mode, labels), factor, size, bias in zip(
        table.train.labels.items(), factors, sizes, biases, strict=True
    ):
        balanced = (factor / size * weights ** (1 / len(sizes)))[labels][
            :, np.argsort(-weights)[: model.rank]
        ]
        means[f"factor_{mode}"] = np.pad(balanced, ((0, 0), (0, model.rank - balanced.shape[1])))
        means[f"bias_{mode}"] = bias[labels] / scale
    for site, mean in means.items():
        saved[f"beliefs/{site}/mean"][...] = mean
    if "noise_precision" in header["sites"]:  # the other parameters follow the truth within a sweep
        saved["beliefs/noise_precision/rate"][...] = (
            saved["beliefs/noise_precision/shape"] * (noise / scale) ** 2
        )
    header["digest"] = hashlib.sha256(b"".join(saved[name].tobytes() for name in sorted(saved))).hexdigest()
    return pt.load(io.BytesIO(safetensors.numpy.save(saved, {"pyrotensor": json.dumps(header)})))


def coverage(posterior: Any, test: pd.DataFrame, values: str) -> float:
    """No interval of whole numbers holds exactly 90%, so a tie with a draw counts for its share."""
    if values in CONTINUOUS:
        return posterior.score(test)["coverage"]
    draws, values = posterior.sample(test, 99), test["value"].to_numpy()
    rank = (draws < values).sum(0) + np.random.default_rng(0).integers((draws == values).sum(0) + 1)
    return float(np.mean((rank >= 5) & (rank < 95)))


def judged(seed: int, others: bool = False) -> dict[str, Any]:
    """With `others`, the seeds take turns among the likelihoods that ordinary tables lack."""
    recipe, rank, batches = varied(rng := np.random.default_rng([14, seed]), MOST)
    recipe = replace(recipe, values=OTHERS[seed % len(OTHERS)]) if others else recipe
    table, likelihood = recipe(rng), KINDS[recipe.values].likelihood
    model, began = pt.CP(rank, likelihood=likelihood), time.process_time()
    posterior, said = fitted(model, table.train, batches)
    row = asdict(recipe) | {"fitted": rank, "batches": batches, "seconds": time.process_time() - began}
    with warnings.catch_warnings(action="ignore"):
        reference = pt.fit(
            model, table.train, REFERENCE, init=at_the_truth(model, table, recipe.noise, posterior)
        )
        biases = pt.fit(pt.Biases(likelihood=likelihood), table.train, "cmm")
        ours, ideal, plain = (error_from_truth(fit, table) for fit in (posterior, reference, biases))
        held = coverage(posterior, table.test, recipe.values)
        low, high = COVERAGE
        if not low <= held <= high:
            ideal_held = coverage(reference, table.test, recipe.values)
            low, high = min(low, ideal_held - SLACK), max(high, ideal_held + SLACK)
    scarce = round(len(table.train) / (rank * sum(recipe.shape)), 1) < SCARCE
    close = ours <= NEAR * ideal or (scarce and ours <= TIE * plain)
    row |= {"method": posterior.method, "error": ours, "reference": ideal, "biases": plain, "coverage": held}
    row |= {"entries": len(table.train), "r_hat": posterior.history.iloc[-1].get("r_hat")}
    return row | {"passed": close and low <= held <= high, "said": said}


def forecast(seed: int, is_auto: bool = False) -> dict[str, Any]:
    """The last season must be forecast about as well as by the better naive forecast, in each series."""
    y, period, mixed = seasonal(np.random.default_rng([17, seed]))
    rows = pd.DataFrame(y).stack().rename_axis(["series", "t"]).reset_index(name="y")
    kernel = pt.priors.Trend() + pt.priors.Periodic(period, harmonics=3) + pt.priors.Matern(0.5)
    model = pt.Biases(series=kernel, likelihood=pt.likelihoods.Gaussian(by="series" if mixed else None))
    future = rows["t"] >= y.shape[1] - period
    began = time.process_time()
    posterior, said = fitted(
        None if is_auto else model, pt.Observations.from_frame(rows[~future], ["series"], "y", "t"), 1
    )
    seconds = time.process_time() - began
    scores, truth = posterior.score(rows[future], by="series"), y[:, -period:]
    naive = [
        np.sqrt(((truth - own) ** 2).mean(1)) for own in (y[:, [-period - 1]], y[:, -2 * period : -period])
    ]
    ratio, held = scores["rmse"] / np.minimum(*naive), scores["coverage"].mean()
    passed = ratio.mean() <= 1 and ratio.max() <= NEAR and held >= LEAST_FORECAST_COVERAGE
    about = {"shape": y.shape, "period": period, "mixed units": mixed, "seconds": seconds}
    return about | {"error over the naive's": ratio.mean(), "coverage": held, "passed": passed, "said": said}


def shares(results: pd.DataFrame) -> dict[str, str]:
    passed, warned = results["passed"], results["said"] != ""
    outcomes = {"pass": passed, "fail with no warning": ~passed & ~warned}
    outcomes["passes that warn"] = warned[passed]
    cells = {"tables": str(len(results))} | {name: f"{each.mean():.1%}" for name, each in outcomes.items()}
    return cells | {"median seconds": f"{results['seconds'].median():.2f}"}


STUDY = [
    Row({"kind": "ordinary tables"}, judged, shares, range(4000, 4500)),
    Row(
        {"kind": "other likelihoods"}, partial(judged, others=True), shares, range(500, 500 + 5 * len(OTHERS))
    ),
    Row({"kind": "forecasts by one model"}, forecast, shares, range(40)),
    Row({"kind": "forecasts by `auto`"}, partial(forecast, is_auto=True), shares, range(40)),
]
