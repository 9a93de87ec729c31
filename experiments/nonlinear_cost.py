"""SBDT's pass over acc beside 100 sweeps of SMURFF, and POND's step as the entries grow. On one thread."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from peers import smurff_session
from report import peak_gigabytes, publish

import pyrotensor as pt


def one_pass() -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load("acc")
    began = time.perf_counter()
    posterior = pt.fit(pt.zoo.SBDT(8), train)
    ours = time.perf_counter() - began
    error, peak = posterior.score(test)["rmse"], peak_gigabytes()
    their_error, theirs = smurff_session(train, test, rank=8, sweeps=100)
    for name, rmse, seconds, gigabytes in (
        ("SMURFF, rank 8, 100 sweeps", their_error, theirs, ""),
        ("SBDT(8), one pass", error, ours, f"{peak:.2f}"),
    ):
        yield {
            "fit": name,
            "RMSE": rmse,
            "seconds": round(seconds),
            "ratio": f"{seconds / theirs:.2f}",
            "peak GB": gigabytes,
        }


def steps() -> Iterator[dict[str, Any]]:
    rng, first = np.random.default_rng(0), None
    for entries in (10**4, 10**5, 10**6):
        data = pt.Observations.from_coo(rng.integers(600, size=(entries, 3)), rng.normal(size=entries))
        with warnings.catch_warnings(action="ignore"):
            seconds = (
                pt.fit(pt.zoo.POND(10), data, pt.infer.SVI(steps=100)).history["seconds"].diff().median()
            )
        first = first or seconds
        yield {
            "entries": f"{entries:,}",
            "ms a step": round(1000 * seconds),
            "ratio": f"{seconds / first:.2f}",
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    publish("nonlinear_cost.py one_pass", one_pass(), keys=0)
    publish("nonlinear_cost.py steps", steps(), keys=0)
