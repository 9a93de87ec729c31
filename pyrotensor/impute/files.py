"""A file's columns as variables. Its cells are text, so their spelling says what a gap may hold."""

from functools import partial

import pandas as pd

from pyrotensor.data.files.table import Spelling, Table
from pyrotensor.data.frames.labels import factorize
from pyrotensor.data.frames.quantities import holds_quantities, read_quantities
from pyrotensor.data.frames.spelling import ANSWERS, EMPTY, are_typed, decimal_mark, lowered
from pyrotensor.impute.frames import Reader
from pyrotensor.impute.variables import Variable, of_text, read_variable


def reader_of(table: Table, spelling: Spelling) -> Reader:
    """In a column of words, NA may be North America. It is a gap unless the file marks those otherwise."""
    if table.delimiter is None:
        return lambda column: read_variable(spelling.without_markers(column))
    columns = [spelling.without_markers(column) for _, column in table.cells.items()]
    numeric = [_text(column) for column in columns if _is_numeric(column)]
    markers = set(EMPTY) - {"none"}  # which is an answer
    if table.empty.any() or spelling.missing:
        markers = {""}.union(*(markers & set(text) for text in numeric))
    marks = {decimal_mark(text.mask(text.isin(EMPTY))) for text in numeric} - {None}
    decimal = spelling.decimal or (marks.pop() if len(marks) == 1 else None)
    return partial(_read, spelling=spelling, markers=markers, decimal=decimal, grouped=table.delimiter == ";")


def _read(
    column: pd.Series, spelling: Spelling, markers: set[str], decimal: str | None, grouped: bool
) -> Variable:
    column = spelling.without_markers(column)
    if not _is_numeric(column):
        words = column.astype(str).str.strip().mask(_text(column).isin(markers))
        codes, levels = factorize(words.dropna())  # which merges those that look alike
        found = pd.Series(pd.Categorical.from_codes(codes, levels), words.dropna().index)
        return read_variable(found.reindex(words.index).rename(column.name))
    quantities = read_quantities(column, decimal, spelling.dayfirst, grouped)
    quantities = quantities if quantities.dtype.kind == "M" else spelling.without_markers(quantities)
    if column.dtype == object and are_typed(column).any():  # as a workbook's are
        return read_variable(quantities.convert_dtypes().astype(object))
    return of_text(column, quantities, decimal)


def _is_numeric(column: pd.Series) -> bool:
    """Yes and no are levels, so that a gap gets one of those words."""
    return not _text(column).isin([*ANSWERS, *EMPTY]).all() and holds_quantities(column)


def _text(column: pd.Series) -> pd.Series:
    return lowered(column.astype(str).fillna("").str.strip())
