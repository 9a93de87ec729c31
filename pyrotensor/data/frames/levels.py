"""Ordered answers. A level that is a number is its own value, and one that is a word has its position."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import read_values
from pyrotensor.data.frames.spelling import refuse_text
from pyrotensor.errors import DataError

MOST_LEVELS = 64
Levels = tuple[Any, ...]
IF_WORDS = "; for words that have an order, give a frame whose column is an ordered categorical"


def are_words(levels: Sequence[Any] | None) -> bool:
    return levels is not None and not all(isinstance(level, Real) for level in levels)


def values_of(levels: Sequence[Any]) -> list[float]:
    return list(map(float, range(len(levels)) if are_words(levels) else levels))


def read_answers(column: pd.Series) -> tuple[np.ndarray, Levels | None]:
    """The values, and the levels of an ordered categorical, unless those are text that spells numbers."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return read_values(column, hint=IF_WORDS), None
    levels = tuple(column.dtype.categories.tolist())
    if not are_words(levels):
        return read_values(column), levels
    if pd.to_numeric(column.cat.categories.astype(str), errors="coerce").notna().all():
        return read_values(column), None
    return np.where(column.isna(), np.nan, column.cat.codes), tuple(map(str, levels))


def distinct_values(values: np.ndarray) -> Levels | None:
    """None where they are too many to be levels."""
    if len(pd.unique(values[: 16 * MOST_LEVELS])) > MOST_LEVELS:
        return None
    distinct = np.sort(pd.unique(values)).tolist()
    return tuple(int(v) if v % 1 == 0 else v for v in distinct) if len(distinct) <= MOST_LEVELS else None


def as_levels(column: pd.Series, levels: Levels) -> pd.Series:
    """Words as an ordered categorical. An empty cell is missing."""
    words = column.astype("string").str.strip().replace("", pd.NA)
    refuse_text(column, words.notna() & ~words.isin(levels), f"is not among the levels {list(levels)}")
    return words.astype(pd.CategoricalDtype(list(levels), ordered=True))


def require_levels(levels: Any) -> None:
    if not isinstance(levels, tuple) or not 2 <= len(set(levels)) == len(levels) <= MOST_LEVELS:
        raise DataError(f"levels must list from 2 to {MOST_LEVELS} distinct answers, not {levels!r}")
    if are_words(levels) and not all(isinstance(level, str) for level in levels):
        raise DataError(f"levels must be all numbers or all text, not {list(levels)}")
    if not are_words(levels) and not (np.isfinite(levels).all() and (np.diff(levels) > 0).all()):
        raise DataError(f"levels that are numbers must be finite and rise, and {list(levels)} do not")
