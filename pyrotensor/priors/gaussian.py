"""A fixed Gaussian prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.errors import DataError
from pyrotensor.priors.base import Prior, mode_of


@dataclass(frozen=True)
class Gaussian(Prior):
    """Each number is N(mean, std^2), independently.

    `mean` and `std` are numbers, or frames indexed by label, with one column or one for each number
    in a row. A label that a frame lacks gets mean 0 and std 1.
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        for name, least in (("mean", -math.inf), ("std", 0.0)):
            value = getattr(self, name)
            if isinstance(value, pd.DataFrame | pd.Series):
                if not value.index.is_unique:
                    twice = value.index[value.index.duplicated()][0]
                    raise DataError(f"the prior's {name} has the label {twice!r} twice")
                value = dict(zip(as_index(value.index), pd.DataFrame(value).to_numpy().tolist(), strict=True))
                object.__setattr__(self, name, value)
            numbers = np.array(list(value.values()) if isinstance(value, Mapping) else value)
            valid = numbers.dtype.kind in "iuf" and (isinstance(value, Mapping) or numbers.ndim == 0)
            if not valid or not numbers.size or not (np.isfinite(numbers) & (numbers > least)).all():
                kind = "positive" if name == "std" else "finite"
                raise DataError(
                    f"the prior's {name} must be a {kind} number, or a frame of them indexed by label"
                )
        super().__post_init__()

    def __repr__(self) -> str:
        mean, std = (f"<{len(v):,} labels>" if isinstance(v, Mapping) else v for v in (self.mean, self.std))
        return f"Gaussian(mean={mean}, std={std})"

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
        mean, std = _table(self.mean, 0.0, name, shape, data), _table(self.std, 1.0, name, shape, data)
        return pyro.sample(name, dist.Normal(mean, std).expand(shape).to_event(len(shape)))


def _table(value: Any, default: float, name: str, shape: tuple[int, ...], data: Observations) -> Tensor:
    if not isinstance(value, Mapping):
        return data.values.new_tensor(value)
    mode, width = mode_of(name, data), math.prod(shape[1:])
    rows = np.array(list(value.values()), dtype=np.float64).reshape(len(value), -1)
    if mode is None:
        raise DataError(f"a prior that is indexed by label cannot go on {name!r}, which has no labels")
    if rows.shape[1] not in (1, width):
        raise DataError(
            f"the prior of {name!r} has {rows.shape[1]} columns, and each label has {width} numbers"
        )
    position = locate(as_index(value), data.labels[mode])
    if (position < 0).all():
        raise DataError(f"the prior of {name!r} has none of the labels of mode {mode!r}")
    table = np.where(position[:, None] < 0, default, rows[position])
    return data.values.new_tensor(table).expand(-1, width).reshape(shape)
