"""What the experiments share: the trivial baselines, the peak memory, and their output."""

import math
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import pyrotensor as pt
from pyrotensor.models import Biases
from pyrotensor.posterior.predict.scores import auc

ROOT = Path(__file__).parents[1]
OUT = ROOT / "out"
Curve = list[tuple[float, float]]  # seconds, and the test RMSE or AUC


def chosen(options: Any) -> list[Any]:
    """Those that the command line names, or all of them if it names none."""
    return [option for option in options if str(option) in sys.argv] or list(options)


def load(name: str) -> tuple[pt.Observations, pt.Observations]:
    """Fold 0 of a benchmark, or the demo's split of the flights."""
    if name != "flights":
        return pt.datasets.load(name)
    cells = pt.datasets.flights().query("flights >= 10")
    return pt.Observations.from_frame(cells, ["carrier", "dest", "month", "hour"], "delay").split()


def synthetic(
    entries: int, shape: tuple[int, ...] = (20_000, 10_000, 1000), rank: int = 10, part: int = 0
) -> pt.Observations:
    """A noisy CP tensor, at random cells. Each `part` has other cells of the same tensor."""
    truth, rng, values = np.random.default_rng(0), np.random.default_rng(1 + part), np.zeros(entries)
    cells = np.stack([rng.integers(size, size=entries, dtype=np.int32) for size in shape], 1)
    for _ in range(rank):
        values += math.prod(truth.normal(0.5, 1, size)[own] for size, own in zip(shape, cells.T, strict=True))
    return pt.Observations.from_coo(cells, values + rng.normal(size=entries), shape)


def is_yes_no(data: pt.Observations) -> bool:
    return bool((data.values.square() == data.values).all())


def error(predictions: np.ndarray, test: pt.Observations) -> float:
    """The RMSE, or for yes/no values the AUC."""
    values = test.values.numpy()
    return (
        auc(predictions, values == 1)
        if is_yes_no(test)
        else float(np.average((predictions - values) ** 2, weights=test._weights) ** 0.5)
    )


def error_of_the_mean(train: pt.Observations, test: pt.Observations) -> float:
    mean = np.average(train.values, weights=train._weights)
    return float(np.average((test.values - mean).square(), weights=test._weights) ** 0.5)


def baselines(train: pt.Observations, test: pt.Observations, likelihood: Any) -> dict[str, float]:
    """The RMSE, or for yes/no values the AUC, of the training mean and of biases alone."""
    score = pt.fit(Biases(likelihood=likelihood), train).score(test)
    if "auc" in score:
        return {"the mean": 0.5, "biases": score["auc"]}
    return {"the mean": error_of_the_mean(train, test), "biases": score["rmse"]}


def peak_gigabytes(restart: bool = False) -> float:
    """The most that the process has held. It can `restart` from what it holds now. This needs Linux."""
    if restart:
        Path("/proc/self/clear_refs").write_text("5")
    (line,) = (own for own in Path("/proc/self/status").read_text().splitlines() if own.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e9


def in_a_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A fresh one, which has one thread."""
    os.environ |= {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def save(figure: Any, name: str) -> None:
    OUT.mkdir(exist_ok=True)
    figure.savefig(OUT / f"{name}.png", dpi=120)
    print(f"\nSaved out/{name}.png")


def publish(name: str, rows: Iterable[dict[str, Any]], keys: int = 1) -> None:
    """Print a Markdown table, each row as soon as it is known, and write it into the manual."""
    lines = []
    print(f"\n<!-- {name} -->")
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        new = [f"| {' | '.join(row)} |", f"|{'---|' * len(row)}"] * (not lines) + [f"| {' | '.join(cells)} |"]
        print(*new, sep="\n", flush=True)
        lines += new
    write_table(name, lines, keys)


def write_table(name: str, lines: list[str], keys: int) -> None:
    """In place of the table below the comment `name`, on any page.

    A run of some cases keeps the rows of the others, which differ from its own in their first `keys` cells.
    With no keys, the whole table is replaced.
    """

    def merged(match: re.Match[str]) -> str:
        old = match[1].splitlines()
        kept = old[2:] if keys and old[:1] == lines[:1] else []
        rows = {tuple(row.split("|")[1 : keys + 1]) or row: row for row in [*kept, *lines[2:]]}
        return "\n".join([f"<!-- {name} -->", "", *lines[:2], *rows.values(), ""])

    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")] if lines else ():
        text = page.read_text()
        if (new := re.sub(rf"<!-- {re.escape(name)} -->\n\n((?:\|.*\n)*)", merged, text)) != text:
            page.write_text(new)
