"""A tensor that is given as arrays: its entries' positions, and its axes' labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pyrotensor.data import columns
from pyrotensor.data.labels import as_index
from pyrotensor.errors import DataError, require_count, unknown

MAX_LABELS = 10**8  # of a mode that is numbered from its positions


def read_coo(
    indices: Any, values: Any, shape: Sequence[int] | None
) -> tuple[pd.DataFrame, np.ndarray, list[int]]:
    """The positions with a column for each mode, the values, and the modes' sizes."""
    indices, values = as_array(indices), as_array(values)
    if indices.ndim != 2 or values.shape != indices.shape[:1]:
        raise DataError(
            f"expected indices (entries, modes) and values (entries,), not {indices.shape} and {values.shape}"
        )
    frame = pd.DataFrame(indices).add_prefix("mode")
    modes = list(frame.columns)
    if shape is not None and len(shape) != len(modes):
        raise DataError(f"the shape {tuple(shape)} does not have {len(modes)} modes, as the indices do")
    sizes = []
    for k, mode in enumerate(modes):
        position = columns.read_values(frame[mode])
        columns.refuse(
            frame[mode], ~(position >= 0) | (position % 1 != 0), "an index is a whole number from 0"
        )
        sizes.append(int(position.max(initial=0)) + 1 if shape is None else require_count("a size", shape[k]))
        columns.refuse(frame[mode], position >= sizes[k], f"the index is beyond the size, {sizes[k]}")
        if sizes[k] > MAX_LABELS:
            raise DataError(f"{mode} would have {sizes[k]:,} labels; for ids that are sparse, use from_frame")
    return frame, values, sizes


def labels_of_axes(labels: Any, named: dict[Hashable, pd.Index]) -> dict[Hashable, pd.Index]:
    """`named`, the positions along each axis, with the user's `labels` in place of some."""
    modes = list(named)
    if labels is not None and not isinstance(labels, Mapping):
        if len(labels) != len(modes):
            raise DataError(f"labels has {len(labels)} lists for {len(modes)} axes")
        labels = dict(zip(modes, labels, strict=True))
    for mode, given in (labels or {}).items():
        if mode not in named:
            raise unknown("mode", mode, modes)
        size, named[mode] = len(named[mode]), as_index(given)
        if len(named[mode]) != size or not named[mode].is_unique or named[mode].hasnans:
            raise DataError(f"mode {mode!r} needs {size} distinct labels, and none missing")
    return named


def as_array(array: Any) -> np.ndarray:
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(np.float64), np.nan)
    try:
        return array.detach().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)
    except ValueError:
        raise DataError("the rows of the array do not all have the same length") from None
