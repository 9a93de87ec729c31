"""LatentClass on the flight counts beside pyttb's cp_apr, its choice of rank, and its cost on a vast shape.

It runs on one thread, and saves the classes' profiles in out/.
"""

import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import torch
from peers import cp_apr
from report import chosen, peak_gigabytes, publish, save

import pyrotensor as pt

MODES = ["carrier", "dest", "month", "hour"]
FLIGHTS = pt.Observations.from_frame(pt.datasets.flights(), MODES, "flights")


def peer() -> Iterator[dict[str, Any]]:
    for seed in range(3):
        began = time.perf_counter()
        posterior = pt.fit(pt.LatentClass(10), FLIGHTS, "em", seed=seed)
        ours, (their_nll, theirs) = time.perf_counter() - began, cp_apr(FLIGHTS, 10, seed)
        yield {
            "seed": seed,
            "our log likelihood": -posterior.score(FLIGHTS)["nll"],
            "cp_apr's": -their_nll,
            "our seconds": f"{ours:.1f}",
            "cp_apr's seconds": round(theirs),
            "ratio": ours / theirs,
        }
    save(pt.plot.profiles(posterior), "profiles")


def ranks() -> Iterator[dict[str, Any]]:
    """On a fiftieth of the flights, where too many classes overfit."""
    rest, few = FLIGHTS.split(0.02, by="flights")
    for rank in (1, 5, 10, 20, 40):
        fits = {method: pt.fit(pt.LatentClass(rank), few, method) for method in ("cmm", "em")}
        yield {"rank": rank} | {f"held-out nll, {name}": own.score(rest)["nll"] for name, own in fits.items()}


def cost(cells: int, size: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    rng, method = np.random.default_rng(0), pt.infer.EM(sweeps=20, restarts=1)
    table = pd.DataFrame(rng.integers(size, size=(cells, 3)), columns=list("abc"))
    with warnings.catch_warnings(action="ignore"):
        pt.fit(pt.LatentClass(10), pt.Observations.from_frame(table[:50], list("abc")), method)
        before, began = peak_gigabytes(), time.perf_counter()
        data = pt.Observations.from_coo(table.to_numpy(), np.ones(cells), (size,) * 3)
        pt.fit(pt.LatentClass(10), data, method)
    figures = {"seconds": f"{time.perf_counter() - began:.1f}", "GB": f"{peak_gigabytes() - before:.2f}"}
    return {"cells": f"10^{round(3 * np.log10(size))}", "non-zeros": f"{cells:,}", **figures}


def growth() -> Iterator[dict[str, Any]]:
    for sizes in ((10**5, 10**3), (10**5, 10**5), (10**6, 10**5)):
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
            yield process.submit(cost, *sizes).result()


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables = {"growth": growth, "ranks": ranks, "peer": peer}
    for name in chosen(tables):
        publish(f"counts.py {name}", tables[name](), keys=0)
