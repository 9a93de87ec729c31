"""Has any everyday call become slower than in another copy of the repository?"""

import importlib
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import pandas as pd
from report import ROOT, Row, publish

SLOWER = 1.1


def enter(tree: Path) -> None:
    """In a fresh process, and before anything has imported pyrotensor."""
    sys.path.insert(0, str(tree))
    warnings.simplefilter("ignore")
    if not Path(importlib.import_module("pyrotensor").__file__).is_relative_to(tree):
        raise ImportError(f"{tree} holds no pyrotensor")
    importlib.import_module("calls")
    importlib.import_module("torch").set_num_threads(1)
    importlib.import_module("threadpoolctl").threadpool_limits(1)


def names() -> list[str]:
    return list(sys.modules["calls"].CALLS)


def cost(name: str) -> float:
    return sys.modules["calls"].CALLS[name]()


def costs(workers: dict[str, Any], name: str, turn: int) -> dict[str, float]:
    order = list(workers)[:: (-1) ** turn]
    return {tree: workers[tree].submit(cost, name).result() for tree in order}


def cells(found: pd.DataFrame) -> dict[str, str]:
    """The least of the turns, since other jobs only ever add to a time."""
    before, now = found["before"].min(), found["now"].min()
    verdict = {"ratio": f"{now / before:.2f}", "verdict": "slower" if now > SLOWER * before else ""}
    return {"before, ms": f"{1000 * before:.1f}", "now, ms": f"{1000 * now:.1f}"} | verdict


@click.command()
@click.argument("before", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--only", multiple=True, help="Keep to the calls whose names hold this text, or another such.")
@click.option("--turns", default=3, help="How often each copy makes each call.")
def main(before: Path, only: list[str], turns: int) -> None:
    """Time each call of calls.py in the copy BEFORE and in this one, in turns."""
    start = partial(ProcessPoolExecutor, 1, get_context("spawn"), enter)
    with start([before]) as old, start([ROOT.resolve()]) as new:
        calls = [name for name in new.submit(names).result() if any(text in name for text in only or [""])]
        workers = {"before": old, "now": new}
        publish(
            "against.py",
            [Row({"call": own}, partial(costs, workers, own), cells, range(turns)) for own in calls],
        )


if __name__ == "__main__":
    main()
