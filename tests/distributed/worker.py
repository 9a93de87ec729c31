"""One process of a job. Its arguments are a folder, which holds its shard, and the name of the job."""

import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, SVI, Gibbs
from pyrotensor.poutine.cmm_messenger import CMMMessenger

MODES = ["user", "item", "day"]
SIZES = pd.DataFrame({"size": np.arange(12.0)}, [f"item{k}" for k in range(12)])
OPTIONS = {"weighted": {"weight": "weight"}, "side": {"covariates": ["weight"], "features": {"item": SIZES}}}
FITS = {
    "cmm": (pt.CP(2), "y", None),
    "tucker": (pt.Tucker(2, likelihood=pt.likelihoods.Gaussian(by="day")), "y", CMM(sweeps=8)),
    "student": (pt.CP(2, time_bins=2, likelihood=pt.likelihoods.StudentT()), "y", CMM(sweeps=3)),
    "weighted": (pt.CP(2), "y", CMM(sweeps=3)),
    "side": (pt.CP(2), "y", CMM(sweeps=3)),
    "ep": (pt.CP(2, likelihood=pt.likelihoods.Probit()), "hit", EP(sweeps=8)),
    "gibbs": (pt.CP(2), "y", Gibbs(warmup=2, draws=4)),
    "gibbs, probit": (
        pt.CP(2, likelihood=pt.likelihoods.Probit()),
        "hit",
        Gibbs(warmup=20, draws=80, chains=1),
    ),
    "svi": (pt.CP(2, factors=pt.priors.Gaussian()), "y", SVI(steps=120)),
}


def fit(name, file, **options):
    """In one process the default may be another method, so there it is named."""
    model, value, method = FITS[name]
    method = method if method or options.get("distributed") else "cmm"
    data = pt.Observations.read(file, MODES, value, "t", **OPTIONS.get(name, {}))
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(model, data, method, **options)


def fit_long(part=slice(None), **options):
    """So many entries that the start samples its columns, and so weak a signal that the sample matters."""
    rng, size, entries = np.random.default_rng(0), 60, 530_000
    cells, factors = rng.integers(size, size=(entries, 2)), rng.normal(size=(2, size))
    values = 0.02 * factors[0, cells[:, 0]] * factors[1, cells[:, 1]] + rng.normal(size=entries)
    data = pt.Observations.from_coo(cells[part], values[part], (size, size))
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(
            pt.CP(1, bias=False, likelihood=pt.likelihoods.Gaussian(1.0)), data, CMM(sweeps=1), **options
        )


def fit_one_repeat(part=slice(None), **options):
    """Only the first two entries share a cell, and so only one shard has weights."""
    cells = np.stack(np.unravel_index([0, *range(399)], (20, 20)), 1)
    values = cells.prod(1) / 100 + np.random.default_rng(0).normal(size=400)
    data = pt.Observations.from_coo(cells[part], values[part], (20, 20))
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(pt.CP(1), data, CMM(sweeps=2), **options)


def die_in_the_fifth_sweep(self, graph, sweep=CMMMessenger.sweep):
    if self.state.sweeps == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return sweep(self, graph)


if __name__ == "__main__":
    folder, job, rank = Path(sys.argv[1]), sys.argv[2], os.environ["RANK"]
    if job == "killed" and rank == "1":
        CMMMessenger.sweep = die_in_the_fifth_sweep
    shard = folder / f"shard-{rank}.csv"
    fit("tucker", shard, distributed=True, checkpoint=folder / "checkpoint", checkpoint_every=1e-9)
    for name in FITS:
        fit(name, shard, distributed=True).save(folder / f"{name}-{rank}")
    part = slice(150) if rank == "0" else slice(150, None)
    fit_one_repeat(part, distributed=True).save(folder / f"repeat-{rank}")
    part = slice(200_000) if rank == "0" else slice(200_000, None)
    fit_long(part, distributed=True).save(folder / f"long-{rank}")
