"""The labels of a mode that promise the most, given the other modes' labels."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models.rows import Rows, relabel
from pyrotensor.predict.ceilings import Ceilings, ceilings
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.predictions import Predictions, check_level
from pyrotensor.predict.single import FitPredictions
from pyrotensor.predict.sources import chunks

RULES = ("mean", "upper", "thompson")
CELLS, PLAIN_CELLS = 2**18, 2**23  # held at once: as predictions, and as the numbers of one matrix product
FIRST = 2  # times as many cells as are wanted are predicted at first, where ceilings are not the means


class Predicting(Protocol):
    """A posterior, as a ranking reads it."""

    @property
    def _fitted(self) -> Fitted: ...

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]: ...

    def _predictions(self, data: Observations, warn: bool = True) -> Any: ...


def top(
    posterior: Predicting,
    rows: Rows,
    mode: Hashable,
    k: int,
    by: str,
    level: float,
    exclude: Rows | None,
    seed: int,
    features: Any = None,
) -> pd.DataFrame:
    (fitted := posterior._fitted).require_mode(mode)
    if by not in RULES:
        raise unknown("rule", by, RULES)
    k, reach = require_count("k", k), NormalDist().inv_cdf((1 + check_level(level)) / 2)
    frame = rows.to_frame() if isinstance(rows, Observations) else columns.as_frame(rows)
    columns.require_columns(frame, [other for other in fitted.labels if other != mode])
    frame = frame.copy(deep=False)
    frame[mode] = fitted.labels[mode].take(np.zeros(len(frame), int))
    ranking = Ranking(posterior, numbered(fitted, fitted.read(frame, features=features), mode), mode)
    rule = {
        "upper": lambda predictions: predictions.upper(reach),
        "thompson": lambda predictions: predictions.draws(1, False, seed)[0],
    }.get(by)
    tables = [_table(*found[1:]) for found in ranking.best(k, ranking.named(exclude), rule)]
    return pd.concat(tables or [_table(ranking.contexts._take(np.arange(0)), np.empty((3, 0)))])


def numbered(fitted: Fitted, rows: Observations, mode: Hashable) -> Observations:
    """`rows` by the fit's labels. Those of `mode` become all that have entries or features."""
    featured, known = fitted.units.beside(rows).side.features, fitted.labels[mode]
    rows = rows._with_mode(mode, 0 * rows.index[mode], known)
    rows = relabel(rows, fitted.labels, fitted.labels.keys() - featured)
    if mode not in featured:
        return rows
    more = featured[mode].features.labels
    return replace(rows, labels={**rows.labels, mode: as_index([*known, *more[locate(known, more) < 0]])})


@dataclass
class Ranking:
    """Each label of `mode`, for each of the `numbered` `contexts`."""

    posterior: Predicting
    contexts: Observations
    mode: Hashable

    @property
    def size(self) -> int:
        return self.contexts.size[self.mode]

    def named(self, cells: Rows | None) -> Callable[[np.ndarray], Any]:
        """From some contexts to a sparse matrix, which marks the candidates that `cells` has for each."""
        if cells is None:
            return lambda some: scipy.sparse.csr_array((len(some), self.size), dtype=bool)
        frame = cells.to_frame() if isinstance(cells, Observations) else columns.as_frame(cells)
        if not isinstance(frame, pd.DataFrame) or self.mode not in frame.columns:
            raise DataError(
                f"exclude must be a table of cells, with a column {self.mode!r} and any of the other modes"
            )
        positions = {}
        for each in columns.present(frame, self.contexts.modes):
            codes, labels = columns.read_labels(frame[each])
            positions[each] = locate(self.contexts.labels[each], labels)[codes]
        label, keys = positions.pop(self.mode), np.zeros(len(self.contexts) + len(frame), int)
        for each, position in positions.items():
            joined = np.r_[self.contexts.index[each].cpu().numpy(), position] + 1
            keys = pd.factorize(keys * (self.contexts.size[each] + 1) + joined)[0]
        theirs, known = keys[len(self.contexts) :], label >= 0
        shape = keys.max(initial=0) + 1, self.size
        marks = scipy.sparse.csr_array((np.ones(known.sum(), bool), (theirs[known], label[known])), shape)
        return lambda some: marks[keys[some]]

    def best(
        self,
        k: int,
        excluded: Callable[[np.ndarray], Any],
        rule: Callable[[Predictions], np.ndarray] | None = None,
    ) -> Iterator[tuple[np.ndarray, Observations, np.ndarray]]:
        """In parts: each chosen cell's context, those cells, and their score, mean and that mean's std.

        With no `rule` the score is the mean, and matrix products often show which few cells can be chosen.
        """
        predict, is_plain = self.posterior._predictions, rule is None
        for part in _cut(np.arange(len(self.contexts)), PLAIN_CELLS // self.size):
            if is_plain and (found := self._below_ceilings(part, k, excluded(part))) is not None:
                yield found
                continue
            is_plain = False
            for some in _cut(part, CELLS // self.size):
                cells = self._every(some)
                mean, std = (predictions := predict(cells, warn=False)).means()
                score = mean if rule is None else rule(predictions)
                context, label = _highest(score.reshape(len(some), -1).copy(), excluded(some), k)
                chosen = context * self.size + label
                yield some[context], cells._take(chosen), np.stack([score, mean, std])[:, chosen]

    def _cells(self, contexts: np.ndarray, labels: np.ndarray) -> Observations:
        cells = self.contexts._take(contexts)
        return replace(cells, index=cells.index | {self.mode: torch.as_tensor(labels)})

    def _below_ceilings(
        self, some: np.ndarray, k: int, excluded: Any
    ) -> tuple[np.ndarray, Observations, np.ndarray] | None:
        """The cells with the highest ceilings are predicted, and then any other whose ceiling beats those.

        None if no member has ceilings, or if a prediction shows them to be wrong.
        """
        mixed = self.posterior._mixed
        each = [ceilings(fitted, self._cells, some, self.mode, self.size) for _, fitted in mixed]
        if not any(each):
            return None
        tables = [found or self._means(fit, some) for found, (_, fit) in zip(each, mixed, strict=True)]
        scores: Any = tables[0].table
        if len(tables) > 1:
            scores = sum(weight * found.table for (weight, _), found in zip(mixed, tables, strict=True))
        is_exact, tolerance = all(found.is_exact for found in tables), 1e-9 * mixed[0][1].units.scale
        context, label = _highest(scores, excluded, k if is_exact else FIRST * k)
        figures = self._predicted(some[context], label)
        if not is_exact:
            least, places = np.full(len(some), np.inf), _first(context, figures[0], label, k)
            np.minimum.at(least, context[places], figures[0, places])
            is_left = scores >= least[:, None]
            is_left[context, label] = False
            more = np.divmod(np.flatnonzero(is_left), self.size)
            context, label = np.r_[context, more[0]], np.r_[label, more[1]]
            figures = np.hstack([figures, self._predicted(some[more[0]], more[1])])
        above = figures[0] - scores[context, label]
        if not ((abs(above) if is_exact else above) <= tolerance + 1e-7 * abs(figures[0])).all():
            return None
        places = np.arange(len(context)) if is_exact else _first(context, figures[0], label, k)
        context, figures = some[context[places]], figures[:, places]
        return context, self._cells(context, label[places]), figures[[0, 0, 1]]

    def _predicted(self, contexts: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The cells' means, and the stds of those."""
        parts = (self._cells(contexts[part], labels[part]) for part in chunks(len(labels), CELLS))
        return np.hstack(
            [np.empty((2, 0)), *(self.posterior._predictions(c, warn=False).means() for c in parts)]
        )

    def _means(self, fitted: Fitted, some: np.ndarray) -> Ceilings:
        parts = map(self._every, _cut(some, CELLS // self.size))
        means = np.concatenate([FitPredictions(fitted, cells, warn=False).means()[0] for cells in parts])
        return Ceilings(means.reshape(len(some), -1), True)

    def _every(self, contexts: np.ndarray) -> Observations:
        return self._cells(contexts.repeat(self.size), np.tile(np.arange(self.size), len(contexts)))


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[chunk] for chunk in chunks(len(positions), size)]


def _highest(scores: np.ndarray, excluded: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each row's `k` highest free scores, in order. The first wins a tie."""
    scores[excluded.nonzero()] = -np.inf
    least = torch.from_numpy(scores).topk(min(k, scores.shape[1]), sorted=False).values.amin(1).numpy()
    is_high = scores >= least[:, None].clip(min=-np.finfo(float).max)
    row, column = np.divmod(np.flatnonzero(is_high), scores.shape[1])
    order = _first(row, scores[row, column], column, k)
    return row[order], column[order]


def _first(row: np.ndarray, score: np.ndarray, column: np.ndarray, k: int) -> np.ndarray:
    """The places of each row's `k` highest, in order, among some cells."""
    order = np.lexsort((column, -score, row))
    return order[np.arange(len(row)) - np.searchsorted(row[order], row[order]) < k]


def _table(cells: Observations, figures: np.ndarray) -> pd.DataFrame:
    frame = cells.to_frame().drop(columns=[cells._value_name])
    for name, column in zip(("score", "mean", "mean_std"), figures, strict=True):
        frame.insert(frame.shape[1], name, column, allow_duplicates=True)
    return frame
