"""One process of a job. Its arguments are a folder, which holds its shard, and the name of the job."""

import os
import signal
import sys
import warnings
from pathlib import Path

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, SVI, Gibbs
from pyrotensor.ops import spectral
from pyrotensor.poutine.cmm_messenger import CMMMessenger

MODES, ENOUGH = ["user", "item", "day"], 500  # so that the start samples its columns
FITS = {
    "cmm": (pt.CP(2), "y", None),
    "tucker": (pt.Tucker(2, likelihood=pt.likelihoods.Gaussian(by="day")), "y", CMM(sweeps=8)),
    "student": (pt.CP(2, time_bins=2, likelihood=pt.likelihoods.StudentT()), "y", CMM(sweeps=3)),
    "ep": (pt.CP(2, likelihood=pt.likelihoods.Probit()), "hit", EP(sweeps=8)),
    "gibbs": (pt.CP(2), "y", Gibbs(warmup=2, draws=4)),
    "gibbs, probit": (
        pt.CP(2, likelihood=pt.likelihoods.Probit()),
        "hit",
        Gibbs(warmup=20, draws=80, chains=1),
    ),
    "svi": (pt.CP(2, factors=pt.priors.Gaussian()), "y", SVI(steps=150)),
}


def fit(name, file, **options):
    model, value, method = FITS[name]
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(model, pt.Observations.read(file, MODES, value, "t"), method, **options)


def die_in_the_fifth_sweep(self, graph, state, sweep=CMMMessenger.sweep):
    if state.sweeps == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return sweep(self, graph, state)


if __name__ == "__main__":
    folder, job, rank, spectral.ENOUGH = Path(sys.argv[1]), sys.argv[2], os.environ["RANK"], ENOUGH
    if job == "killed" and rank == "1":
        CMMMessenger.sweep = die_in_the_fifth_sweep
    shard = folder / f"shard-{rank}.csv"
    fit("tucker", shard, distributed=True, checkpoint=folder / "checkpoint", checkpoint_every=1e-9)
    for name in FITS:
        fit(name, shard, distributed=True).save(folder / f"{name}-{rank}")
