"""The timer: our work beside a peer's, or beside other work of ours, in turns within one run."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch
from joblib.externals.loky import ProcessPoolExecutor
from report import Row

import pyrotensor as pt

Cost = Callable[[], float]


def seconds(work: Callable[..., Any], *arguments: Any, runs: int = 1) -> float:
    """The processor's median time, after a run that loads the compiled loops."""
    times = []
    for _ in range(runs + 1):
        began = time.process_time()
        work(*arguments)
        times.append(time.process_time() - began)
    return statistics.median(times[1:])


def history(model: Any, data: Any, method: Any, **options: Any) -> pd.DataFrame:
    """A fit's history, whose seconds are the processor's, so that other jobs count for little."""
    ahead = time.perf_counter() - time.process_time()  # a fit's first reading is the real clock's
    with mock.patch("time.perf_counter", lambda: ahead + time.process_time()):
        return pt.fit(model, data, method, **options).history


def sweep(model: Any, data: Any, method: Any) -> float:
    """The processor's median time for a sweep, a step or a batch."""
    return float(history(model, data, method)["seconds"].diff().median())


def parallel_sweep(model: Any, data: Any, method: Any, threads: int = 1, **options: Any) -> float:
    """The same by the clock on the wall, which needs a quiet machine."""
    torch.set_num_threads(threads)
    times = pt.fit(model, data, method, **options).history["seconds"]
    torch.set_num_threads(1)
    return float(times.diff().median())


def peak_gigabytes(restart: bool = False) -> float:
    """The most that the process has held. It can `restart` from what it holds now. This needs Linux."""
    if restart:
        Path("/proc/self/clear_refs").write_text("5")
    (line,) = (own for own in Path("/proc/self/status").read_text().splitlines() if own.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e9


def in_processes(*works: Cost) -> float:
    """What the first gives, when each runs in a fresh process of one thread."""
    with ProcessPoolExecutor(len(works), env={"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}) as pool:
        return [job.result() for job in [pool.submit(work) for work in works]][0]  # noqa: RUF015


def pair(work: str, ours: Cost, beside: str, theirs: Cost, unit: str = "s", turns: int = 1) -> Row:
    """A row with the median of each cost over so many turns, and their ratio."""
    return Row(
        {"work": work, "beside": beside},
        lambda _: {"ours": ours(), "theirs": theirs()},
        partial(_cells, unit),
        range(turns),
    )


def _cells(unit: str, costs: pd.DataFrame) -> dict[str, str]:
    medians = costs.median()
    cells = {name: f"{cost:.3g} {unit}" for name, cost in medians.items()}
    return cells | {"ratio": f"{medians['ours'] / medians['theirs']:.2f}"}
