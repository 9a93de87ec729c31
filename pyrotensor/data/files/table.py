"""A file's cells as they stand in it, and the options that say how they are spelt."""

import unicodedata
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import check_names, listed, parse_labels, parse_times, require_columns
from pyrotensor.data.frames.dates import parse_dates
from pyrotensor.data.frames.levels import IF_WORDS, Levels, are_words, as_levels
from pyrotensor.data.frames.quantities import holds_quantities, read_quantities
from pyrotensor.data.frames.spelling import parse_numbers
from pyrotensor.data.frames.wide import lengthened
from pyrotensor.errors import DataError, unknown

HEADER_WITHIN = 50  # lines
IF_MISSING = "; if it marks a missing value, give it in missing= or --missing"
NO_HEADER = (
    "If the file has no header, name its columns with names= or --names, "
    "and any unusual separator with sep= or --sep"
)


@dataclass(frozen=True)
class Spelling:
    """The keywords of `Observations.read` that settle what a file leaves open."""

    decimal: str | None = None
    dayfirst: bool | None = None
    encoding: str = "utf-8-sig"
    names: Sequence[Hashable] | None = None
    sep: str | None = None
    missing: Any = None
    time_format: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        if self.names is not None:
            if isinstance(self.names, str):
                raise DataError(f"names must list the file's columns, not {self.names!r}")
            check_names(self.names, None, object())
        is_separator = isinstance(self.sep, str) and self.sep and set(self.sep).isdisjoint('"\r\n')
        if self.sep is not None and not is_separator:
            raise DataError(f"sep is the text between two cells, such as ',' or '::', not {self.sep!r}")

    def without_markers(self, column: pd.Series) -> pd.Series:
        """With NaN for each cell that is one of the `missing` markers, as a number or as text."""
        if not (markers := [str(marker).strip().casefold() for marker in listed(self.missing)]):
            return column
        if column.dtype.kind in "iuf":
            return column.mask(column.isin(pd.to_numeric(pd.Series(markers), errors="coerce").dropna()))
        return column.mask(column.astype(str).str.strip().str.casefold().isin(markers))


@dataclass(frozen=True)
class Table:
    """A file's `cells`, and its name for each column that was asked for.

    With no `delimiter`, the cells are not text, and have their types. `more` of the file may follow. Where
    it declares its `shape`, its labels are the positions from 1.
    """

    cells: pd.DataFrame
    found: dict[Hashable, Hashable]
    delimiter: str | None
    more: bool = False
    shape: tuple[int, ...] | None = None

    def parse(
        self,
        value: Hashable | None,
        time: Hashable | None,
        spelling: Spelling,
        dated: Container[Hashable] = (),
        amounts: Container[Hashable] = (),
        levels: Levels | None = None,
        variables: Container[Hashable] = (),
        categories: Container[Hashable] | None = None,
        near: int | None = None,
    ) -> pd.DataFrame:
        """The columns that were asked for, under those names, with text read as labels, numbers and times.

        `amounts` are numbers, as the values are unless their `levels` are words. `variables` may be.
        Earlier rows may have settled which of those are `categories`, and a year that the times are `near`.
        """
        require_columns(self.cells, list(self.found.values()))
        columns = {name: self.cells[position].rename(name) for name, position in self.found.items()}
        for name in (name for name in columns if name == value or name in amounts or name in variables):
            columns[name] = spelling.without_markers(columns[name])
        if levels is not None and are_words(levels):
            columns[value] = as_levels(columns[value], levels)
        if self.delimiter is None:
            if time is not None and spelling.time_format and columns[time].dtype.kind != "M":
                columns[time] = parse_dates(columns[time], None, spelling.time_format, near)
            return pd.DataFrame(columns).astype({n: "category" for n in columns if n in (categories or ())})
        # Semicolons come with the locales in which 1.234 is above a thousand.
        decimal, dayfirst, grouped = spelling.decimal, spelling.dayfirst, self.delimiter == ";"
        if value is not None and not are_words(levels):
            numbers = parse_numbers(columns[value], decimal, grouped, IF_MISSING + IF_WORDS)
            columns[value] = spelling.without_markers(numbers)
        # A row with no value may hold anything else, and has no say in how its columns are read.
        has_gaps = value is not None and columns[value].hasnans
        observed: Any = columns[value].notna().to_numpy() if has_gaps else slice(None)
        for name in columns.keys() - {value}:
            cells = columns[name][observed]
            if name in amounts:
                parsed = spelling.without_markers(parse_numbers(cells, decimal, grouped, IF_MISSING))
            elif name in variables and (
                holds_quantities(cells) if categories is None else name not in categories
            ):
                parsed = read_quantities(cells, decimal, dayfirst, grouped)
                parsed = parsed if parsed.dtype.kind == "M" else spelling.without_markers(parsed)
            elif name != time:
                parsed = parse_labels(cells, dayfirst, name in dated)
            elif spelling.time_format:
                parsed = parse_dates(cells, None, spelling.time_format, near)
            else:
                parsed = parse_times(cells, decimal, dayfirst, near)
            columns[name] = _padded(parsed, observed) if has_gaps else parsed
        return pd.DataFrame({name: column.array for name, column in columns.items()}, index=self.cells.index)

    @property
    def empty(self) -> np.ndarray:
        """Which of the cells have nothing in them."""
        return np.column_stack(
            [cells.astype(str).fillna("").str.strip() == "" for _, cells in self.cells.items()]
        )

    def with_any(self, names: Iterable[Hashable | None]) -> "Table":
        """With those of some further columns that the file has."""
        header = list(self.cells.columns)
        had = [name for name in names if name is not None and folded(name) in map(folded, header)]
        return replace(self, found=self.found | match(had, header))

    def lengthened(self, name: Hashable, value: Hashable) -> "Table":
        """With a row for each cell of the columns that were not asked for, and its heading in `name`."""
        used = [head != "" or bool(cells.astype(str).str.strip().any()) for head, cells in self.cells.items()]
        long = lengthened(self.cells.loc[:, used], list(self.found.values()), name, value, pd.Series.copy)
        return replace(self, cells=long, found=self.found | {name: name, value: value})

    def numbers(self, spelling: Spelling) -> pd.DataFrame:
        """The columns that were asked for, all as numbers."""
        parsed = (
            replace(self, found={name: heading}).parse(name, None, spelling)
            for name, heading in self.found.items()
        )
        return pd.concat(parsed, axis=1)


def _padded(parsed: pd.Series, observed: np.ndarray) -> pd.Series:
    """With its first cell in the rows that have no value, which are left out later."""
    if not len(parsed):
        return pd.Series(np.nan, range(len(observed)))
    return parsed.take(np.where(observed, np.cumsum(observed) - 1, 0))


def header_among(
    candidates: Iterable[tuple[Any, list[str]]], names: Sequence[Hashable]
) -> tuple[Any, list[str]]:
    """The first row of cells that holds all of `names`, after whatever says where it is."""
    if not names:
        candidates = _likeliest(list(candidates))
    wanted, best = set(map(folded, names)), list[str]()
    for place, cells in candidates:
        if wanted <= set(map(folded, cells)):
            numbers = pd.to_numeric(pd.Series([cell for cell in cells if cell]), errors="coerce")
            if len(numbers) > 1 and numbers.notna().all() and not (numbers.diff()[1:] == 1).all():
                raise DataError(f"its header would be {', '.join(cells)}, which are all numbers. {NO_HEADER}")
            return place, cells
        best = max(best, cells, key=lambda row: (len(wanted & set(map(folded, row))), len(row)))
    if not any(best):
        raise DataError("the file is empty")
    error = unknown("column", next(name for name in names if folded(name) not in map(folded, best)), best)
    raise error if wanted & set(map(folded, best)) else DataError(f"{error}. {NO_HEADER}")


def _likeliest(candidates: list[tuple[Any, list[str]]]) -> list[tuple[Any, list[str]]]:
    """The rows that may be a header, where no name tells: those of the usual width that are mostly filled.

    Each line is a candidate once for each delimiter, which is the second part of its place.
    """

    def split(place: Any, cells: list[str]) -> tuple[Any, int]:
        return place[1] if isinstance(place, tuple) else None, len(cells)

    counts = Counter(split(*each) for each in candidates if any(each[1]))
    usual = max(counts, key=lambda way: (way[1] > 1, counts[way], way[0] != ","), default=None)
    rows = [each for each in candidates if split(*each) == usual and any(each[1])]
    fullest = max((sum(map(bool, cells)) for _, cells in rows), default=0)
    # pandas gives its index no heading
    return [(place, cells) for place, cells in rows if 2 * (1 + sum(map(bool, cells[1:]))) > fullest]


def match(names: Sequence[Hashable], header: Sequence[Hashable]) -> dict[Hashable, Hashable]:
    """Each name's heading, in any case."""
    found = {}
    for name in names:
        matches = [heading for heading in header if heading == name]
        matches = matches or [heading for heading in header if folded(heading) == folded(name)]
        if len(matches) != 1:
            raise DataError(f"two columns are named {name!r}") if matches else unknown("column", name, header)
        found[name] = matches[0]
    return found


def folded(name: Hashable) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().casefold()
