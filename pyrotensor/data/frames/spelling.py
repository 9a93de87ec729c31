"""Numbers as people write them. What has two readings is refused, never guessed."""

import re
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.errors import DataError, unknown

EMPTY = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
ANSWERS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
SPACES = " '\u00a0\u202f\u2019"  # all of them group thousands somewhere


def _number(mark: str) -> str:
    group = SPACES + ("," if mark == "." else ".")
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)"
    return rf"[+-]?(?:(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"


NUMBERS = {mark: _number(mark) for mark in ".,"}  # the pattern under each decimal mark, in lower case
ANY_NUMBER = f"(?:{'|'.join(NUMBERS.values())})"


def refuse(column: pd.Series, bad: Any, problem: str) -> None:
    """Raise a `DataError` that names the first row that is `bad`. A file's rows are indexed by their line."""
    if np.any(bad):
        (row,) = column.index[[np.argmax(bad)]].tolist()
        place = "line" if column.index.name == "line" else "row"
        raise DataError(f"column {column.name!r}, {place} {row!r}: {problem}")


def refuse_text(column: pd.Series, bad: Any, problem: str) -> None:
    """The same, with that row's text before the `problem`."""
    if np.any(bad):
        (text,) = distinct(column.iloc[[np.argmax(bad)]])[1]
        refuse(column, bad, f"{text!r} {problem}")


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct cells, and those as text, so that each is parsed once."""
    is_text = isinstance(column.dtype, pd.StringDtype)
    codes, cells = pd.factorize(
        column.fillna("") if is_text else column.astype(object).where(column.notna(), "").astype(str)
    )
    return codes, pd.Series(cells, dtype=str).str.strip()


def lowered(cells: pd.Series) -> pd.Series:
    """In lower case, and with the keyboard's minus."""
    return cells.str.lower().str.replace("\u2212", "-")


def parse_numbers(
    column: pd.Series, decimal: str | None = None, point_may_group: bool = False, hint: str = ""
) -> pd.Series:
    """Floats, with NaN for an empty cell. The column's text as a whole decides between 1.5 and 1,5.

    The error for a cell that has no digit ends with the `hint`.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    if column.dtype == object and (typed := are_typed(column)).any():
        parsed = parse_numbers(column.mask(typed), decimal, point_may_group, hint)
        return parsed.mask(typed, column.where(typed).to_numpy(np.float64))
    if decimal != "," and (decimal or not point_may_group) and (plain := _plain_numbers(column)) is not None:
        return plain
    codes, cells = distinct(column)
    text = lowered(cells)
    present = ~text.isin(EMPTY)
    if text[present].isin(list(ANSWERS)).all():
        text = text.map(ANSWERS).fillna("").astype(str)
    fits = {mark: (text.str.fullmatch(NUMBERS[mark]) | ~present).to_numpy() for mark in decimal or ".,"}
    mark = max(fits, key=lambda mark: fits[mark][codes].sum())
    if not fits[mark].all():
        bad = ~fits[mark][codes]
        first = codes[bad.argmax()]
        if any(fit[first] for fit in fits.values()):
            refuse_text(column, bad, f"does not have {mark!r} as its decimal mark, as other rows do")
        refuse_text(column, bad, "is not a number" + ("" if re.search(r"\d", cells[first]) else hint))
    if decimal is None and all(fit.all() for fit in fits.values()):
        unclear = text.str.contains("[.,]" if point_may_group else ",").to_numpy()
        problem = "may hold a decimal mark or a thousands separator; settle it with decimal= or --decimal"
        refuse_text(column, unclear[codes], problem)
    text = text.str.replace(f"[{SPACES}{'.' if mark == ',' else ','}]", "", regex=True).str.replace(",", ".")
    numbers = text.where(present, "nan").to_numpy(dtype=object).astype(np.float64)
    return pd.Series(numbers[codes], index=column.index, name=column.name)


def are_typed(column: pd.Series) -> np.ndarray:
    """Which cells are numbers already, as a workbook's may be among text."""
    kinds = list(map(type, column))
    numeric = {kind for kind in set(kinds) if issubclass(kind, Real | Decimal) and kind is not bool}
    return np.array([kind in numeric for kind in kinds], bool) & column.notna().to_numpy()


def _plain_numbers(column: pd.Series) -> pd.Series | None:
    """Those of a column in which every cell is empty, or a number as programs write one."""
    import pyarrow as pa  # here, because they would slow down every import
    import pyarrow.compute as pc

    with suppress(pa.ArrowException, OverflowError):
        cells = pa.array(column, from_pandas=True)
        if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            empty = pc.or_(pc.equal(cells, ""), pc.equal(cells, "NA"))
            cells = pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells
            numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
            return pd.Series(numbers, column.index, name=column.name, copy=True)
    return None


def decimal_mark(column: pd.Series) -> str | None:
    """The only decimal mark that fits all of a column's numbers, if there is one."""
    text = lowered(distinct(column)[1]).str.replace(r"^[^\d.,]+|\D+$", "", regex=True)
    marks = [mark for mark in ".," if (text.str.fullmatch(NUMBERS[mark]) | (text == "")).all()]
    return marks[0] if len(marks) == 1 else None
