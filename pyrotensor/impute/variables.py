"""A column as numbers for a model, and the way back from numbers to cells of its own type."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import read_values
from pyrotensor.data.frames.levels import MOST_LEVELS
from pyrotensor.data.frames.quantities import holds_quantities, read_quantities, spells_codes
from pyrotensor.impute.texts import spelt_like

TELLING = 10  # known cells, which show that a column is constant, whole or yes/no, or that no word recurs
UNITS = [pd.Timedelta(1, unit) for unit in ("D", "h", "min", "s", "us")]


class Unfillable(Exception):
    """Why a column is no variable, which `matters` if it has gaps or could have told of the others'."""

    def __init__(self, reason: str, matters: bool = True) -> None:
        super().__init__(reason)
        self.matters = matters


@dataclass(frozen=True, eq=False)
class Variable:
    """`numbers` has NaN in the gaps, and `write` turns numbers into cells, of which some kinds are whole.

    Those of a variable that has `levels` are positions among them.
    """

    numbers: np.ndarray
    write: Callable[[np.ndarray], Any]
    levels: pd.CategoricalDtype | None = None

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.numbers)

    @cached_property
    def known(self) -> np.ndarray:
        return self.numbers[~self.gaps]

    @property
    def first(self) -> float:
        return float(self.known[0])

    @property
    def is_constant(self) -> bool:
        return bool((self.known == self.first).all()) and (len(self.known) >= TELLING or bool(self.levels))

    @property
    def is_unordered(self) -> bool:
        """Two levels are as good as ordered."""
        return self.levels is not None and not self.levels.ordered and len(self.levels.categories) > 2

    def stood_in(self) -> Any:
        """The column for a model, with a known value in each gap. Unordered levels are words."""
        numbers = np.where(self.gaps, self.first, self.numbers)
        if self.levels is None or not self.is_unordered:
            return numbers
        words = [f"{level} (level {k})" for k, level in enumerate(self.levels.categories)]
        return pd.Categorical.from_codes(numbers.astype(int), words)

    def cells(self, numbers: np.ndarray, are_drawn: bool) -> list[Any]:
        """A draw is a value that the column could have had, while a mean may lie between two."""
        if len(self.known) >= TELLING and not (self.known % 1).any():
            numbers = numbers.round() + 0.0 if are_drawn else numbers
            numbers = numbers.clip(0, 1) if (self.known.min(), self.known.max()) == (0, 1) else numbers
        return list(self.write(numbers))


def read_variable(column: pd.Series) -> Variable:
    """Its type says what a gap may hold."""
    if column.isna().all():
        raise Unfillable("has no known cell")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _of_levels(column)
    kind = pd.api.types.infer_dtype(column.dropna()) if column.dtype.kind == "O" else None
    if column.dtype.kind in "biufc":
        dtype = getattr(column.dtype, "numpy_dtype", getattr(column.dtype, "subtype", column.dtype))
        return Variable(read_values(column), partial(within_type, dtype=dtype))
    if column.dtype.kind in "mM" or kind in ("date", "datetime", "timedelta"):
        return _of_times(column)
    if kind == "decimal":
        numbers = read_values(column.astype(object).astype("Float64"))
        places = max(-cell.as_tuple().exponent for cell in column[np.isfinite(numbers)])
        return Variable(numbers, lambda found: [round(Decimal(number), places) for number in found])
    if kind in _NUMBERS:
        return Variable(read_values(column.astype("Float64")), _NUMBERS[kind])
    if kind == "string" and not spells_codes(column.dropna()) and holds_quantities(column):
        return of_text(column, read_quantities(column))
    return _of_levels(column)


def of_text(column: pd.Series, quantities: pd.Series, decimal: str | None = None) -> Variable:
    """A column of text, whose cells stand for those numbers or dates."""
    variable, known = read_variable(quantities), quantities.notna().to_numpy()
    spell = spelt_like(column[known], quantities[known], decimal)
    return Variable(variable.numbers, lambda numbers: spell(variable.write(numbers)))


def within_type(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values that a type has."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = numbers.round().clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return numbers > 0.5 if dtype.kind == "b" else numbers.astype(dtype)


_NUMBERS: dict[Any, Callable[[np.ndarray], Any]] = {  # by the kind of Python object that a column holds
    "boolean": lambda numbers: (numbers > 0.5).tolist(),
    "integer": lambda numbers: map(round, numbers.tolist()),
    "floating": np.ndarray.tolist,
    "mixed-integer-float": np.ndarray.tolist,
}


def _of_times(column: pd.Series) -> Variable:
    """Dates or durations, counted from the first in the longest unit that they all keep to."""
    example = column.dropna().iloc[0]
    is_span = isinstance(example, dt.timedelta)
    times = pd.TimedeltaIndex(column) if is_span else pd.DatetimeIndex(column)
    zone = getattr(times, "tz", None)
    times = times.tz_localize(None) if zone else times  # so that local midnights stay whole days apart
    spans = times - (origin := times.min())
    unit = next((unit for unit in UNITS if (spans.dropna() % unit == pd.Timedelta(0)).all()), UNITS[-1])

    def write(numbers: np.ndarray) -> Any:
        found = [origin + round(number) * unit for number in numbers.tolist()]
        found = [each.tz_localize(zone, True, "shift_forward") for each in found] if zone else found
        return [each.date() for each in found] if type(example) is dt.date else found

    return Variable((spans / unit).to_numpy(np.float64), write)


def _of_levels(column: pd.Series) -> Variable:
    """Of an order, all the levels are allowed. Of unordered ones, only those that occur."""
    has_gaps = bool(column.hasnans)
    try:
        answers = pd.Categorical(column.tolist() if isinstance(column.dtype, pd.ArrowDtype) else column)
    except (TypeError, NotImplementedError):
        raise Unfillable("holds neither numbers nor levels", has_gaps) from None
    answers = answers if answers.ordered else answers.remove_unused_categories()
    levels, known = answers.categories, int(column.count())
    if not answers.ordered and known >= TELLING and 2 * len(levels) > known + 2:
        raise Unfillable("seems to hold names or free text, which seldom recur", has_gaps)
    if not answers.ordered and len(levels) > MOST_LEVELS:
        raise Unfillable(f"has over {MOST_LEVELS} levels; if they identify rows, name it among the labels")
    numbers = np.where(answers.codes < 0, np.nan, answers.codes)
    return Variable(
        numbers, lambda found: levels[found.round().clip(0, len(levels) - 1).astype(int)], answers.dtype
    )
