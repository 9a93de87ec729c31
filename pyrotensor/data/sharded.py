"""One process's shard of the entries, numbered as all the others are."""

from dataclasses import replace

import torch

from pyrotensor.data.frames.labels import united
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError
from pyrotensor.ops import shards


def agreed(data: Observations) -> tuple[Observations, Clock | None]:
    """With the labels that one table of all the shards' rows would have, and that table's clock."""
    names = data.modes, data._value_name, data._time_name, data._weight_name, data._exposure_name
    require_same("columns", names)
    covariates = data._covariates
    require_same("covariates", None if covariates is None else (covariates.columns, list(covariates.levels)))
    require_same("modes with features", list(data._features))
    for mode in data.modes:
        positions, labels = united(shards.each(data.labels[mode]))
        moved = torch.from_numpy(positions[shards.rank()]).to(data.values.device)
        data = data._with_mode(mode, moved[data.index[mode]], labels)
    if data.times is None:
        return data, None
    require_same("kind of times", data._clock.kind)
    clocks = shards.each(data._clock)
    start, end = min(clock.start for clock in clocks), max(clock.end for clock in clocks)
    return data, replace(clocks[0], start=start, end=end)


def require_same(what: str, described: object) -> None:
    first, *others = shards.each(described)
    for rank, other in enumerate(others, 1):
        if other != first:
            raise DataError(f"processes 0 and {rank} differ in their {what}: {first} and {other}")
