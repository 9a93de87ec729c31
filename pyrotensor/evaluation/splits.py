"""Holding rows out. `groups_of` says which entries go together, and the rest deal those groups out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from pyrotensor.data.answers import with_its_levels
from pyrotensor.data.replicates import cells_of
from pyrotensor.errors import DataError, require_count, require_seed, unknown
from pyrotensor.ops.operands import cell_numbers

if TYPE_CHECKING:
    from pyrotensor.data.observations import Observations

Pair: TypeAlias = tuple[Any, Any]  # (train, test)
By: TypeAlias = Hashable | list[Hashable] | None
SINGLE = 5  # one fold holds out one part in this many


def groups_of(data: "Observations", by: By) -> np.ndarray:
    """Each entry's group, from 0: its cell, its label of a mode, or its labels of a list of modes.

    Bare events are each their own cell, since there a cell's count is what is observed.
    """
    if by is None and data._are_events:
        return np.arange(len(data))
    if by is None:
        return pd.factorize(cells_of(data, timed=True).cpu().numpy())[0]
    modes: Any = by if isinstance(by, list) and by else [by]
    for mode in (mode for mode in modes if mode not in data.modes):
        times = [] if data.times is None else [data._time_name]
        raise unknown("column to split by", mode, [*data.modes, data._value_name, *times])
    return cell_numbers([data.index[mode] for mode in modes]).cpu().numpy()


def split(data: "Observations", share: float, seed: int, by: By) -> Pair:
    """Holds out a `share` of the rows, of the groups `by`, of the latest rows, or of each count's events."""
    if not 0 < share < 1:
        raise DataError(f"test is a share between 0 and 1, not {share!r}")
    rng, rows = np.random.default_rng(seed), max(round(share * len(data)), 1)
    if by is not None and by == data._value_name:
        return _divided(data, [share, 1 - share], rng)[0]
    if data.times is not None and by is not None and by == data._time_name:
        held = (times := data.times.cpu().numpy()) >= np.sort(times)[-rows]
    elif by is None:
        held = _whole_groups(groups_of(data, None), rows, rng)
    else:
        order = rng.permutation((groups := groups_of(data, by)).max() + 1)
        held = np.isin(groups, order[: max(round(share * len(order)), 1)])
    if held.all():
        raise DataError(f"holding out {share:.0%} of {len(data)} row(s) leaves nothing to train on")
    return pairs_of(data, [(~held, held)])[0]


def dealt(data: Any, groups: np.ndarray, parts: int, folds: int, seed: int) -> list[Pair]:
    """The `groups` go at random into so many `parts`, of which the first `folds` are held out in turn."""
    part = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % parts
    return pairs_of(data, [(part != k, part == k) for k in range(folds)])


def cross_validation(data: Any, folds: int, seed: int, events: bool = False) -> list[Pair]:
    """Each cell of `Observations`, each row of a frame, or each of the counts' `events` is held out once."""
    if isinstance(data, Mapping):
        return _by_table({name: cross_validation(table, folds, seed) for name, table in data.items()})
    parts, seed = SINGLE if require_count("folds", folds) == 1 else folds, require_seed(seed)
    groups = np.arange(len(data)) if isinstance(data, pd.DataFrame) else groups_of(data, None)
    if (count := int(data.values.sum()) if events else int(groups.max(initial=-1)) + 1) < parts:
        what = "cell(s)" if count < len(data) and not events else "row(s)"
        raise DataError(f"{count} {what} are too few to cut into {parts} parts")
    if events:
        return _divided(data, [1 / parts] * parts, np.random.default_rng(seed))[:folds]
    return dealt(data, groups, parts, folds, seed)


def rolling(data: Any, folds: int, horizon: int) -> list[Pair]:
    """Each holds out `horizon` distinct times, and trains on all before them. The last ends with the data."""
    if isinstance(data, Mapping):
        raise DataError("a horizon cuts one table; for several, give a pair of dicts, (train, test)")
    distinct, step = np.unique(data._required_times("a horizon").cpu().numpy(), return_inverse=True)
    if (held := require_count("folds", folds) * require_count("horizon", horizon)) >= len(distinct):
        raise DataError(f"{folds} fold(s) of {horizon} times leave none of the {len(distinct):,} to train on")
    origins = range(len(distinct) - held, len(distinct), horizon)
    return pairs_of(data, [(step < first, (first <= step) & (step < first + horizon)) for first in origins])


def pairs_of(data: Any, masks: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Pair]:
    take = data.take if isinstance(data, pd.DataFrame) else with_its_levels(data)._take
    return [(take(np.flatnonzero(train)), take(np.flatnonzero(test))) for train, test in masks]


def _by_table(folds: dict[str, list[Pair]]) -> list[Pair]:
    def part(fold: int, side: int) -> dict[str, Any]:
        return {name: pairs[fold][side] for name, pairs in folds.items()}

    return [(part(k, 0), part(k, 1)) for k in range(len(next(iter(folds.values()))))]


def _whole_groups(groups: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Which entries are in random groups that hold so many `rows` together, or as nearly as they can."""
    sizes = np.bincount(groups)
    left, chosen = rng.permutation(len(sizes)), np.zeros(len(sizes), dtype=bool)
    while len(left):
        taken = max(int(sizes[left].cumsum().searchsorted(rows, "right")), 1)
        chosen[left[:taken]], rows = True, rows - int(sizes[left[:taken]].sum())
        left = left[taken:][sizes[left[taken:]] <= rows]
    return chosen[groups]


def _divided(data: "Observations", shares: Sequence[float], rng: np.random.Generator) -> list[Pair]:
    """A pair for each of the `shares`, which holds out about that share of each count's events."""
    data._require_counts()

    def part(counts: Any, share: float) -> "Observations":
        exposures = None if data.exposures is None else share * data.exposures
        return replace(data, values=counts, exposures=exposures)

    held = data.values.new_tensor(rng.multinomial(data.values.cpu().long().numpy(), shares).T)
    return [
        (part(data.values - counts, 1 - share), part(counts, share))
        for counts, share in zip(held, shares, strict=True)
    ]
