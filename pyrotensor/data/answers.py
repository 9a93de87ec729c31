"""The levels of a table whose values are ordered answers."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.frames.levels import Levels, are_words, as_levels, distinct_values
from pyrotensor.data.frames.spelling import are_typed, distinct, lowered
from pyrotensor.data.kinds.kind import Kinds
from pyrotensor.data.kinds.words import BLANK, in_words, words_of
from pyrotensor.data.memo import memoised
from pyrotensor.errors import DataError
from pyrotensor.ops import shards

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

Data = TypeVar("Data", bound="Observations")


@memoised
def known_levels(data: "Observations") -> Levels | None:
    """None where the values are too many to be levels."""
    each = shards.each(data._levels or distinct_values(data.values.cpu().numpy()))
    if None in each:
        return None
    return each[0] if are_words(each[0]) else tuple(sorted(set().union(*each)))


def with_its_levels(data: Data) -> Data:
    """Such that a part of these entries knows the answers that the other parts have."""
    return replace(data, _levels=known_levels(data))


def in_levels(data: Data, levels: Levels | None) -> Data:
    """With words numbered as in `levels`."""
    if levels is None or levels == data._levels:
        return data
    if not are_words(levels) and not are_words(data._levels):
        return replace(data, _levels=levels)
    if not are_words(levels) or not are_words(data._levels):
        raise DataError(
            f"column {data._value_name!r} must hold the levels {list(levels)}"
            + ", as an ordered categorical" * are_words(levels)
        )
    codes = as_levels(data.to_frame()[data._value_name], levels).cat.codes.to_numpy(float)
    return replace(data, values=data.values.new_tensor(codes), _levels=levels)


def with_words_read(
    frame: pd.DataFrame, value: Hashable, known: Kinds | None
) -> tuple[pd.DataFrame, Kinds | None]:
    """A long table, with positions for the words of a fit's `known` variables, and the words of those."""
    if known is None or not known.of or frame[value].dtype.kind != "O":
        return frame, None
    values, said = frame[value].to_numpy(object, copy=True), {}
    variables = locate(as_index(known.of), pd.Index(frame[known.mode].drop_duplicates()))[
        pd.factorize(frame[known.mode], use_na_sentinel=False)[0]
    ]
    for k, (label, kind) in enumerate(known.of.items()):
        rows = (variables == k) & ~are_typed(frame[value].astype(object))
        codes, cells = distinct(frame[value][rows])
        is_blank = lowered(cells).isin(BLANK).to_numpy()
        places, said[label] = in_words(kind, cells[~is_blank].tolist())
        numbers = np.full(len(cells), np.nan)
        numbers[~is_blank] = places
        values[rows] = numbers[codes]
    frame = frame.copy(deep=False)
    frame[value] = pd.Series(values, frame.index, dtype=object)
    return frame, Kinds(known.mode, said)


def in_known_words(data: Data, known: Kinds | None) -> Data:
    """With each variable's words numbered as a fit knows them. It keeps no other kinds that were read."""
    theirs = {label: kind for label, kind in data._kinds.of.items() if words_of(kind)} if data._kinds else {}
    if known is None:
        if theirs:
            raise DataError(f"column {next(iter(theirs))!r} holds words, and the fit had only numbers")
        return data
    values, labels, index = data.values.clone(), data.labels[known.mode], data.index[known.mode]
    of = dict(theirs)
    for (label, kind), place in zip(known.of.items(), locate(labels, as_index(known.of)), strict=True):
        places, of[label] = in_words(kind, words_of(theirs.get(labels[place])) if place >= 0 else ())
        rows = index == place
        if len(places):
            values[rows] = values.new_tensor(places)[values[rows].long()]
        is_word = (values % 1 == 0) & (values >= 0) & (values < len(words_of(of[label])))
        data.refuse(
            rows & ~is_word,
            f"is not one of the words of {label!r}, {list(words_of(kind))}, nor a position among them",
        )
    return replace(data, values=values, _kinds=Kinds(known.mode, of))


def covering(train: Data, test: "Observations") -> Data:
    """`train`, such that a likelihood of levels knows the numbers that only `test` has."""
    ours, theirs = known_levels(train), known_levels(test)
    if ours is None or theirs is None or are_words(ours) or are_words(theirs):
        return train
    return replace(train, _levels=tuple(sorted({*ours, *theirs})))
