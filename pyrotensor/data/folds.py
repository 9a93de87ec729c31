"""Cross-validation's folds."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrotensor.data.observations import Observations
from pyrotensor.data.replicates import cells_in_order
from pyrotensor.data.time.timing import times_of
from pyrotensor.errors import DataError, require_count, require_seed

SINGLE = 5  # one fold holds out one part in this many


def split_folds(data: Any, folds: int, seed: int, events: bool) -> list[tuple[Any, Any]]:
    """(train, test) of `Observations` or of a frame. Each cell, row of a frame, or event is held out once."""
    parts = SINGLE if require_count("folds", folds) == 1 else folds
    cells = cells_in_order(data) if isinstance(data, Observations) else np.arange(len(data))
    if (count := int(data.values.sum()) if events else int(cells.max(initial=-1)) + 1) < parts:
        what = "cell(s)" if count < len(data) and not events else "row(s)"
        raise DataError(f"{count} {what} are too few to cut into {parts} parts")
    rng = np.random.default_rng(require_seed(seed))
    if events:
        held = data.values.new_tensor(
            rng.multinomial(data.values.cpu().long().numpy(), [1 / parts] * parts).T
        )
        return [
            (replace(data, values=data.values - counts), replace(data, values=counts))
            for counts in held[:folds]
        ]
    part = rng.permutation(count)[cells] % parts
    take = data._with_its_levels()._take if isinstance(data, Observations) else data.take
    return [(take(np.flatnonzero(part != k)), take(np.flatnonzero(part == k))) for k in range(folds)]


def rolling_folds(data: Observations, folds: int, horizon: int) -> list[tuple[Observations, Observations]]:
    """Each holds out `horizon` distinct times, and trains on all before them. The last ends with the data."""
    distinct, step = times_of(data, "a horizon").cpu().unique(return_inverse=True)
    if (held := require_count("folds", folds) * require_count("horizon", horizon)) >= len(distinct):
        raise DataError(f"{folds} fold(s) of {horizon} times leave none of the {len(distinct):,} to train on")
    take, origins = data._with_its_levels()._take, range(len(distinct) - held, len(distinct), horizon)
    return [
        (
            take((step < origin).nonzero()[:, 0]),
            take(((step >= origin) & (step < origin + horizon)).nonzero()[:, 0]),
        )
        for origin in origins
    ]
