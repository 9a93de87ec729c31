"""Whether a covariate's or a feature's text holds quantities, such as prices and dates, or categories."""

import re
import warnings

import numpy as np
import pandas as pd

from pyrotensor.data.frames.dates import is_date, parse_dates
from pyrotensor.data.frames.labels import ISO_DATE
from pyrotensor.data.frames.spelling import (
    ANSWERS,
    ANY_NUMBER,
    EMPTY,
    are_typed,
    distinct,
    lowered,
    parse_numbers,
    refuse_text,
)
from pyrotensor.errors import DataError

_IF_MISSING = "; if it marks a missing value, empty it, or give it in missing= or --missing"
_IF_CATEGORIES = "; if the column holds categories, give it in a frame, with astype('category')"

_CURRENCY = "[$\u00a2-\u00a5\u20a0-\u20bf]"
_GAP = "[ \u00a0\u202f]*"
_UNIT = f"(?:[A-Za-z]{{0,3}}{_CURRENCY}|%)"
# What stands for one number, though it may be one that we do not read: ($3.00), $1.2M or <0.5.
_AMOUNT = (
    rf"[(+-]*(?:{_UNIT}{_GAP}{ANY_NUMBER}(?:{_GAP}[a-z]{{1,3}})?|{ANY_NUMBER}(?:{_GAP}{_UNIT})?)\)?"
    rf"|[<>]{_GAP}\d*[.,]\d+"
)
# A spreadsheet's error, or a dash in place of a number.
_VOID = "#[a-z/0_]+[!?]|err:\\d+|[#?*./_\u2013\u2014-]+"
_MEASURE = rf"^(?:([a-z]{{3}} ){ANY_NUMBER}|{ANY_NUMBER}(\D*[a-z°]\D*))$"  # USD 2.50 or 2.5 kg


def read_quantities(
    column: pd.Series, decimal: str | None = None, dayfirst: bool | None = None, point_may_group: bool = False
) -> pd.Series:
    """Numbers or datetimes, from text. A currency's sign is dropped, and 12% is 0.12."""
    codes, cells = distinct(column)
    present = ~lowered(cells).isin(EMPTY).to_numpy()
    try:
        if not _are_dates(cells[present]):
            return _read_amounts(column, codes, cells, decimal, point_may_group)
        dates = parse_dates(column[present[codes]], dayfirst).array
    except DataError as error:
        raise DataError(f"{error}{_IF_CATEGORIES}") from None
    rows = np.where(present[codes], present[codes].cumsum() - 1, -1)
    return pd.Series(dates.take(rows, allow_fill=True), column.index, name=column.name)


def _read_amounts(
    column: pd.Series, codes: np.ndarray, cells: pd.Series, decimal: str | None, point_may_group: bool
) -> pd.Series:
    """`cells[codes]` is the column's text."""
    if not cells.str.contains(_UNIT).any():
        return parse_numbers(column, decimal, point_may_group, _IF_MISSING)
    units = cells.str.extract(f"({_UNIT})", expand=False).fillna("").to_numpy(object)
    bare = cells.str.replace(f"{_GAP}{_UNIT}{_GAP}", "", n=1, regex=True)
    bare = bare.where(lowered(bare).str.fullmatch(ANY_NUMBER), cells)  # an error shows the whole cell
    typed = are_typed(column)
    text = pd.Series(bare.to_numpy(object)[codes], column.index, object, column.name)
    numbers = parse_numbers(text.mask(typed, column.to_numpy(object)), decimal, point_may_group, _IF_MISSING)
    unit, units = units[units != ""][0], units[codes]
    # A bare 12 may mean 12% or 1200%, while a bare price has one meaning.
    unclear = (unit == "%") & ~typed & (numbers.abs() > 0).to_numpy()
    refuse_text(column, (units != unit) & ((units != "") | unclear), f"is not in {unit}, as other rows are")
    return numbers.mask(units == "%", numbers / 100)


def holds_quantities(column: pd.Series) -> bool:
    """Whether a column of text is meant as numbers or as dates, even if some of its cells are neither."""
    codes, cells = distinct(column)
    text = lowered(cells)
    said = ~(text.isin(EMPTY) | text.str.fullmatch(_VOID)).to_numpy()
    rows, text = np.bincount(codes, minlength=len(cells))[said], text[said]
    if not len(text):
        return bool(lowered(cells).isin(EMPTY).all())
    if text.isin(list(ANSWERS)).all() or _are_dates(cells[said]):
        return True
    fits = text.str.fullmatch(_AMOUNT).to_numpy(bool)
    if not fits.any():
        return _are_measures(column, text)
    if text[fits].str.fullmatch(r"0\d[\d.]*").any():  # 007 is a code
        return False
    # Codes such as 1, 2, 3 and "other" are few and whole, and each of them recurs.
    is_measured = text[fits].str.contains(rf"[.,]|{_UNIT}").any()
    is_slip = rows[~fits].sum() == 1
    return bool(fits.mean() > 0.8 or (2 * rows[fits].sum() > rows.sum() and (is_measured or is_slip)))


def spells_codes(column: pd.Series) -> bool:
    """Whether it is all text of whole numbers, or of yes and no, which in a frame is text on purpose."""
    text = lowered(distinct(column)[1])
    plain = text.isin([*EMPTY, *ANSWERS]) | text.str.fullmatch(r"[+-]?\d+")
    return bool(plain.all()) and pd.api.types.infer_dtype(column) == "string"


def spelt_quantities(levels: pd.Index) -> list[pd.Series]:
    """The levels of a category that could pass for amounts, for dates, and for yes and no."""
    cells = pd.Series([level for level in levels.tolist() if isinstance(level, str)], dtype=str)
    text = lowered(cells).str.strip()
    kinds = text.str.fullmatch(_AMOUNT), cells.map(_is_dated).astype(bool), text.isin(list(ANSWERS))
    return [cells[kind] for kind in kinds if kind.any()]


def _is_dated(text: str) -> bool:
    return bool(ISO_DATE.fullmatch(text)) or is_date(text)


def _are_dates(cells: pd.Series) -> bool:
    """Whether most are."""
    dated = cells[cells.str.contains(r"\d\D+\d")]
    return 2 * len(dated) > len(cells) and 2 * sum(map(_is_dated, dated)) > len(cells)


def _are_measures(column: pd.Series, text: pd.Series) -> bool:
    """Whether all are numbers in one unit, and some have a fraction. Whole ones may be levels."""
    if len(text) < 3 or not re.match(_MEASURE, text.iloc[0]):
        return False
    units = text.str.extract(_MEASURE)
    if units.isna().all(axis=1).any() or len(units.drop_duplicates()) > 1:
        return False
    if text.str.contains(r"\d[.,]\d").any():
        return True
    warnings.warn(
        f"column {column.name!r} is read as {len(text):,} categories, such as {text.iloc[0]!r}. Drop the "
        "unit to make it a number, or say that it holds categories with astype('category')",
        stacklevel=2,
    )
    return False
