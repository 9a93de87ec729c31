"""Drawing cells of a tensor that is too large to enumerate."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyrotensor.errors import DataError

MOST = 10**8


def draw_absent(
    present: np.ndarray, shape: Sequence[int], count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` distinct cells, (count, modes), drawn uniformly from those that are not in `present`."""
    cells = _distinct(present)
    taken, total = len(cells), math.prod(shape)
    if count > total - taken:
        raise DataError(
            f"{count:,} zeros were asked for, but only {total - taken:,} cells are absent; lower the ratio"
        )
    if count > MOST:
        raise DataError(f"{count:,} zeros were asked for, and the limit is {MOST:,}; with_zeros() lists none")
    while len(cells) < taken + count:
        if total <= 4 * (taken + count):  # most draws would be rejected
            drawn = np.stack(np.unravel_index(rng.permutation(total), shape), axis=1)
        else:
            drawn = rng.integers(0, shape, size=(int(1.4 * (taken + count - len(cells))) + 10, len(shape)))
        cells = _distinct(np.concatenate([cells, drawn]))
    return cells[taken : taken + count]


def _distinct(cells: np.ndarray) -> np.ndarray:
    return cells[~pd.DataFrame(cells).duplicated().to_numpy()]
