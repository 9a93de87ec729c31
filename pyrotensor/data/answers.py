"""The levels of a table whose values are ordered answers."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from pyrotensor.data.frames.levels import Levels, are_words, as_levels, distinct_values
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


def covering(train: Data, test: "Observations") -> Data:
    """`train`, such that a likelihood of levels knows the numbers that only `test` has."""
    ours, theirs = known_levels(train), known_levels(test)
    if ours is None or theirs is None or are_words(ours) or are_words(theirs):
        return train
    return replace(train, _levels=tuple(sorted({*ours, *theirs})))
