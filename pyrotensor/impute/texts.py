"""Numbers and dates as text, in the spelling of a column's other cells."""

import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pyrotensor.data.frames.spelling import decimal_mark

MOST_PLACES = 10  # after the decimal mark, beyond which a program wrote them


def spelt_like(
    cells: pd.Series, values: pd.Series, decimal: str | None
) -> Callable[[Iterable[Any]], list[str]]:
    """`values` are what the `cells` stand for. The new cells get their unit and their decimal places."""
    cells = cells.astype(str).str.strip()
    spell = _date(cells, values) if values.dtype.kind == "M" else _number(cells, values, decimal)
    return lambda found: list(map(spell, found))


def _number(cells: pd.Series, values: pd.Series, decimal: str | None) -> Callable[[float], str]:
    mark = decimal or decimal_mark(cells) or "."
    units = cells.str.extract("^[+\u2212-]?([^0-9.,+\u2212-]*).*?([^0-9]*)$")
    before, after = (max(units[k].str.strip(".,"), key=len) for k in units)
    scale = 100 if "%" in before + after else 1
    places = int(cells.str.extract(rf"{re.escape(mark)}(\d+)")[0].str.len().fillna(0).max())
    is_whole = np.allclose(shown := (values * scale).to_numpy(float), shown.round(), rtol=1e-14, atol=0)
    is_free = not is_whole and (places > MOST_PLACES or cells.str.contains(r"\d[eE][+-]?\d").any())

    def spell(number: float) -> str:
        number = number * scale if is_free else round(number * scale, 0 if is_whole else places)
        digits = f"{abs(number):.{MOST_PLACES}g}" if is_free else f"{abs(number):.{places}f}"
        return "-" * bool(number < 0) + before + digits.replace(".", mark) + after

    return spell


def _date(cells: pd.Series, dates: pd.Series) -> Callable[[pd.Timestamp], str]:
    """A format that gives those dates back, or else ISO's."""
    with warnings.catch_warnings(action="ignore"):
        for form in filter(None, (guess_datetime_format(cells.iloc[0], first) for first in (False, True))):
            if pd.to_datetime(cells, format=form, errors="coerce").tolist() == dates.tolist():
                return lambda date: date.strftime(form)
    return lambda date: date.isoformat(" ").removesuffix(" 00:00:00")
