"""What the experiments share: the trivial baselines, the peak memory, and their output."""

import resource
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyrotensor as pt
from pyrotensor.models import Biases

OUT = Path(__file__).parents[1] / "out"


def chosen(options: Any) -> list[Any]:
    """Those that the command line names, or all of them if it names none."""
    return [option for option in options if str(option) in sys.argv] or list(options)


def error_of_the_mean(train: pt.Observations, test: pt.Observations) -> float:
    return float((test.values - train.values.mean()).square().mean().sqrt())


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
