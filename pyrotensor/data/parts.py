"""A file as one frame or, where it may not fit in memory, as several that are all read in the same way."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import pandas as pd

from pyrotensor.data import files
from pyrotensor.data.columns import check_names, listed, warn_of_missing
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
    covariates: Sequence[Hashable]
    features: Any


def read_feature_files(features: Any, decimal: str | None, dayfirst: bool | None, encoding: str) -> Any:
    """`features`, with a frame in place of each path. All of a file's other columns are features."""
    if not isinstance(features, Mapping):
        return features
    frames = dict(features)
    for mode, path in features.items():
        if isinstance(path, str | PathLike):
            (table,) = files.read_tables(path, [mode], encoding)
            others = {name: name for name in table.cells.columns if name not in ("", table.found[mode])}
            table = replace(table, found=table.found | others)
            try:
                frames[mode] = table.parse(None, None, decimal, dayfirst, variables=others)
            except DataError as error:
                raise DataError(f"{path}: {error}") from None
    return frames


def read_parts(
    path: str | PathLike[str],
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
    covariates, features = listed(covariates), read_feature_files(features, decimal, dayfirst, encoding)
    if files.is_tns(path):
        value = "value" if value is None else value
    if modes is not None or not files.is_tns(path):
        needed = check_names(modes, value, time, None if may_lack_weight else weight, exposure, *covariates)
        names = sorted(needed, key=lambda name: name == value)
    elif weight is not None or exposure is not None or covariates:
        raise DataError(f"{path} has no header, so any further column needs the modes to be named too")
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
        frame = table.parse(value, time, decimal, dayfirst, dated, [weight, exposure], levels, covariates)
        for name, position in table.found.items() if more and table.delimiter else ():
            if name in (value, weight, exposure, *covariates):
                decimal = decimal or decimal_mark(table.cells[position])
            elif dayfirst is None:
                dayfirst = day_comes_first(table.cells[position])
        observed = frame if value is None else frame[frame[value].notna()]
        missing += len(frame) - len(observed)
        if len(observed):
            found = True
            yield Part(observed, modes, value, time, weight, exposure, covariates, features)
    if not found:
        raise DataError("the table has no rows" + (f" with a value in column {value!r}" if missing else ""))
    if missing:
        warn_of_missing(missing, value)
