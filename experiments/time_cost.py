"""How long does BCTT take on movielens, beside SMURFF? That comes with the extra `peers`."""

import warnings
from collections.abc import Iterator

import torch
from peers import smurff_session
from report import publish

import pyrotensor as pt


def warm_up() -> None:
    """So that no timing includes the imports that torch leaves to their first use."""
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        pt.fit(pt.zoo.BCTT(3), pt.datasets.load("movielens")[1], pt.infer.CMM(sweeps=1))


def against_smurff() -> Iterator[dict[str, object]]:
    train, test = pt.datasets.load("movielens")
    runs = {"SMURFF, rank 10, 100 sweeps": smurff_session(train, test, rank=10, sweeps=100)}
    theirs = runs["SMURFF, rank 10, 100 sweeps"][1]
    warm_up()
    for name, method in {"to convergence": None, "10 sweeps": pt.infer.CMM(sweeps=10)}.items():
        with warnings.catch_warnings(action="ignore"):
            posterior = pt.fit(pt.zoo.BCTT(3), train, method)
        runs[f"BCTT(3), {name}"] = posterior.score(test)["rmse"], posterior.history["seconds"].iloc[-1]
    for name, (error, seconds) in runs.items():
        yield {"fit": name, "RMSE": error, "seconds": f"{seconds:.1f}", "ratio": f"{seconds / theirs:.2f}"}


if __name__ == "__main__":
    publish("time_cost.py", against_smurff(), keys=0)
