"""A study is a list of rows. This measures them, prints them as Markdown, and writes them into the manual."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from joblib import Parallel, delayed

ROOT = Path(__file__).parents[1]
OUT = ROOT / "out"


class Row(NamedTuple):
    """`keys` are its first cells. `measure` takes a seed, and `cells` a frame of what all the seeds gave."""

    keys: dict[str, str]
    measure: Callable[[int], dict[str, Any]]
    cells: Callable[[pd.DataFrame], dict[str, str]]
    seeds: Sequence[int] = (0,)


def as_measured(results: pd.DataFrame) -> dict[str, str]:
    """The cells of a row whose one seed gives them as text."""
    return dict(results.iloc[0])


def publish(name: str, rows: Iterable[Row], jobs: int = 1, to_manual: bool = True) -> None:
    """Print each row as soon as it is known. What each seed gave goes to a CSV file in out/."""
    OUT.mkdir(exist_ok=True)
    frames = []
    print(f"\n<!-- {name} -->\n")
    for row in rows:
        frame = pd.DataFrame(Parallel(jobs)(map(delayed(partial(_quietly, row.measure)), row.seeds)))
        cells = row.keys | row.cells(frame)
        head = [_line(cells), "|" + "---|" * len(cells)]
        print(*([] if frames else head), _line(cells.values()), sep="\n", flush=True)
        frames.append(frame.assign(**row.keys, seed=row.seeds))
        pd.concat(frames).to_csv(OUT / f"{name.split()[-1].removesuffix('.py')}.csv", index=False)
        if to_manual:
            _write(name, head, _line(cells.values()), len(row.keys))


def _quietly(measure: Callable[[int], dict[str, Any]], seed: int) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # many fits are cut short on purpose
        return measure(seed)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _write(name: str, head: list[str], line: str, keys: int) -> None:
    """Into the table below the comment `name` on any page, in place of the row that has the same keys."""

    def merged(match: re.Match[str]) -> str:
        old = match[1].splitlines()
        kept = old[2:] if old[:2] == head else []
        rows = {tuple(row.split("|")[1 : keys + 1]): row for row in [*kept, line]}
        return "\n".join([f"<!-- {name} -->", "", *head, *rows.values(), "" if old else "\n"])

    for page in ROOT.glob("docs/**/*.md"):
        text = page.read_text()
        if (new := re.sub(rf"<!-- {re.escape(name)} -->\n\n((?:\|.*\n)*)", merged, text)) != text:
            page.write_text(new)
