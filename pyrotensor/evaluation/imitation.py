"""Folds that imitate a question: they hide what is like the rows that will be asked about."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrotensor.data.observations import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.errors import DataError
from pyrotensor.evaluation.layout import BLOCKS, CELLS, ENDS, FUTURE, along, interval_of, joined, series_of
from pyrotensor.evaluation.questions import Question
from pyrotensor.evaluation.splits import dealt, groups_of, pairs_of

PARTS, MOST_ROWS = (5, 10), 20_000  # a fold is one of so many parts of a small table and of a large one
ENDED = 4  # one series in so many loses its end


class Fold(NamedTuple):
    """The rows of `test` come in `groups`, such as a gap or a label, whose errors go together."""

    train: Observations
    test: Observations
    groups: np.ndarray


def sizes_of(question: Question, data: Observations, rows: int, most: int) -> tuple[int, int]:
    """Of how many parts a fold is one, and how many folds there are, to hold out so many `rows`.

    That is at `most` so many for cells. Other errors come in few groups, so a small table gets twice as many.
    """
    parts = max(PARTS[len(data) >= PARTS[1] * rows], len(data) // MOST_ROWS)
    if data._zeros:  # whose events are ranked
        return parts, 1
    is_grouped = question.kind != CELLS and len(data) < MOST_ROWS
    return parts, 2 * most if is_grouped else min(most, math.ceil(rows * parts / len(data)))


def folds_of(
    question: Question,
    data: Observations,
    parts: int,
    count: int,
    seed: int,
    variables: Hashable | None = None,
) -> list[Fold]:
    """At most `count`, which cut no cell in two. The gaps of one of the `variables` stay with that."""
    if question.kind == FUTURE:
        return _moved_back(data, question.horizon, count)
    if question.kind in (BLOCKS, ENDS):
        return _given_to_others(question, data, parts, count, np.random.default_rng(seed), variables)
    if (by := question.by) == data._value_name:
        train, test = data.split(1 / parts, seed, by)
        return [Fold(train, test, np.arange(len(test)))]
    groups = cells_of(data, timed=True).cpu().numpy() if by is None else groups_of(data, by)
    if groups.max() < 1:
        if by is not None or len(data) < 2:
            raise DataError(f"too few {'rows' if by is None else f'labels of {by!r}'} to hold any out")
        groups = np.arange(len(data))
    parts = min(parts, int(groups.max()) + 1)
    pairs = dealt(data, groups, parts, min(count, parts), seed)
    return [Fold(train, test, groups_of(test, by)) for train, test in pairs]


def _moved_back(data: Observations, horizon: int, count: int) -> list[Fold]:
    """The earliest origin first. They are a `horizon` apart, and keep half of the times, or else a third."""
    distinct, step = np.unique(data._required_times(FUTURE).cpu().numpy(), return_inverse=True)
    if (last := len(distinct) - horizon) < 1:
        raise DataError("too few times to hold any out")
    origins = np.arange(last, 0, -horizon)[:count]
    origins = origins[
        : max((2 * origins >= len(distinct)).sum(), 1 + (3 * origins[1:2] >= len(distinct)).sum())
    ][::-1]
    pairs = pairs_of(
        data, [(step < origin, (origin <= step) & (step < origin + horizon)) for origin in origins]
    )
    tests = [test._spread(MOST_ROWS) for _, test in pairs]
    return [Fold(train, test, series_of(test)) for (train, _), test in zip(pairs, tests, strict=True)]


def _given_to_others(
    question: Question,
    data: Observations,
    parts: int,
    count: int,
    rng: np.random.Generator,
    variables: Hashable | None,
) -> list[Fold]:
    """The gaps go to other series, and a block also to another time. Those that are equal move together."""
    assert question.gaps is not None
    whole, data = data, along(data, question.axis)
    series, times = _ranked(data, variables), data._required_times(question.kind).cpu().numpy()
    gaps = question.gaps.merge(series)
    gaps["unit"] = gaps.groupby(["start", "stop"]).ngroup()
    units = int(gaps["unit"].max()) + 1
    if question.kind == ENDS:
        wanted, count = len(series) / ENDED * units / len(gaps), min(count, ENDED, len(series))
    else:
        wanted = len(series) * np.ptp(times) / parts * units / (gaps["stop"] - gaps["start"]).sum()
    wanted, others = max(int(wanted), 1), max(series["size"].max() - 1, 1)
    moves = np.arange(wanted * count)[: units * others if question.kind == ENDS else None]  # no end twice
    drawn = {"unit": rng.permutation(units), "offset": 1 + rng.permutation(others)}
    moved = pd.DataFrame({name: np.resize(each, len(moves)) for name, each in drawn.items()})
    gaps = gaps.merge(moved.assign(fold=moves // wanted, place=rng.random(len(moves))))
    gaps = (
        gaps.assign(rank=(gaps["rank"] + gaps["offset"]) % gaps["size"]).drop(columns="series").merge(series)
    )
    lengths = gaps["stop"] - gaps["start"]
    if question.kind == BLOCKS:
        gaps["start"] = times.min() + gaps["place"] * (np.ptp(times) - lengths)
        gaps["stop"] = gaps["start"] + lengths
    found = [interval_of(data, joined(own, 0.0)) for _, own in gaps.groupby("fold")]
    found = [each for each in found if 0 < (each >= 0).mean() < 1]
    if not found:
        raise DataError(f"too few entries to imitate the {question.kind}")
    pairs = pairs_of(whole, [(each < 0, each >= 0) for each in found])
    return [Fold(*pair, each[each >= 0]) for pair, each in zip(pairs, found, strict=True)]


def _ranked(data: Observations, variables: Hashable | None) -> pd.DataFrame:
    """Each `series`, with its `rank` by its labels among the series of its `variable`, and their `size`."""
    first = np.unique(series_of(data), return_index=True)[1]
    rows = data._take(first[np.lexsort(data._cells().cpu().numpy()[first].T)])
    stays = variables in data.modes and len(data.modes) > 1
    table = pd.DataFrame({"series": series_of(rows), "variable": rows.index[variables].cpu() if stays else 0})
    same = table.groupby("variable")["series"]
    return table.assign(rank=same.cumcount(), size=same.transform("size"))
