"""Is BCTT's cost linear in the entries and in the times, and how does it compare with SMURFF's?

Each size runs in a process of its own, on one thread. SMURFF comes with the extra `peers`.
"""

import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import torch
from peers import smurff_session
from report import peak_gigabytes, print_table

import pyrotensor as pt

SIZES = [(100_000, 1000), (1_000_000, 1000), (100_000, 10_000), (100_000, 100_000)]  # entries, times


def waves(entries: int, times: int) -> pt.Observations:
    rng = np.random.default_rng(0)
    (i, j), (u, v) = rng.integers(200, size=(2, entries)), rng.normal(size=(2, 200, 2))
    t = np.arange(entries) % times / times
    y = np.sin(6 * t) * u[i, 0] * v[j, 0] + np.cos(6 * t) * u[i, 1] * v[j, 1] + 0.1 * rng.normal(size=entries)
    return pt.Observations.from_frame(pd.DataFrame({"i": i, "j": j, "t": t, "y": y}), ["i", "j"], "y", "t")


def warm_up() -> None:
    """So that no timing includes the imports that torch leaves to their first use."""
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        pt.fit(pt.zoo.BCTT(3), waves(300, 30), pt.infer.CMM(sweeps=1))


def cost(entries: int, times: int) -> tuple[float, float]:
    """The seconds, and the gigabytes beyond the libraries', of the start and ten sweeps of BCTT(3)."""
    warm_up()
    before, data, began = peak_gigabytes(), waves(entries, times), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        pt.fit(pt.zoo.BCTT(3), data, pt.infer.CMM(sweeps=10))
    return time.perf_counter() - began, peak_gigabytes() - before


def growth() -> Iterator[dict[str, str]]:
    costs = {}
    for entries, times in SIZES:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
            seconds, gigabytes = costs[entries, times] = process.submit(cost, entries, times).result()
        tenth = costs.get((entries // 10, times)) or costs.get((entries, times // 10))
        yield {
            "entries": f"{entries:,}",
            "times": f"{times:,}",
            "seconds": f"{seconds:.1f}",
            "GB": f"{gigabytes:.2f}",
            "ratios to a tenth": f"{seconds / tenth[0]:.1f}, {gigabytes / tenth[1]:.1f}" if tenth else "",
        }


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
    print_table(growth())
    print()
    print_table(against_smurff())
