"""Does a stream's error depend on the size of its batches? Arguments name some studies: fits, rows, updates.

Each cell is the RMSE on held-out rows. The planted tables have a noise of 0.3. On a real one, a third of the
training rows is held out.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from planted import Planted
from protocols import stream
from report import Row, publish
from scores import RMSE, Grid, study
from tables import validation

from pyrotensor import Tucker
from pyrotensor.infer import ADF
from pyrotensor.zoo import BASS, POST


def sparse_core(rows: list[np.ndarray], _: Any) -> np.ndarray:
    """Five of a core's 27 numbers are not 0."""
    weights = {(0, 0, 0): 1.2, (1, 1, 1): -0.9, (2, 2, 2): 1.4, (0, 1, 2): 0.8, (2, 0, 1): -1.1}
    u, v, w = rows
    return sum(weight * u[:, a] * v[:, b] * w[:, c] for (a, b, c), weight in weights.items())


PLANTED = Planted((30, 30, 30), 8000, 3, signal=sparse_core)
SMALL = {"planted, 30 labels": PLANTED}
LARGE = {"planted, 100 labels": replace(PLANTED, shape=(100, 100, 100), entries=20_000)}
REAL = {"alog": partial(validation, "alog")}
PLAIN, CP = Tucker(3, bias=False), POST(5)  # the planted core has five terms


def fitted(size: int, inner: str) -> Any:
    return ADF(batch_size=size, inner=inner)


def updated(size: int, inner: str) -> Any:
    """The first fit has as few rows as each update."""
    return stream(size, size, method=ADF(inner=inner))


def side_by_side(way: Callable[[int, str], Any], sizes: Sequence[int], *grids: Grid) -> list[Row]:
    rows = []
    for inner in ("ep", "cmm"):
        methods = {f"{size:,}": way(size, inner) for size in sizes}
        own = study(*(grid._replace(methods=methods) for grid in grids), columns=[RMSE], wide=True)
        rows += [row._replace(keys={"inner": inner} | row.keys) for row in own]
    return rows


STUDIES = {
    "fits": side_by_side(
        fitted, (256, 1024), Grid(SMALL, [BASS(3), PLAIN, CP]), Grid(LARGE | REAL, [BASS(3)])
    ),
    "updates": side_by_side(updated, (256, 1024), Grid(SMALL, [BASS(3)]), Grid(REAL, [CP])),
    "rows": side_by_side(fitted, (1, 1024), Grid(SMALL, [BASS(3)])),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or STUDIES:
        publish(f"batches.py {name}", STUDIES[name])
