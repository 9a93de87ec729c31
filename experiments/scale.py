"""On one thread, what do a pass and a prediction cost, and how does a sweep grow with the entries?"""

import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from report import chosen, peak_gigabytes, print_table, synthetic

import pyrotensor as pt

RANK = 10


def seconds(work: Callable[[], Any], runs: int = 3) -> float:
    """The median, after one run that loads the compiled loops."""
    times = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def beside_smurff() -> None:
    from peers import smurff_steps  # here, or the peers would count toward a sweep's memory

    train, test = pt.datasets.load("acc")
    sweep = float(np.median(np.diff([own for own, _ in smurff_steps(train, test, 8, (6, 6))])))
    posterior, rows = pt.fit(pt.CP(8), train, "adf"), train.to_frame()[: 10**6]
    times = {
        "a sweep of SMURFF": sweep,
        "a pass of POST(8)": seconds(lambda: pt.fit(pt.zoo.POST(8), train)),
        "a pass of CP(8), with biases": seconds(lambda: pt.fit(pt.CP(8), train, "adf")),
        "a million rows, with intervals": seconds(lambda: posterior.predict(rows)),
    }
    print_table(
        {"on acc": name, "seconds": f"{s:.2f}", "SMURFF sweeps": f"{s / sweep:.1f}"}
        for name, s in times.items()
    )


def sweep_of(entries: int, method: Any) -> tuple[float, float]:
    """The seconds of a sweep, and the process's peak memory."""
    warnings.simplefilter("ignore", pt.FitWarning)
    torch.set_num_threads(1)
    history = pt.fit(pt.CP(RANK), synthetic(entries), method).history
    return history["seconds"].diff().median(), peak_gigabytes()


def growth() -> None:
    cmm, ep = pt.infer.CMM(sweeps=8), pt.infer.EP(sweeps=3)
    runs = [(10**6, cmm), (10**7, cmm), (10**6, ep), (2 * 10**6, ep)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = pool.starmap(sweep_of, runs, chunksize=1)
    print_table(
        {
            "method": method._name,
            "entries": f"{entries:,}",
            "seconds a sweep": sweep,
            "peak GB": f"{peak:.2f}",
        }
        for (entries, method), (sweep, peak) in zip(runs, results, strict=True)
    )
    print(f"\nTen times the entries take {results[1][0] / results[0][0]:.1f} times as long.\n")
    limits(results[1][0], 10**7)


def limits(sweep: float, entries: int, modes: int = 3) -> None:
    """A sweep passes over the entries once for each mode and once for the variance, with both moments."""
    numbers = entries * (modes + 1) * modes * (RANK + RANK * (RANK + 1) // 2)  # each is read, and used once
    square, long = torch.rand(1500, 1500).double(), torch.rand(2**26).double()
    rates = {
        "arithmetic, at a matrix product's rate": (numbers, 2 * 1500**3 / seconds(lambda: square @ square)),
        "reading the rows, at main memory's rate": (8 * numbers, 8 * len(long) / seconds(long.sum)),
    }
    print_table(
        {
            "limit": name,
            "billions a second": f"{rate / 1e9:.1f}",
            "seconds": work / rate,
            "the sweep over it": f"{sweep * rate / work:.1f}",
        }
        for name, (work, rate) in rates.items()
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)
    torch.set_num_threads(1)
    for name in chosen(["beside_smurff", "growth"]):
        globals()[name]()
        print()
