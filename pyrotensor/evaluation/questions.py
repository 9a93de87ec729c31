"""The kinds of question that will be asked of a table: those of some rows, or those of its own gaps."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyrotensor.data.observations import Observations
from pyrotensor.evaluation.layout import (
    BLOCKS,
    CELLS,
    ENDS,
    FUTURE,
    KINDS,
    LABELS,
    PAIRS,
    Layout,
    along,
    interval_of,
    is_clustered,
    keys_of,
    series_of,
)
from pyrotensor.evaluation.splits import By, groups_of

SOME = 0.1  # the share of the rows or of the gaps, from which a kind is worth a search of its own
FEWEST_TIMES = 4  # of a table whose future can be imitated
HORIZONS, FAR = 8, 30  # a table's times hold so many usual horizons, which are at most so far
DENSE = 0.4  # the share of its cells that a pair has, from which an absent pair is a gap


@dataclass(frozen=True, eq=False)
class Question:
    """Rows of one `kind`. `by` is what is held out whole, as in `split`.

    The future has a `horizon` of so many times. Blocks and ends have the `gaps` that they are like, and the
    layout's `axis`.
    """

    kind: str = CELLS
    by: By = None
    horizon: int = 0
    gaps: pd.DataFrame | None = None
    axis: int | None = None

    @property
    def modes(self) -> list[Hashable]:
        return self.by if isinstance(self.by, list) else [self.by]

    def __str__(self) -> str:
        if self.kind == FUTURE:
            return f"{FUTURE}, up to {self.horizon:,} time(s) ahead"
        if self.kind in (LABELS, PAIRS):
            return f"{self.kind} of {' and '.join(map(str, self.modes))}"
        return {CELLS: "single cells at random", BLOCKS: "long gaps within series"}.get(self.kind, self.kind)


def question_by(data: Observations, by: By) -> Question:
    """That which `split` holds out `by`."""
    if by is not None and data.times is not None and by == data._time_name:
        return Question(FUTURE, by, usual_horizon(data))
    if by is None or by == data._value_name:
        return Question(CELLS, by)
    groups_of(data, by)  # which refuses what is no mode
    return Question(PAIRS if isinstance(by, list) and len(by) > 1 else LABELS, by)


def questions_of(data: Observations, layout: Layout, target: Observations | None) -> list[Question]:
    """The commonest first. The `target` must be numbered as `data` are."""
    known = {mode: index.unique().cpu().numpy() for mode, index in data.index.items()}
    if target is None:
        return _of_its_gaps(data, layout, known)
    kinds, found = layout.kinds(target, known), []
    for position, share in pd.Series(kinds).value_counts(normalize=True).items():
        rows, kind = target._take(np.flatnonzero(kinds == position)), KINDS[position]
        if share < SOME:
            continue
        if kind in (BLOCKS, ENDS):
            gaps = layout.gaps()
            asked = gaps.iloc[np.setdiff1d(interval_of(along(rows, layout.axis), gaps), -1)]
            found += [_like(kind, asked, data, layout)] * bool(len(asked))
        elif kind == FUTURE:
            times = np.unique(data._required_times(FUTURE).cpu())
            ahead = float(rows._required_times(FUTURE).max() - times[-1]) / (np.ptp(times) or math.inf)
            horizon = min(max(round(ahead * (len(times) - 1)), 1), len(times) // 3)
            found += [Question(kind, data._time_name, horizon)] * (len(times) >= FEWEST_TIMES)
        elif kind == LABELS:
            new = {mode: np.isin(rows.index[mode].cpu(), known[mode], invert=True).mean() for mode in known}
            found.append(Question(kind, max(new, key=new.__getitem__)))
        else:
            paired = [data.modes[k] for k in layout.paired] or list(data.modes)
            found.append(Question(kind, paired if kind == PAIRS else None))
    return found or [Question()]


def usual_horizon(data: Observations) -> int:
    """In distinct times. Where those have few entries each, it reaches further."""
    count = len(data._required_times(FUTURE).unique())
    return max(min(count // HORIZONS, max(FAR, FAR**2 * count // len(data))), 1)


def _of_its_gaps(data: Observations, layout: Layout, known: dict[Hashable, np.ndarray]) -> list[Question]:
    """By how many entries each kind lacks. Cells are always asked of a table that is no panel."""
    lacking = {Question(): math.inf}
    if layout.spacing:
        gaps, timed = layout.gaps(), along(data, layout.axis)
        times = pd.Series(timed._required_times(FUTURE).cpu().numpy())
        skipped = times.groupby(interval_of(timed, layout.stretches)).apply(_skipped, layout.spacing)
        lacking = {Question(): float(skipped.sum())}
        for kind, own in gaps.groupby("kind"):
            lacking[_like(str(kind), own, data, layout)] = (own["stop"] - own["start"]).sum() / layout.spacing
        least = SOME * sum(lacking.values())
        lacking = {
            x: count
            for x, count in lacking.items()
            if count > least or (x.kind == CELLS and not layout.is_panel)
        }
    found = sorted(lacking, key=lacking.__getitem__, reverse=True)
    if data.times is not None and len(data.times.unique()) >= FEWEST_TIMES:
        found.append(question_by(data, data._time_name))
    if layout.paired and not layout.is_panel:
        others = math.prod(len(known[mode]) for k, mode in enumerate(data.modes) if k not in layout.paired)
        cells = len(np.unique(series_of(data)))
        if cells >= DENSE * others * len(layout.pairs):  # and most of the gaps, where those have few
            pairs = Question(PAIRS, [data.modes[k] for k in layout.paired])
            absent = math.prod(map(len, known.values())) - others * len(layout.pairs)
            found.insert(len(found) if absent < others * len(layout.pairs) - cells else 0, pairs)
    for k, (mode, size) in enumerate(data.size.items()):
        if 1 < len(known[mode]) <= (1 - SOME) * size and is_clustered(keys_of(data, [k])):
            found.append(Question(LABELS, mode))
            break
    return found or [Question()]


def _like(kind: str, gaps: pd.DataFrame, data: Observations, layout: Layout) -> Question:
    return Question(kind, list(along(data, layout.axis).modes), gaps=gaps, axis=layout.axis)


def _skipped(times: pd.Series, spacing: float) -> float:
    """How many times a stretch lacks."""
    return float(((np.diff(np.unique(times)) / spacing).round() - 1).clip(min=0).sum())
