"""What the experiments share: the trivial baselines, the peak memory, and their output."""

import math
import resource
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pyrotensor as pt
from pyrotensor.models import Biases
from pyrotensor.posterior.predict.scores import auc

OUT = Path(__file__).parents[1] / "out"
Curve = list[tuple[float, float]]  # seconds, and the test RMSE or AUC


def chosen(options: Any) -> list[Any]:
    """Those that the command line names, or all of them if it names none."""
    return [option for option in options if str(option) in sys.argv] or list(options)


def load(name: str) -> tuple[pt.Observations, pt.Observations]:
    """Fold 0 of a benchmark, or the demo's split of the flights."""
    if name != "flights":
        return pt.datasets.load(name)
    cells = pd.read_csv(OUT.parent / "data" / "flights.csv").query("flights >= 10")
    return pt.Observations.from_frame(cells, ["carrier", "dest", "month", "hour"], "delay").split()


def synthetic(
    entries: int, shape: tuple[int, ...] = (20_000, 10_000, 1000), rank: int = 10
) -> pt.Observations:
    """A noisy CP tensor, at random cells."""
    rng, values = np.random.default_rng(0), np.zeros(entries)
    cells = np.stack([rng.integers(size, size=entries, dtype=np.int32) for size in shape], 1)
    for _ in range(rank):
        values += math.prod(rng.normal(0.5, 1, size)[own] for size, own in zip(shape, cells.T, strict=True))
    return pt.Observations.from_coo(cells, values + rng.normal(size=entries), shape)


def is_yes_no(data: pt.Observations) -> bool:
    return bool((data.values.square() == data.values).all())


def error(predictions: np.ndarray, test: pt.Observations) -> float:
    """The RMSE, or for yes/no values the AUC."""
    values = test.values.numpy()
    return (
        auc(predictions, values == 1)
        if is_yes_no(test)
        else float(np.mean((predictions - values) ** 2) ** 0.5)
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


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def save(figure: Any, name: str) -> None:
    OUT.mkdir(exist_ok=True)
    figure.savefig(OUT / f"{name}.png", dpi=120)
    print(f"\nSaved out/{name}.png")


def print_table(rows: Iterable[dict[str, Any]]) -> None:
    """A Markdown table, each row as soon as it is known."""
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)
