"""The studies of docs/speed.md, in that page's order."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from unittest import mock

import answers
import calls
import curves
import numpy as np
import pandas as pd
import peers
import torch
from parts import Noisy, Pointed
from planted import Planted
from tables import Table, benchmark
from tensorly.decomposition import parafac, tucker
from timer import Cost, in_processes, pair, parallel_sweep, peak_gigabytes, seconds, sweep

import pyrotensor as pt
from pyrotensor import CP, Tucker
from pyrotensor.infer import CMM, EP, Gibbs
from pyrotensor.zoo import POST

DRAWS, MANY_DRAWS = (Gibbs(chains=1, warmup=0, draws=draws) for draws in (8, 300))
METHODS = {"cmm": CMM(sweeps=8), "ep": EP(sweeps=8), "gibbs": DRAWS}
MILLION = 10**6


@cache
def cube(missing: float = 0.0) -> np.ndarray:
    rng = np.random.default_rng(0)
    array = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 150, 10)), optimize=True)
    return np.where(rng.random(array.shape) < missing, np.nan, rng.normal(array, 0.5))


def large(entries: int) -> pt.Observations:
    shape = [size * entries // MILLION for size in (10_000, 4000, 1000)]
    return Planted(shape, entries, 10, factors="shifted")().train


def repeated(entries: int) -> pt.Observations:
    """A tenth of the cells have a second value."""
    frame = large(entries).to_frame()
    again = frame[: entries // 10].copy()
    again.iloc[:, -1] += np.random.default_rng(0).normal(size=len(again))
    return pt.Observations.from_frame(pd.concat([frame, again]), list(frame)[:-1], frame.columns[-1])


def dense_sweep(model: Any, method: Any, missing: float = 0.0) -> Cost:
    return lambda: sweep(model, pt.Observations.from_dense(cube(missing)), method)


def dense_fit(model: Any) -> Cost:
    return lambda: seconds(lambda: pt.fit(model, pt.Observations.from_dense(cube())))


def parafac_sweep(missing: float = 0.0) -> float:
    array, mask = np.nan_to_num(cube(missing)), np.isfinite(cube(missing)) * 1.0 if missing else None
    few, many = (
        seconds(partial(parafac, array, 10, n_iter_max=n, init="random", tol=1e-300, mask=mask))
        for n in (2, 8)
    )
    return (many - few) / 6


def our_sweep(name: str, method: Any, model: Any = None) -> Cost:
    return lambda: sweep(model or curves.model_for(name), benchmark(name).train, method)


def small_sweep(model: Any, method: Any, entries: int, is_plain: bool = False, **options: Any) -> float:
    """On some entries of a 40 x 30 x 20 tensor. One that `is_plain` goes without a plan."""
    data = Planted([40, 30, 20], entries, 3, **options)().train
    with mock.patch("pyrotensor.engine.plan.tables.MOST_ENTRIES", 0) if is_plain else nullcontext():
        return sweep(model, data, method)


def smurff_sweep(name: str) -> float:
    return smurff_median(benchmark(name), curves.RANKS[name], 4)


def smurff_median(table: Table, rank: int, sweeps: int) -> float:
    steps = peers.smurff_steps(*table[:2], rank, (sweeps, sweeps))
    return float(np.median(np.diff([spent for spent, _ in steps])))


def small_table(entries: int) -> Table:
    """SMURFF scores its test rows in each sweep, so they are few."""
    return Table(*Planted([40, 30, 20], entries + 5, 3, replicates=1)().train.split(5 / (entries + 5)))


def gigabytes(data: Callable[[], Any], method: Any) -> Cost:
    """What a fit of CP(10) adds to a process that holds the data and has loaded the compiled loops."""

    def added() -> float:
        pt.fit(CP(10), large(100_000), method)
        table, before = data(), peak_gigabytes(restart=True)
        pt.fit(CP(10), table, method)
        return peak_gigabytes() - before

    return partial(in_processes, added)


def two_processes(entries: int) -> float:
    def shard(folder: str, number: int) -> float:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=number)
        return parallel_sweep(CP(10), large(entries).split(0.5)[number], METHODS["cmm"], distributed=True)

    with tempfile.TemporaryDirectory() as folder:
        return in_processes(partial(shard, folder, 0), partial(shard, folder, 1))


def large_sweep(entries: int, method: str = "cmm") -> Cost:
    return cache(lambda: sweep(CP(10), large(entries), METHODS[method]))


def on_acc(method: str, threads: int) -> float:
    return parallel_sweep(CP(8), benchmark("acc").train, METHODS[method], threads)


@cache
def on_large(entries: int, method: str, threads: int = 1, device: str = "cpu") -> float:
    return parallel_sweep(CP(10), large(entries), METHODS[method], threads, device=device)


def batch(entries: int) -> float:
    """An update of 1,000 rows, by a stream that has seen so many."""
    table = Planted([10_000] * 3, entries, 3, factors="shifted", held_out=30_000)()
    posterior, batches = pt.fit(POST(5), table.train), (table.test[k::30] for k in range(30))
    return seconds(lambda: posterior.update(next(batches)), runs=29)


def importing(modules: str) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    return sum(np.subtract(os.times(), before)[2:4])  # the children's user and system time


def numpy_ranking() -> float:
    users, items = np.split(np.random.default_rng(0).normal(size=(5100, 10)), [100])
    return seconds(lambda: np.argsort(users @ items.T), runs=19)


ONE_MILLION = large_sweep(MILLION)
PARTS = {
    "a Laplace prior": CP(5, factors=pt.priors.Laplace()),
    "a user's Laplace likelihood": CP(5, likelihood=Pointed()),
    "a user's second predictor for the noise": CP(5, likelihood=Noisy()),
}
YES_NO = CP(3, likelihood=pt.likelihoods.Probit())
SMALL_SWEEPS = {
    "CP(3), cmm": partial(small_sweep, CP(3), CMM(sweeps=30), replicates=1),
    "CP(3), ep": partial(small_sweep, CP(3), EP(sweeps=30), replicates=1),
    "CP(3), cmm, with repeated cells": partial(small_sweep, CP(3), CMM(sweeps=30)),
    "Tucker(3), cmm": partial(small_sweep, Tucker(3), CMM(sweeps=30), replicates=1),
    "CP(3), cmm, probit": partial(small_sweep, YES_NO, CMM(sweeps=30), values="Probit"),
    "CP(3), ep, probit": partial(small_sweep, YES_NO, EP(sweeps=30), values="Probit"),
}
STUDIES = {
    "curves": curves.STUDY,
    "sweeps": [
        *(
            pair(
                f"a sweep of gibbs on {entries:,} entries",
                lambda n=entries: sweep(CP(3), small_table(n).train, MANY_DRAWS),
                "SMURFF's",
                lambda n=entries: smurff_median(small_table(n), 3, 150),
                turns=3,
            )
            for entries in (600, 3000)
        ),
        pair(
            "the default fit of 600 entries",
            lambda: seconds(pt.fit, CP(3), small_table(600).train),
            "3,000 of SMURFF's sweeps",
            lambda: 3000 * smurff_median(small_table(600), 3, 150),
            turns=3,
        ),
        *(
            pair(
                f"a sweep of gibbs on {name}",
                our_sweep(name, DRAWS),
                "SMURFF's",
                partial(smurff_sweep, name),
                turns=3,
            )
            for name in curves.RANKS
        ),
        pair(
            "a pass of POST(8) over acc",
            lambda: seconds(pt.fit, POST(8), benchmark("acc").train),
            "SMURFF's sweep",
            partial(smurff_sweep, "acc"),
        ),
    ],
    "small": [
        pair(
            f"a sweep of {name}, on {entries:,} entries",
            partial(cost, entries),
            "the same with no plan",
            partial(cost, entries, is_plain=True),
            turns=3,
        )
        for name, cost in SMALL_SWEEPS.items()
        for entries in (600, 3000)
    ],
    "dense": [
        *(
            pair(
                f"a sweep of {name}, {method}",
                dense_sweep(model, METHODS[method]),
                "`parafac`'s",
                parafac_sweep,
            )
            for name, model in {"CP(10)": CP(10), "Tucker(10)": Tucker(10)}.items()
            for method in ("cmm", "gibbs")
        ),
        pair(
            "a sweep of CP(10), cmm, 30% missing",
            dense_sweep(CP(10), METHODS["cmm"], 0.3),
            "`parafac`'s, with a mask",
            partial(parafac_sweep, 0.3),
            turns=3,
        ),
        pair("the whole fit of CP(10)", dense_fit(CP(10)), "`parafac`", lambda: seconds(parafac, cube(), 10)),
        *(
            pair(
                f"the whole fit of Tucker({r})",
                dense_fit(Tucker(r)),
                "`tucker`",
                lambda r=r: seconds(tucker, cube(), [r] * 3),
                turns=3,
            )
            for r in (5, 10)
        ),
        pair(
            "the memory of CP(10), cmm",
            gigabytes(lambda: pt.Observations.from_dense(cube()), "cmm"),
            "the array",
            lambda: cube().nbytes / 1e9,
            "GB",
        ),
    ],
    "large": [
        pair("a sweep of cmm, ten million entries", large_sweep(10 * MILLION), "a million", ONE_MILLION),
        pair(
            "a sweep of cmm, a million cells, a tenth of them repeated",
            lambda: sweep(CP(10), repeated(MILLION), METHODS["cmm"]),
            "with no repeats",
            ONE_MILLION,
        ),
        pair("a sweep of ep, a million entries", large_sweep(MILLION, "ep"), "cmm's", ONE_MILLION),
        pair(
            "the memory of ep, a million entries",
            gigabytes(partial(large, MILLION), EP(sweeps=2)),
            "cmm's",
            gigabytes(partial(large, MILLION), CMM(sweeps=2)),
            "GB",
        ),
        pair(
            "an update after 2,000,000 entries",
            partial(batch, 2 * MILLION),
            "after 200,000",
            partial(batch, 200_000),
        ),
    ],
    "cores": [
        *(
            pair(f"{name} on acc, two threads", partial(on_acc, name, 2), "one", partial(on_acc, name, 1))
            for name in ("cmm", "gibbs")
        ),
        *(
            pair(f"cmm, ten million entries, {name}", cost, "one", partial(on_large, 10 * MILLION, "cmm"))
            for name, cost in {
                "two threads": partial(on_large, 10 * MILLION, "cmm", 2),
                "two processes": partial(two_processes, 10 * MILLION),
            }.items()
        ),
    ],
    "gpu": [
        pair(
            f"a sweep of {name}, {entries:,} entries",
            partial(on_large, entries, name, device="cuda"),
            "two threads",
            partial(on_large, entries, name, 2),
        )
        for entries in (MILLION, 10 * MILLION)
        for name in METHODS
        if torch.cuda.is_available()
    ],
    "answers": [
        pair(
            "`top` for 100 users of 5,000 items",
            calls.CALLS["top"],
            "NumPy's product and sort",
            numpy_ranking,
            turns=3,
        ),
        pair(
            "`predict` for 20,000 rows",
            calls.CALLS["predict, 20,000 rows"],
            "one row",
            calls.CALLS["predict, 1 row"],
            turns=3,
        ),
        *(
            pair(
                f"`read` of 300,000 rows, labelled by {kind}",
                partial(calls.read, kind == "words"),
                "`pandas.read_csv`",
                partial(calls.read_by_pandas, kind == "words"),
                turns=3,
            )
            for kind in ("numbers", "words")
        ),
        pair(
            "`import pyrotensor`",
            partial(importing, "pyrotensor"),
            "`import pyro, pandas`",
            partial(importing, "pyro, pandas"),
            turns=3,
        ),
    ],
    "draws": answers.STUDY,
    "parts": [
        pair(
            f"{method}, {name}",
            our_sweep("alog", options, model),
            "Gaussian parts",
            our_sweep("alog", options, CP(5)),
        )
        for name, model in PARTS.items()
        for method, options in METHODS.items()
    ],
}
