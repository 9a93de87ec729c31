"""Filling an array, of NumPy, torch or xarray."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames.arrays import as_array
from pyrotensor.errors import DataError, unknown
from pyrotensor.impute.gaps import Request
from pyrotensor.impute.variables import within_type


def filled_arrays(table: Any, time: Hashable | None, request: Request) -> list[Any]:
    """`time` is an axis of a DataArray, by default the one whose labels are dates."""
    if not (numbers := as_array(table)).ndim:
        raise DataError(f"impute takes a DataFrame, a DataArray or an array, and not {type(table).__name__}")
    if numbers.dtype.kind not in "biuf":
        raise DataError(f"this array holds {numbers.dtype}, and not numbers; give it as a DataFrame")
    known = Observations.from_dense(table)
    if time is None:
        dated = [mode for mode, labels in known.labels.items() if isinstance(labels, pd.DatetimeIndex)]
        time = dated[0] if len(dated) == 1 else None
    elif time not in known.modes:
        raise unknown("axis", time, known.modes)
    missing = np.isnan(numbers)
    values = np.empty((request.copies(numbers.size), 0))
    if missing.any():
        gaps = Observations.from_dense(np.where(missing, 0.0, np.nan), known.modes, known.labels)
        columns = known.modes[1] if numbers.ndim == 2 else None
        values = request.values(*request.fitted(known, gaps, time, columns))
    return [_with(table, missing, each) for each in values]


def _with(table: Any, missing: np.ndarray, values: np.ndarray) -> Any:
    if isinstance(table, torch.Tensor):
        return table.detach().masked_scatter(torch.tensor(missing).to(table.device), table.new_tensor(values))
    filled = table.copy() if isinstance(table, np.ndarray) else np.array(table)
    filled[missing] = within_type(values, filled.dtype)
    return table.copy(data=filled) if hasattr(table, "dims") else filled
