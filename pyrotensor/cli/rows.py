"""The rows of a file that are asked about, read as a model knows their columns."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.table import Spelling, Table, folded, match
from pyrotensor.data.frames.columns import parse_labels, parse_times, unused
from pyrotensor.data.frames.labels import locate
from pyrotensor.errors import DataError
from pyrotensor.models.rows import middle_year
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.predict.fitted import Fitted


def one_table(posterior: Any, name: str | None) -> Any:
    if not isinstance(posterior, CoupledPosterior):
        if name is not None:
            raise DataError("--table is for a model of several tables, and this has one")
        return posterior
    if name is None:
        names = ", ".join(posterior)
        raise DataError(f"this is a model of several tables: choose one of {names} with --table")
    return posterior[name]


def asked_table(fitted: Fitted, file: str, spelling: Spelling, wide: bool, columns: str | None) -> Table:
    """With the fit's modes, time and covariates. A wide file gets a row for each of its cells.

    It is `wide` too if it lacks one of those columns, and its other headings are what that would hold.
    """
    encoded = fitted.units.side.covariates
    names = [
        *fitted.labels,
        *([fitted.clock.name] if fitted.clock else []),
        *(encoded.columns if encoded else ()),
    ]
    refusal = None
    if not wide:
        try:
            return next(read_tables(file, names, spelling))
        except DataError as error:
            if file == "-":
                raise
            refusal = error
    try:
        (table,) = read_tables(file, [], spelling)
        headings = list(map(folded, table.cells.columns))
        lacking = [name for name in names if folded(name) not in headings]
        if len(lacking) != 1 or folded(columns or lacking[0]) != folded(lacking[0]):
            raise DataError(
                f"the headings of a wide file stand for {repr(columns) if columns else 'one'} of the fit's "
                f"{names}, and it has columns for the others; this one lacks {lacking or 'none'}"
            )
        kept = match([name for name in names if name != lacking[0]], list(table.cells.columns))
        value = unused(str(fitted.value), [*kept.values(), *names])
        table = replace(table, cells=table.cells[~table.empty.all(axis=1)], found=kept).lengthened(
            lacking[0], value
        )
        if refusal and not _are_known(fitted, table.cells[lacking[0]].drop_duplicates(), spelling):
            raise refusal
    except DataError as error:
        raise refusal or error from None
    return replace(table, found=kept | {lacking[0]: lacking[0]})


def _are_known(fitted: Fitted, headings: pd.Series, spelling: Spelling) -> bool:
    """Whether most are labels of the mode of their name, or all are times."""
    if headings.name in fitted.labels:
        labels = pd.Index(parse_labels(headings, spelling.dayfirst).tolist())
        return bool((locate(fitted.labels[headings.name], labels) >= 0).mean() > 0.5)
    return bool(
        spelling.time_format or parse_times(headings, spelling.decimal, spelling.dayfirst).notna().all()
    )


def parsed_rows(
    fitted: Fitted, table: Table, spelling: Spelling, numbers: Sequence[Hashable] = ()
) -> pd.DataFrame:
    """The columns that were asked for, and any weight and exposure. `numbers` are among the former."""
    amounts, encoded = [fitted.weight, fitted.exposure], fitted.units.side.covariates
    covariates, categories = (encoded.columns, encoded.levels) if encoded else ((), ())
    known: Any = {"variables": covariates, "categories": categories, "near": middle_year(fitted)}
    time = fitted.clock and fitted.clock.name
    return table.with_any(amounts).parse(None, time, spelling, amounts=[*amounts, *numbers], **known)


def target_rows(data: Observations, file: str, spelling: Spelling) -> pd.DataFrame:
    """The labels and the times of the rows that a fit of `data` will be asked about."""
    time = data._time_name
    (table,) = read_tables(file, [*data.modes, *([] if time is None else [time])], spelling)
    return table.parse(None, time, spelling)
