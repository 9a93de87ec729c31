"""How an ensemble answers each kind of question: by which weights, how widely, and how that has done."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import from_json, to_json
from pyrotensor.data.time.clock import Clock
from pyrotensor.evaluation.check import Check
from pyrotensor.evaluation.layout import BLOCKS, CELLS, ENDS, FUTURE, KINDS, LABELS, PAIRS, Layout, keys_of
from pyrotensor.models.bound import Bound
from pyrotensor.models.rows import relabel

NEAREST = {  # what stands in for a kind that was not checked
    CELLS: (BLOCKS, PAIRS, ENDS),
    BLOCKS: (CELLS, ENDS),
    ENDS: (BLOCKS, FUTURE, CELLS),
    PAIRS: (LABELS, CELLS),
    LABELS: (PAIRS, CELLS),
    FUTURE: (ENDS, BLOCKS),
}


@dataclass(frozen=True)
class Answer:
    """To the `question` of one `kind`. Its `check` is from rows that did not choose its `weights`.

    `spreads` are the stretch of each variable, and then of any other. Rows have a `shared` part of their
    error in common if they have the same labels of the modes at the positions `together`, or in the future
    the same time. `totals` is the coverage of such rows' totals. `ratios` are its error over that of some
    baselines.
    """

    weights: Sequence[float]
    check: Check = Check()  # noqa: RUF009
    kind: str = CELLS
    question: str = "single cells at random"
    spreads: Sequence[float] = (1.0,)
    shared: float = 0.0
    together: Sequence[int] = ()
    totals: float = math.nan
    ratios: Mapping[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"check": self.check._asdict()}

    @classmethod
    def from_dict(cls, saved: Any) -> "Answer":
        return cls(**saved | {"check": Check(**saved["check"])})


class Mixing(NamedTuple):
    """For some rows: `shares` are (members, rows), or (members, 1). Rows with equal `keys` share an error."""

    shares: np.ndarray
    spreads: np.ndarray = np.ones(1)
    shared: np.ndarray = np.zeros(1)
    keys: np.ndarray | None = None
    floor: float = -math.inf


@dataclass(frozen=True, eq=False)
class Answers:
    """The main one first. Without a `layout` it serves every row.

    `variables` is the position of the mode whose labels have spreads of their own. No value is below `floor`.
    The table's `clock` reads the times of rows, where no member does.
    """

    each: Sequence[Answer]
    layout: Layout | None = None
    variables: int | None = None
    floor: float | None = None
    clock: Clock | None = None

    @classmethod
    def plain(cls, weights: Sequence[float], check: Check = Check()) -> "Answers":  # noqa: B008
        return cls([Answer([float(weight) for weight in weights], check)])

    def kinds(self, rows: Observations, bound: Bound) -> np.ndarray:
        """Each row's position in `KINDS`."""
        if self.layout is None:
            return np.full(len(rows), KINDS.index(self.each[0].kind))
        known = {mode: bound.seen_labels(mode) for mode in bound.labels}
        return self.layout.kinds(relabel(rows, bound.labels), known)

    def position(self, kind: str) -> int:
        """That of the answer which serves it."""
        checked = [answer.kind for answer in self.each]
        return next((checked.index(near) for near in (kind, *NEAREST[kind]) if near in checked), 0)

    def mixing(self, rows: Observations, kinds: np.ndarray, bound: Bound) -> Mixing:
        positions = np.array(list(map(self.position, KINDS)))[kinds]
        used = np.unique(positions) if len(rows) else np.zeros(1, int)
        weights = np.array([answer.weights for answer in self.each]).T[
            :, positions if len(used) > 1 else used
        ]
        (spreads, shared), keys = np.zeros((2, len(rows))), np.zeros(len(rows), np.int64)
        rows, labels = relabel(rows, bound.labels), np.zeros(len(rows), int)
        if self.variables is not None:
            labels = rows.index[rows.modes[self.variables]].cpu().numpy()
        for position in used:
            answer, own = self.each[position], positions == position
            spreads[own], shared[own] = np.take(answer.spreads, labels[own], mode="clip"), answer.shared
            if answer.shared:
                keys[own] = keys_together(rows, answer.kind, answer.together)[own]
        return Mixing(weights, spreads, shared, keys, -math.inf if self.floor is None else self.floor)

    def changed(self, position: int, **fields: Any) -> "Answers":
        each = [replace(answer, **fields) if k == position else answer for k, answer in enumerate(self.each)]
        return replace(self, each=each)

    def among(self, kept: np.ndarray) -> "Answers | None":
        """By only some of the members, unless one kind gives none of those a weight."""
        weights = np.array([answer.weights for answer in self.each])[:, kept]
        if not weights.any(1).all():
            return None
        each = zip(self.each, (weights / weights.sum(1, keepdims=True)).tolist(), strict=True)
        return replace(self, each=[replace(answer, weights=own) for answer, own in each])

    def including(self, rows: Observations, bound: Bound) -> "Answers":
        """After some further rows, which the `bound` model knows."""
        layout = self.layout and self.layout.including(relabel(rows, bound.labels))
        holds = self.floor is not None and float(rows.values.min()) >= self.floor
        return replace(self, layout=layout, floor=self.floor if holds else None)

    def to_dict(self) -> dict[str, Any]:
        each = [answer.to_dict() for answer in self.each]
        clock = self.clock and vars(self.clock) | {"name": to_json(self.clock.name), "calendar": None}
        return vars(self) | {"each": each, "layout": self.layout and self.layout.to_dict(), "clock": clock}

    @classmethod
    def from_dict(cls, saved: Any) -> "Answers":
        each = list(map(Answer.from_dict, saved["each"]))
        layout = saved["layout"] and Layout.from_dict(saved["layout"])
        clock = saved["clock"] and Clock(**saved["clock"] | {"name": from_json(saved["clock"]["name"])})
        return cls(each, layout, saved["variables"], saved["floor"], clock)


def keys_together(rows: Observations, kind: str, together: Sequence[int]) -> np.ndarray:
    """Equal for the rows whose errors may have a part in common."""
    if kind == FUTURE and rows.times is not None:
        return rows.times.cpu().numpy().view(np.int64)
    return keys_of(rows, together) if together else np.zeros(len(rows), np.int64)
