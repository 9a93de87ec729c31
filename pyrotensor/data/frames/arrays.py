"""A tensor that is given as arrays: its entries' positions, and its axes' labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames import columns
from pyrotensor.data.frames.labels import as_index
from pyrotensor.data.frames.spelling import refuse
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.ops import dense
from pyrotensor.ops.deferred import Positions

MAX_LABELS = 10**8  # of a mode that is numbered from its positions
_BLOCKED = torch.sparse_bsr, torch.sparse_bsc


def read_dense(
    array: Any, modes: Sequence[Hashable] | None, labels: Any
) -> tuple[dict[Hashable, Tensor], dict[Hashable, pd.Index], Tensor, Hashable]:
    """The entries' positions and the axes' labels, both by mode, then the values and their name.

    A DataFrame and an xarray `DataArray` name their axes, and label them.
    """
    if _is_sparse(array):
        raise DataError(
            "this array is sparse: from_sparse takes its stored entries as the observations. If its other "
            "cells are observed zeros, add .with_zeros(1)"
        )
    names, carried, name = [], [], "value"
    if isinstance(array, pd.DataFrame):
        names, carried = [axis.name for axis in array.axes], array.axes
        array = np.column_stack([columns.read_values(column) for _, column in array.items()] or [np.empty(0)])
    elif hasattr(array, "dims") and hasattr(array, "indexes"):
        array = array.transpose(*modes) if modes is not None and set(modes) == set(array.dims) else array
        names, carried = list(array.dims), [array.indexes.get(dim) for dim in array.dims]
        name = name if getattr(array, "name", None) in (None, *names, *(modes or ())) else array.name
    array = as_array(array)
    named = _axes(array.shape, modes, name, names)
    given = {mode: known for mode, known in zip(named, carried, strict=False) if known is not None}
    named = _labelled(given | _by_mode(labels, list(named)), named)
    if array.dtype.kind in "biuf":
        values = np.array(array, np.float64, order="C").reshape(-1)
    else:
        values = columns.read_values(pd.Series(array.reshape(-1), name=name)).copy()
    present = np.isfinite(values)
    if len(values) >= dense.MANY and present.all():
        whole = (Positions.of(array.shape, axis, torch.device("cpu")) for axis in range(array.ndim))
        return dict(zip(named, whole, strict=True)), named, torch.from_numpy(values), name
    if (infinite := np.isinf(values)).any():
        cell = tuple(map(int, np.unravel_index(infinite.argmax(), array.shape)))
        raise DataError(f"column {name!r}, cell {cell}: the value is infinite")
    if not present.any():
        raise DataError("the table has no rows: every cell of the array is missing")
    index = [torch.from_numpy(each.copy()) for each in present.reshape(array.shape).nonzero()]
    return dict(zip(named, index, strict=True)), named, torch.from_numpy(values[present]), name


def read_sparse(
    array: Any, modes: Sequence[Hashable] | None, labels: Any
) -> tuple[Any, Any, dict[Hashable, pd.Index]]:
    """The stored positions and values, and the axes' labels. A cell that is stored twice has their sum.

    In an array of blocks, the zeros are padding.
    """
    if not _is_sparse(array):
        raise DataError(
            f"expected a sparse array of SciPy, PyData or torch, not {type(array).__name__}; use from_dense"
        )
    if isinstance(array, Tensor):
        stored = array.detach().cpu().to_sparse_coo()
        stored = stored.to(torch.complex128 if stored.is_complex() else torch.float64).coalesce()
        positions, values = stored.indices().numpy(), as_array(stored.values())
    elif hasattr(array, "fill_value"):
        positions, values = (stored := array.asformat("coo")).coords, stored.data
    else:
        stored = array.tocoo(copy=True)
        stored.data = as_array(stored.data).astype(np.float64)  # a narrow type would overflow in the sum
        stored.sum_duplicates()
        positions, values = np.stack(stored.coords), stored.data
    if str(getattr(array, "dtype", None)).endswith("bool"):  # yes twice is yes
        values = values != 0
    if getattr(array, "format", None) == "bsr" or getattr(array, "layout", None) in _BLOCKED:
        positions, values = positions[:, values != 0], values[values != 0]
    return positions.T, values, _labelled(labels, _axes(tuple(array.shape), modes, "value", []))


def _is_sparse(array: Any) -> bool:
    return array.layout != torch.strided if isinstance(array, Tensor) else hasattr(array, "nnz")


def _axes(
    shape: tuple[int, ...], modes: Sequence[Hashable] | None, value: Hashable, names: Sequence[Hashable]
) -> dict[Hashable, pd.Index]:
    """The positions along each axis, by `modes`, or else by any `names` that the array has."""
    if modes is None:
        modes = [f"mode{k}" if name is None else name for k, name in enumerate(names or [None] * len(shape))]
        modes = modes if len(set(modes)) == len(modes) else [f"mode{k}" for k in range(len(shape))]
    if len(shape) < 2 or len(columns.check_names(modes, value, None)) - 1 != len(shape):
        raise DataError(
            f"expected two or more axes, and a mode for each; got the shape {shape} and {tuple(modes)}"
        )
    return dict(zip(modes, map(pd.RangeIndex, shape), strict=True))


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
        refuse(frame[mode], ~(position >= 0) | (position % 1 != 0), "an index is a whole number from 0")
        sizes.append(int(position.max(initial=0)) + 1 if shape is None else require_count("a size", shape[k]))
        refuse(frame[mode], position >= sizes[k], f"the index is beyond the size, {sizes[k]}")
        if sizes[k] > MAX_LABELS:
            raise DataError(f"{mode} would have {sizes[k]:,} labels; for ids that are sparse, use from_frame")
    return frame, values, sizes


def positions_from_one(column: pd.Series, size: int) -> Tensor:
    """The same positions, from 0."""
    if size > MAX_LABELS:
        raise DataError(f"{column.name} would have {size:,} labels; for ids that are sparse, use from_frame")
    position = columns.read_values(column)
    bad = ~(position >= 1) | (position > size) | (position % 1 != 0)
    refuse(column, bad, f"an index is a whole number from 1 to {size}")
    return torch.from_numpy(position.astype(np.int64) - 1)


def _labelled(labels: Any, named: dict[Hashable, pd.Index]) -> dict[Hashable, pd.Index]:
    """`named`, the positions along each axis, with the user's `labels` in place of some."""
    modes = list(named)
    for mode, given in _by_mode(labels, modes).items():
        if mode not in named:
            raise unknown("mode", mode, modes)
        size, named[mode] = len(named[mode]), as_index(given)
        if len(named[mode]) != size or not named[mode].is_unique or named[mode].hasnans:
            raise DataError(f"mode {mode!r} needs {size} distinct labels, and none missing")
    return named


def _by_mode(labels: Any, modes: list[Hashable]) -> dict[Hashable, Any]:
    if labels is None or isinstance(labels, Mapping):
        return dict(labels or {})
    if len(labels) != len(modes):
        raise DataError(f"labels has {len(labels)} lists for {len(modes)} axes")
    return dict(zip(modes, labels, strict=True))


def as_array(array: Any) -> np.ndarray:
    """Floats that NumPy lacks, such as bfloat16, become float64."""
    if isinstance(array, Tensor):
        is_narrow = array.is_floating_point() and array.element_size() < 4
        array = (array.double() if is_narrow else array).numpy(force=True)
    try:
        plain = np.asarray(array)
    except ValueError:
        raise DataError("the rows of the array do not all have the same length") from None
    if plain.dtype.kind == "V" and "float" in plain.dtype.name:  # as JAX's are
        plain = plain.astype(np.float64)
    if plain.dtype.kind == "c":
        raise DataError("the array is complex; fit its modulus, or make its two parts one more mode")
    return np.ma.filled(array.astype(np.float64), np.nan) if isinstance(array, np.ma.MaskedArray) else plain
