"""The columns of a wide table that hold words. The value of each is its position among its column's."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import read_values
from pyrotensor.data.frames.levels import MOST_LEVELS
from pyrotensor.data.frames.quantities import holds_quantities
from pyrotensor.data.frames.spelling import ANSWERS, ANY_NUMBER, EMPTY, distinct, lowered
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.errors import DataError

BLANK = [cell for cell in EMPTY if cell != "none"]  # among words, that is an answer


def read_column(column: pd.Series) -> tuple[np.ndarray, Levelled | None]:
    """Its values, and its kind if it holds words. Numbers with a stray word among them are refused."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind != "O":
        return read_values(column), None
    codes, cells = distinct(column)
    text = lowered(cells)
    said = text[~text.isin(EMPTY)]
    are_numbers = said.str.fullmatch(ANY_NUMBER)
    if are_numbers.all() or said.isin(list(ANSWERS)).all():
        return read_values(column), None
    if not is_category and holds_quantities(column.dropna()):
        return read_values(column, hint="; for categories, give a frame whose column is a categorical"), None
    seen = cells[~text.isin(BLANK)]
    words = distinct(pd.Series(column.cat.categories))[1] if is_category else seen.sort_values()
    words = words[~lowered(words).isin(BLANK)].drop_duplicates()
    if len(words) > MOST_LEVELS or (len(words) == len(column) > 2 and not is_category):
        raise DataError(
            f"column {column.name!r} has {len(words):,} different texts, such as {words.iloc[0]!r}, which "
            "are too many for the categories of a variable. If it names the rows, list it in labels="
        )
    places = pd.Index(words).get_indexer(pd.Index(cells))[codes]
    kind = Levelled.of_words(words.tolist(), is_category and bool(column.cat.ordered))
    return np.where(places < 0, np.nan, places), kind


def words_of(kind: Kind | None) -> tuple[str, ...]:
    return kind.words if kind else ()


def in_words(known: Kind, said: Sequence[str]) -> tuple[np.ndarray, Levelled]:
    """The values of some words, and a kind that has yet to count them. A new word comes after the known."""
    assert isinstance(known, Levelled)
    words = list(dict.fromkeys([*known.words, *said]))
    return pd.Index(words).get_indexer(pd.Index(said)).astype(float), Levelled.of_words(words, known.ordered)


def with_new_words(
    kinds: Sequence[Kind | None], labels: pd.Index, of: Mapping[Hashable, Kind]
) -> list[Kind | None]:
    """Each of `kinds`, with any further words that its label has in `of`."""
    found = list(kinds)
    for k, kind in enumerate(kinds):
        if isinstance(kind, Levelled) and len(words := words_of(of.get(labels[k]))) > len(kind.words) > 0:
            new = tuple(map(float, range(len(kind.words), len(words))))
            counts = kind.counts and kind.counts + (0.0,) * len(new)
            found[k] = replace(kind, levels=kind.levels + new, counts=counts, words=words)
    return found
