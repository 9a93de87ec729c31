"""Each kind of work beside a peer's, in one run. The arguments name some parts. It needs two idle cores."""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from report import chosen, in_a_process, peak_gigabytes, publish, synthetic
from threadpoolctl import threadpool_limits

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, Gibbs

Rows = Iterator[dict[str, Any]]
RANK, SIDE, SHAPE = 10, 150, (10_000, 4000, 1000)
DRAWS = Gibbs(chains=1, warmup=0, draws=8)
PROBIT = pt.likelihoods.Probit()


def row(work: str, ours: float, peer: str, theirs: float, target: float, unit: str = "s") -> dict[str, Any]:
    figures = {"ours": f"{ours:.3g} {unit}", "beside": peer, "theirs": f"{theirs:.3g} {unit}"}
    return {"work": work, **figures, "ratio": f"{ours / theirs:.2f}", "the aim": f"{target:.3g}"}


def seconds(work: Callable[[], Any], runs: int = 3) -> float:
    """The median, after one run that loads the compiled loops."""
    times = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def sweep(model: Any, data: pt.Observations, method: Any, threads: int = 1, **options: Any) -> float:
    torch.set_num_threads(threads)
    history = pt.fit(model, data, method, **options).history
    torch.set_num_threads(1)
    return float(history["seconds"].diff().median())


def cube(noise: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    array = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, SIDE, RANK)), optimize=True)
    return array + rng.normal(0, noise, array.shape)


def held_by_a_fit(model: Any, method: Any) -> float:
    """The gigabytes that the process gains, beyond the array and the loaded libraries."""
    array = cube(0.5)
    pt.fit(model, pt.Observations.from_dense(array[:66, :66, :66]), method)
    before = peak_gigabytes(restart=True)
    pt.fit(model, pt.Observations.from_dense(array), method)
    return peak_gigabytes() - before


def dense() -> Rows:
    from tensorly.decomposition import parafac, tucker

    def their_sweep(decompose: Any, rank: Any, **options: Any) -> float:
        few, many = (
            seconds(partial(decompose, array, rank, n_iter_max=n, init="random", tol=1e-300, **options), 1)
            for n in (2, 8)
        )
        return (many - few) / 6

    def whole(model: Any, array: np.ndarray) -> None:
        pt.fit(model, pt.Observations.from_dense(array))

    data = pt.Observations.from_dense(array := cube(0.5))
    theirs = their_sweep(parafac, RANK)
    for model in (pt.CP(RANK), pt.Tucker(5), pt.Tucker(RANK)):
        for method in (CMM(sweeps=8), DRAWS):
            yield row(
                f"a sweep of {named(model)}, {method._name}",
                sweep(model, data, method),
                "`parafac`'s sweep",
                theirs,
                2,
            )
    for noise in (0.5, 0.0):
        own = cube(noise)
        ours, theirs = seconds(partial(whole, pt.CP(RANK), own), 1), seconds(partial(parafac, own, RANK), 1)
        yield row(f"the whole fit of CP(10), noise {noise}", ours, "`parafac`", theirs, 1)
    for rank in (5, RANK):
        ours, theirs = (
            seconds(partial(whole, pt.Tucker(rank), array), 1),
            seconds(partial(tucker, array, [rank] * 3), 1),
        )
        yield row(f"the whole fit of Tucker({rank})", ours, "`tucker`", theirs, 1)
    for model, method in ((pt.CP(RANK), None), (pt.CP(RANK), DRAWS), (pt.Tucker(RANK), CMM(sweeps=3))):
        held, name = in_a_process(held_by_a_fit, model, method), method._name if method else "cmm"
        yield row(f"the memory of {named(model)}, {name}", held, "the array", array.nbytes / 1e9, 4, "GB")
    mask = np.random.default_rng(1).random(array.shape) > 0.3
    data, theirs = (
        pt.Observations.from_dense(np.where(mask, array, np.nan)),
        their_sweep(parafac, RANK, mask=mask * 1.0),
    )
    yield row(
        "a sweep of CP(10), 30% missing",
        sweep(pt.CP(RANK), data, CMM(sweeps=6)),
        "`parafac`'s masked sweep",
        theirs,
        0.5,
    )


def named(model: Any) -> str:
    return f"{type(model).__name__}({model.rank})"


def sweeps() -> Rows:
    from peers import smurff_steps

    for name, rank in {"alog": 10, "movielens": 10, "dblp-binary": 10, "acc": 8}.items():
        train, test = pt.datasets.load(name)
        theirs = float(np.median(np.diff([own for own, _ in smurff_steps(train, test, rank, (4, 4))])))
        model = pt.CP(rank, likelihood=PROBIT) if name == "dblp-binary" else pt.CP(rank)
        yield row(f"a sweep of gibbs on {name}", sweep(model, train, DRAWS), "SMURFF's", theirs, 0.5)
    yield row(
        "a pass of POST(8) over acc",
        seconds(partial(pt.fit, pt.zoo.POST(8), train), 1),
        "SMURFF's sweep",
        theirs,
        3,
    )
    data = synthetic(10**6, SHAPE)
    for model in (pt.CP(RANK), pt.Tucker(5)):
        ours, theirs = (sweep(model, data, method(sweeps=4)) for method in (EP, CMM))
        yield row(
            f"a sweep of ep, {named(model)}, a million entries",
            ours,
            "cmm's",
            theirs,
            4 if model.rank == RANK else 3,
        )


def short_fit(entries: int, method: Any, counts: tuple[int, ...] = (1,)) -> tuple[float, ...]:
    """Its seconds, the process's peak memory, and the seconds of a sweep on each count of threads."""
    pt.fit(pt.CP(RANK), synthetic(50_000, SHAPE), method)
    data, began = synthetic(entries, tuple(size * entries // 10**6 for size in SHAPE)), time.perf_counter()
    each = [sweep(pt.CP(RANK), data, method)]
    whole, peak = time.perf_counter() - began, peak_gigabytes()
    return whole, peak, *each, *(sweep(pt.CP(RANK), data, method, count) for count in counts[1:])


def large() -> Rows:
    acc = pt.datasets.load("acc")[0]
    for method in (CMM(sweeps=12), DRAWS):
        one, two = (sweep(pt.CP(8), acc, method, count) for count in (1, 2))
        yield row(f"a sweep of {method._name} on acc, two threads", two, "one thread", one, 1 / 1.6)
    small = in_a_process(short_fit, 10**6, CMM(sweeps=6))
    whole, peak, one, two = in_a_process(short_fit, 10**7, CMM(sweeps=6), (1, 2))
    yield row("a sweep of cmm, ten million entries, two threads", two, "one thread", one, 1 / 1.6)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        __file__,
        "shard",
    ]
    shared = float(subprocess.run(launch, capture_output=True, check=True).stdout.split()[-1])
    yield row("the same in two processes of one thread", shared, "one process", one, 1 / 1.6)
    yield row("a fit of six cmm sweeps, ten million entries", whole, "a million", small[0], 12)
    yield row("its peak memory", peak, "the aim", 3, 1, "GB")
    yield row("that of ep", in_a_process(short_fit, 10**7, EP(sweeps=2))[1], "the aim", 6, 1, "GB")


def shard() -> None:
    """One of two processes, which makes only its own half of the entries."""
    torch.distributed.init_process_group("gloo")
    number = torch.distributed.get_rank()
    data = synthetic(10**7 // 2, tuple(10 * size for size in SHAPE), part=number)
    each = sweep(pt.CP(RANK), data, CMM(sweeps=6), distributed=True)
    print(each if number == 0 else "", end="\n" * (number == 0))


def in_python(timed: str, before: str = "") -> float:
    code = (
        f"import time; {before or 'pass'}; t = time.perf_counter(); {timed}; print(time.perf_counter() - t)"
    )
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def answers() -> Rows:
    rng, folder = np.random.default_rng(0), Path(tempfile.mkdtemp())
    frame = pd.DataFrame(
        {"user": rng.integers(20_000, size=300_000), "item": rng.integers(5000, size=300_000)}
    )
    frame["y"] = rng.normal(size=len(frame))
    posterior = pt.fit(pt.CP(RANK), pt.Observations.from_frame(frame, ["user", "item"], "y"), CMM(sweeps=3))
    users, items, one = rng.normal(size=(100, RANK)), rng.normal(size=(5000, RANK)), frame[:1]
    theirs, ours = (
        seconds(lambda: np.argsort(users @ items.T), 30),
        seconds(partial(posterior.top, frame[:100], "item"), 30),
    )
    yield row("`top` for 100 users of 5,000 items", ours, "NumPy's product and sort", theirs, 5)
    yield row(
        "`predict` for one row", 1000 * seconds(partial(posterior.predict, one), 99), "the aim", 2.6, 1, "ms"
    )
    posterior.save(folder / "model")
    loaded = f"import pyrotensor; fit = pyrotensor.load({str(folder / 'model')!r})"
    yield row(
        "the first `predict` after `load`",
        in_python("fit.predict(dict(user=1, item=1))", loaded),
        "the aim",
        0.2,
        1,
    )
    ours, theirs = np.median(
        [[in_python("import pyrotensor"), in_python("import pyro, pandas")] for _ in range(3)], 0
    )
    yield row("`import pyrotensor`", ours, "`import pyro, pandas`", theirs, 1.2)
    for kind, table in {
        "numbers": frame,
        "words": frame.assign(user=frame["user"].map("user {}".format)),
    }.items():
        table.to_csv(folder / "table.csv", index=False)
        ours, theirs = (
            seconds(partial(*call), 5)
            for call in (
                (pt.Observations.read, folder / "table.csv", ["user", "item"], "y"),
                (pd.read_csv, folder / "table.csv"),
            )
        )
        yield row(f"`read` of 300,000 rows, labelled by {kind}", ours, "`pandas.read_csv`", theirs, 3)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # the fits are cut short on purpose
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for part in ["shard"] if "shard" in sys.argv else chosen(["dense", "sweeps", "large", "answers"]):
            shard() if part == "shard" else publish(f"speed.py {part}", globals()[part]())
