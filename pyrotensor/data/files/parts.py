"""A file as one frame or, where it may not fit in memory, as several that are all read in the same way."""

from collections.abc import Container, Generator, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import pandas as pd

from pyrotensor.data.files import formats
from pyrotensor.data.files.table import Spelling, Table
from pyrotensor.data.frames.columns import check_names, listed, unused, warn_of_missing
from pyrotensor.data.frames.dates import day_comes_first
from pyrotensor.data.frames.levels import Levels
from pyrotensor.data.frames.quantities import holds_quantities
from pyrotensor.data.frames.spelling import decimal_mark
from pyrotensor.data.kinds.kind import Kinds
from pyrotensor.data.kinds.words import read_column
from pyrotensor.errors import DataError


class Part(NamedTuple):
    """The arguments of `Observations.from_frame`, any `shape` that the file declares, and its `words`."""

    frame: pd.DataFrame
    modes: Sequence[Hashable]
    value: Hashable | None
    time: Hashable | None
    weight: Hashable | None
    exposure: Hashable | None
    covariates: Sequence[Hashable]
    features: Any
    shape: tuple[int, ...] | None
    words: Kinds | None


def read_feature_files(features: Any, spelling: Spelling) -> Any:
    """`features`, with a frame in place of each file. All of a file's other columns are features."""
    if not isinstance(features, Mapping):
        return features
    frames = dict(features)
    spelling = Spelling(spelling.decimal, spelling.dayfirst, spelling.encoding, missing=spelling.missing)
    for mode, source in features.items():
        if isinstance(source, str | PathLike) or callable(getattr(type(source), "read", None)):
            (table,) = formats.read_tables(source, [mode], spelling)
            others = {name: name for name in table.cells.columns if name not in ("", table.found[mode])}
            table = replace(table, found=table.found | others)
            try:
                frames[mode] = table.parse(None, None, spelling, variables=others)
            except DataError as error:
                raise DataError(f"{formats.name_of(source)}: {error}") from None
    return frames


def read_parts(
    source: formats.Source,
    modes: Sequence[Hashable] | None,
    value: Hashable | None,
    time: Hashable | None,
    *,
    weight: Hashable | None = None,
    exposure: Hashable | None = None,
    covariates: Sequence[Hashable] | None = None,
    features: Any = None,
    levels: Levels | None = None,
    may_lack_weight: bool = False,
    rows: int | None = None,
    dated: Container[Hashable] = (),
    categories: Container[Hashable] | None = None,
    near: int | None = None,
    wide: Hashable | None = None,
    **spelt: Any,
) -> Generator[Part, None, None]:
    """At least one part, each of up to `rows` rows. What one settles about its spelling holds for the next.

    A label such as 01/02/2024 may stay text only where no other spelling of that date can meet it: in a
    file of one part, and in no column of `dated`. With `levels`, the values are those words. In a `wide`
    file, the columns that are not named hold the values, and their headings are a column of that name.
    `categories` and `near` are as in `Table.parse`. The first part has the `features`.
    """
    names: list[Hashable] = []
    spelling, by_position, shown = Spelling(**spelt), formats.has_positions(source), formats.name_of(source)
    covariates, features = listed(covariates), read_feature_files(features, spelling)
    if wide is not None:
        modes = [*(modes or ()), *[wide] * (wide != time and wide not in (modes or ()))]
    if by_position or wide is not None:
        value = unused("value", [*(modes or ()), time]) if value is None else value
    if modes is not None or not by_position:
        needed = check_names(modes, value, time, None if may_lack_weight else weight, exposure, *covariates)
        names = [name for name in needed if wide is None or name not in (wide, value)]
        names.sort(key=lambda name: name == value)
    elif weight is not None or exposure is not None or covariates:
        raise DataError(f"{shown} has no header, so any further column needs the modes to be named too")
    missing, found = 0, False
    with closing(formats.read_tables(source, names, spelling, rows)) as tables:
        for table in tables:
            if modes is None:
                *modes, value = table.found
            if by_position and table.cells.shape[1] > len(table.found):
                count = table.cells.shape[1] - 1
                raise DataError(f"{shown} has {count} columns before its values, and modes names fewer")
            dated, table = modes if table.more else dated, table.with_any([weight])
            table, words = (table, None) if wide in (None, time) else _with_positions(table, wide, spelling)
            table = table if wide is None else table.lengthened(wide, value)
            weight = weight if weight in table.found else None
            amounts = [weight, exposure]
            frame = table.parse(value, time, spelling, dated, amounts, levels, covariates, categories, near)
            observed = frame.dropna(subset=[value]) if value is not None and frame[value].hasnans else frame
            if table.more and table.delimiter and len(observed):
                spelling = _settled(spelling, table, [value, *amounts, *covariates], frame)
                categories = [name for name in covariates if frame[name].dtype == "category"]
                if time is not None and near is None and frame[time].dtype.kind == "M":
                    near = observed[time].mean().year
            missing += len(frame) - len(observed)
            if len(observed):
                named = value, time, weight, exposure, covariates
                yield Part(observed, modes, *named, features, table.shape, words)
                found, features = True, None
    if not found:
        raise DataError("the table has no rows" + (f" with a value in column {value!r}" if missing else ""))
    if missing:
        warn_of_missing(missing, value)


def _with_positions(table: Table, mode: Hashable, spelling: Spelling) -> tuple[Table, Kinds | None]:
    """A wide table, with positions in place of the words in its columns of values; and those words."""
    cells, kinds = table.cells.copy(deep=False), {}
    for k, (heading, column) in enumerate(table.cells.items()):
        column = spelling.without_markers(column)
        if heading not in table.found.values() and column.dtype.kind == "O" and not holds_quantities(column):
            positions, kind = read_column(column)
            if kind:
                cells.isetitem(k, pd.Series(positions, cells.index, object))
                kinds[heading] = kind
    return replace(table, cells=cells), Kinds(mode, kinds) if kinds else None


def _settled(spelling: Spelling, table: Table, numbers: Container[Hashable], frame: pd.DataFrame) -> Spelling:
    """With any decimal mark, and any order of days and months, that `table` shows. `frame` is its reading."""
    for name, heading in table.found.items():
        cells = spelling.without_markers(table.cells[heading])
        if name in numbers and frame[name].dtype.kind == "f":
            spelling = replace(spelling, decimal=spelling.decimal or decimal_mark(cells))
        elif spelling.dayfirst is None:
            spelling = replace(spelling, dayfirst=day_comes_first(cells))
    return spelling
