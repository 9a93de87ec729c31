"""One process's shard of the entries, numbered as all the others are."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pyrotensor.data.frames.labels import factorize
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.vocabulary import Vocabulary
from pyrotensor.errors import DataError
from pyrotensor.ops import shards


def agreed(data: Observations) -> tuple[Observations, Clock | None]:
    """With the labels that one table of all the shards' rows would have, and that table's clock."""
    require_same(
        "columns", (data.modes, data._value_name, data._time_name, data._weight_name, data._exposure_name)
    )
    covariates = data._covariates
    require_same("covariates", None if covariates is None else (covariates.columns, list(covariates.levels)))
    require_same("modes with features", list(data._features))
    index, labels = {}, {}
    for mode in data.modes:
        every = shards.each(data.labels[mode])
        known = Vocabulary(every[0])
        positions = [np.arange(len(known)), *map(known.number, every[1:])][shards.rank()]
        order, labels[mode] = factorize(pd.Series(known.index))
        index[mode] = torch.from_numpy(order[positions]).to(data.values.device)[data.index[mode]]
    if clock := None if data.times is None else data._clock:
        require_same("kind of times", clock.kind)
        clocks = shards.each(clock)
        clock = replace(
            clocks[0], start=min(clock.start for clock in clocks), end=max(clock.end for clock in clocks)
        )
    return replace(data, index=index, labels=labels), clock


def require_same(what: str, described: object) -> None:
    first, *others = shards.each(described)
    for rank, other in enumerate(others, 1):
        if other != first:
            raise DataError(f"processes 0 and {rank} differ in their {what}: {first} and {other}")
