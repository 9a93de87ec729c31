"""What the experiments share: the trivial baselines, and printing a table."""

from collections.abc import Iterable
from typing import Any

import pyrotensor as pt


def error_of_the_mean(train: pt.Observations, test: pt.Observations) -> float:
    return float((test.values - train.values.mean()).square().mean().sqrt())


def print_table(rows: Iterable[dict[str, Any]]) -> None:
    """A Markdown table, each row as soon as it is known."""
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)
