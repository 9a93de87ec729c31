"""A file as one frame or, where it may not fit in memory, as several that are all read in the same way."""

from collections.abc import Container, Hashable, Iterator, Sequence
from os import PathLike
from typing import NamedTuple

import pandas as pd

from pyrotensor.data import files
from pyrotensor.data.columns import check_names, warn_of_missing
from pyrotensor.data.levels import Levels
from pyrotensor.data.spelling import day_comes_first, decimal_mark
from pyrotensor.errors import DataError


class Part(NamedTuple):
    """The arguments of `Observations.from_frame`."""

    frame: pd.DataFrame
    modes: Sequence[Hashable]
    value: Hashable | None
    time: Hashable | None
    weight: Hashable | None
    exposure: Hashable | None


def read_parts(
    path: str | PathLike[str],
    modes: Sequence[Hashable] | None,
    value: Hashable | None,
    time: Hashable | None,
    *,
    weight: Hashable | None = None,
    exposure: Hashable | None = None,
    levels: Levels | None = None,
    may_lack_weight: bool = False,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str = "utf-8-sig",
    rows: int | None = None,
    dated: Container[Hashable] = (),
) -> Iterator[Part]:
    """At least one part, each of up to `rows` rows. What one settles about its spelling holds for the next.

    A label such as 01/02/2024 may stay text only where no other spelling of that date can meet it: in a
    file of one part, and in no column of `dated`. With `levels`, the values are those words.
    """
    names: list[Hashable] = []
    if files.is_tns(path):
        value = "value" if value is None else value
    if modes is not None or not files.is_tns(path):
        needed = check_names(modes, value, time, None if may_lack_weight else weight, exposure)
        names = sorted(needed, key=lambda name: name == value)
    elif weight is not None or exposure is not None:
        raise DataError(f"{path} has no header, so a weight or an exposure needs the modes to be named too")
    missing, found = 0, False
    for table in files.read_tables(path, names, encoding, rows):
        if modes is None:
            *modes, value = table.found
        if files.is_tns(path) and table.cells.shape[1] > len(table.found):
            raise DataError(
                f"{path} has {table.cells.shape[1] - 1} columns before its values, and modes names fewer"
            )
        if more := len(table.cells) == rows:
            dated = modes
        table = table.with_any([weight])
        weight = weight if weight in table.found else None
        frame = table.parse(value, time, decimal, dayfirst, dated, [weight, exposure], levels)
        for name, position in table.found.items() if more and table.delimiter else ():
            if name in (value, weight, exposure):
                decimal = decimal or decimal_mark(table.cells[position])
            elif dayfirst is None:
                dayfirst = day_comes_first(table.cells[position])
        observed = frame if value is None else frame[frame[value].notna()]
        missing += len(frame) - len(observed)
        if len(observed):
            found = True
            yield Part(observed, modes, value, time, weight, exposure)
    if not found:
        raise DataError("the table has no rows" + (f" with a value in column {value!r}" if missing else ""))
    if missing:
        warn_of_missing(missing, value)
