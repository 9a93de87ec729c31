"""How near ep comes to the sampler. Name some studies, or none for all."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from planted import Planted
from report import publish
from scores import Column, Grid, study
from tables import Table

import pyrotensor as pt
from pyrotensor.likelihoods import Gaussian, Probit

SAMPLER = pt.infer.Gibbs(warmup=300, draws=600, chains=2)
FIXED: dict[str, Any] = {"factors": pt.priors.Gaussian(), "bias": False}


def beside_the_sampler(method: str, model: Any, table: Table, seed: int) -> dict[str, float]:
    ours, exact = (pt.fit(model, table.train, each, seed=seed) for each in (method, SAMPLER))
    found, wanted = (each.predict(table.test) for each in (ours, exact))
    return {
        "ratio": (found["mean_std"] / wanted["mean_std"]).median(),
        "distance": np.sqrt(np.mean(((found["mean"] - wanted["mean"]) / wanted["mean_std"]) ** 2)),
        "loss": ours.score(table.test)["nll"] - exact.score(table.test)["nll"],
    }


def spare(shape: tuple[int, ...], entries: int, values: str = "Gaussian", kind: type = pt.CP) -> Grid:
    """A table of rank 2, fitted at up to three times that."""
    name = f"{entries:,} of {' x '.join(map(str, shape))}" + ", yes/no" * (values == "Probit")
    fitted = partial(kind, likelihood=Probit() if values == "Probit" else Gaussian())
    fixed = FIXED | ({"core": FIXED["factors"]} if kind is pt.Tucker else {})
    models = {f"{kind.__name__}({rank}), `Gaussian()` priors": fitted(rank, **fixed) for rank in (3, 6)}
    models[f"{kind.__name__}(6)"] = fitted(6)
    table = Planted(shape, entries, 2, values, held_out=500)
    return Grid({name: table}, models, {"ep": partial(beside_the_sampler, "ep")})


def serology(samples: int, seed: int) -> Table:
    import tensorly.datasets  # it is slow to import

    tensor = np.asarray(tensorly.datasets.load_covid19_serology().tensor)
    some = np.random.default_rng(seed).choice(len(tensor), samples, replace=False)
    return Table(*pt.Observations.from_dense(tensor[some]).split(0.5))


STUDIES = {
    "spare": study(
        spare((20, 12, 8), 700),
        spare((100, 20, 10), 5000),
        spare((80, 50), 2000),
        spare((12, 10, 8, 6), 1500),
        spare((25, 15, 10), 2000, "Probit"),
        spare((80, 50), 2500, "Probit"),
        spare((20, 15, 10), 1200, kind=pt.Tucker),
        columns=[
            Column("std ratio", lambda run: run.scores["ratio"], ".2f", span=True),
            Column("nll less the sampler's", lambda run: run.scores["loss"], "+.3f"),
        ],
        seeds=2,
    ),
    "means": study(
        Grid(
            {f"serology, {samples} samples": partial(serology, samples) for samples in (60, 438)},
            [pt.CP(2, **FIXED)],
            {method: partial(beside_the_sampler, method) for method in ("ep", "cmm")},
        ),
        columns=[Column("distance", lambda run: run.scores["distance"], ".2f", span=True)],
        seeds=3,
        wide=True,
    ),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or STUDIES:
        publish(f"propagation.py {name}", STUDIES[name])
