"""Columns of numbers and of categories: the covariates of rows, or the features of labels."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from pyrotensor.data.frames.columns import read_values, require_columns
from pyrotensor.data.frames.labels import as_index, factorize, locate
from pyrotensor.data.frames.quantities import (
    holds_quantities,
    read_quantities,
    spells_codes,
    spelt_quantities,
)
from pyrotensor.errors import DataError

MISSING = "(missing)"  # the category of an empty cell


@dataclass(frozen=True, eq=False)
class Variables:
    """Each of `columns` that has `levels` is a category, with a column of `codes`.

    The others are the columns of `numbers`, which is sparse, and has NaN where one is missing.
    """

    columns: tuple[Hashable, ...]
    numbers: Any
    codes: np.ndarray
    levels: dict[Hashable, pd.Index]
    derived: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def read(
        cls,
        frame: pd.DataFrame,
        columns: Sequence[Hashable],
        categories: Mapping[Hashable, pd.Index] | None = None,
    ) -> "Variables":
        """Unless a fit's `categories` are given, a column's cells say whether it is one."""
        require_columns(frame, columns)
        rows, values, codes, levels = [np.empty(0, int)], [np.empty(0)], [], {}
        for name in columns:
            column = frame[name]
            if _is_category(column) if categories is None else name in categories:
                column = _respelt(column, categories[name]) if categories else column
                column_codes, levels[name] = _read_category(column)
                codes.append(column_codes)
            else:
                numbers = _read_numbers(column)
                rows.append(np.flatnonzero(numbers))
                values.append(numbers[rows[-1]])
        parts = np.concatenate(values), np.concatenate(rows), np.cumsum(list(map(len, rows)))
        matrix = scipy.sparse.csc_array(parts, shape=(len(frame), len(rows) - 1)).tocsr()
        return cls(tuple(columns), matrix, np.array(codes, int).reshape(len(codes), len(frame)).T, levels)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def numeric(self) -> list[Hashable]:
        return [name for name in self.columns if name not in self.levels]

    def take(self, rows: np.ndarray) -> "Variables":
        return Variables(self.columns, self.numbers[rows], self.codes[rows], self.levels)

    def like(self, other: Any) -> "Variables":
        """With the `columns` of `other`, and with categories where that has `levels`."""
        if self.columns == other.columns and self.levels.keys() == other.levels.keys():
            return self
        return Variables.read(self.to_frame(), other.columns, other.levels)

    def coded_as(self, levels: dict[Hashable, pd.Index]) -> "Variables":
        """Numbered by those levels, which are followed by any new ones that these rows have."""
        codes, grown = self.codes.copy(), {}
        for k, (name, known) in enumerate(self.levels.items()):
            used, local = np.unique(codes[:, k], return_inverse=True)
            position = locate(levels[name], known[used]).copy()
            new = position < 0
            position[new] = len(levels[name]) + np.arange(new.sum())
            codes[:, k] = position[local]
            grown[name] = as_index([*levels[name], *known[used][new]]) if new.any() else levels[name]
        return Variables(self.columns, self.numbers, codes, grown)

    def joined(self, later: "Variables") -> "Variables":
        later = later.like(self).coded_as(self.levels)
        numbers = scipy.sparse.vstack([self.numbers, later.numbers], format="csr")
        return Variables(self.columns, numbers, np.concatenate([self.codes, later.codes]), later.levels)

    def keys(self, device: torch.device) -> list[Tensor]:
        """Whole numbers that are equal in equal rows."""
        mixed = self.numbers @ np.random.default_rng(0).random(self.numbers.shape[1])
        return [torch.tensor(key, device=device) for key in (mixed.view(np.int64), *self.codes.T)]

    def to_frame(self) -> pd.DataFrame:
        table = dict(zip(self.numeric, self.numbers.toarray().T, strict=True))
        for codes, (name, levels) in zip(self.codes.T, self.levels.items(), strict=True):
            table[name] = pd.Categorical.from_codes(codes, levels)
        return pd.DataFrame({name: table[name] for name in self.columns})


def _is_category(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    present = column if column.dtype.kind in "biufmM" else column.dropna().infer_objects()
    if present.dtype.kind in "biufmM" or not len(present):
        return False
    return spells_codes(present) or not holds_quantities(present)


def _read_numbers(column: pd.Series) -> np.ndarray:
    """Dates and durations are in days."""
    if column.dtype.kind not in "biufcmM":
        column = column.astype(object).mask(column.isin([MISSING])).infer_objects()
        column = read_quantities(column) if column.dtype.kind == "O" else column
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz).as_unit("s")
    return read_values(column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column, "number")


def _respelt(column: pd.Series, levels: pd.Index) -> pd.Series:
    """With each number as the level that spells it.

    A few rows of a category such as $5, $10 and "free" may have been read as numbers, apart from the fit.
    """
    if column.dtype.kind not in "biufM" or levels.dtype.kind != "O":
        return column
    spelt: dict[float, Any] = {}
    for cells in spelt_quantities(levels):
        with suppress(DataError):
            spelt = dict(zip(_read_numbers(cells), cells, strict=True)) | spelt
    found = pd.Series(_read_numbers(column), column.index).map(spelt) if spelt else None
    return column if found is None else column.astype(object).where(found.isna(), found.to_numpy(object))


def _read_category(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    filled = column.astype(object)
    try:
        return factorize(filled.where(filled.notna() & (filled != ""), MISSING))
    except TypeError:
        raise DataError(
            f"column {column.name!r} holds lists or the like: give each of their items a column of 0 and 1"
        ) from None
