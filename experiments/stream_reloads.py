"""What does a young stream lose if it is saved without its rows?

It begins with 200 rows, and takes in 3,800 more in batches of 400.
"""

import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from report import load, publish

import pyrotensor as pt

FIRST, BATCH, ROWS = 200, 400, 4000


def planted(shape: tuple[int, ...]) -> pd.DataFrame:
    """A CP of rank 3, with noise of std 0.3."""
    rng = np.random.default_rng(0)
    cells = {f"mode{k}": rng.integers(size, size=ROWS + 1000) for k, size in enumerate(shape)}
    rows = [rng.normal(size=(size, 3))[index] for size, index in zip(shape, cells.values(), strict=True)]
    return pd.DataFrame(cells | {"value": rng.normal(np.prod(rows, 0).sum(1) / 3**0.5, 0.3)})


def reloaded(posterior: Any) -> Any:
    posterior.save(file := io.BytesIO())
    return pt.load(io.BytesIO(file.getvalue()))


def scored(posterior: Any, table: pd.DataFrame, always: bool = False) -> str:
    for start in range(FIRST, ROWS, BATCH):
        posterior = reloaded(posterior) if always else posterior
        posterior.update(table[start : min(start + BATCH, ROWS)])
    return "{rmse:.3f} ({coverage:.0%})".format(**posterior.score(table[ROWS:]))


def rows() -> Iterator[dict[str, Any]]:
    tables = {
        f"planted, {' x '.join(map(str, s))}": planted(s) for s in ((80, 60), (14, 12, 6), (40, 30, 10))
    }
    tables["flights"] = load("flights")[0].to_frame().sample(frac=1, random_state=0)
    for name, table in tables.items():
        *modes, value = table.columns
        first = pt.fit(pt.CP(4), pt.Observations.from_frame(table[:FIRST], modes, value))
        yield {
            "data": name,
            "rows kept": scored(first.copy(), table),
            "loaded once": scored(reloaded(first), table),
            "loaded for each batch": scored(first, table, always=True),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the first rows alone show no factors
    publish("stream_reloads.py", rows())
