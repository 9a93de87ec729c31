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
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models.rows import Rows, relabel
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.predictions import Predictions, check_level
from pyrotensor.predict.query import Query
from pyrotensor.predict.sources import chunks

RULES = ("mean", "upper", "thompson")
CELLS, PLAIN_CELLS = 2**18, 2**23  # held at once: as predictions, and as the numbers of one matrix product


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

        With no `rule` the score is the mean. Often one matrix product gives it, as the chosen cells show.
        """
        predict, mixed = self.posterior._predictions, self.posterior._mixed
        is_plain = rule is None and all(_is_linear(fitted) for _, fitted in mixed)
        for part in _cut(np.arange(len(self.contexts)), PLAIN_CELLS // self.size):
            if is_plain and (scores := self._products(mixed, part)) is not None:
                context, label = _highest(scores, excluded(part), k)
                cells = self._cells(part[context], label)
                mean, std = predict(cells, warn=False).means() if len(cells) else np.empty((2, 0))
                if np.allclose(mean, scores[context, label], rtol=1e-7, atol=1e-9 * mixed[0][1].units.scale):
                    yield part[context], cells, np.stack([mean, mean, std])
                    continue
            is_plain = False
            for some in _cut(part, CELLS // self.size):
                cells = self._cells(some.repeat(self.size), np.tile(np.arange(self.size), len(some)))
                mean, std = (predictions := predict(cells, warn=False)).means()
                score = mean if rule is None else rule(predictions)
                context, label = _highest(score.reshape(len(some), -1).copy(), excluded(some), k)
                chosen = context * self.size + label
                yield some[context], cells._take(chosen), np.stack([score, mean, std])[:, chosen]

    def _cells(self, contexts: np.ndarray, labels: np.ndarray) -> Observations:
        cells = self.contexts._take(contexts)
        return replace(cells, index=cells.index | {self.mode: torch.as_tensor(labels)})

    def _products(self, mixed: list[tuple[float, Fitted]], some: np.ndarray) -> np.ndarray | None:
        left, right = [], []
        for weight, fitted in mixed:
            if (factors := self._product(fitted, some)) is None:
                return None
            left.append(weight * factors[0])
            right.append(factors[1])
        return np.hstack(left) @ np.hstack(right).T

    def _product(self, fitted: Fitted, some: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Two factors of the means, if the predictor is linear in the candidates' rows."""
        mode = self.mode
        with Isolated(0, fitted.device):
            asked = Query(fitted, self._cells(some, np.zeros_like(some)), warn=False)
            each = Query(fitted, self._cells(some[:1].repeat(self.size), np.arange(self.size)), warn=False)
            sites = [name for name in fitted.beliefs if fitted.modes_of(name) == (mode,)]
            if asked.curves or len(asked.linear) > 1 or any(asked.beliefs[name].over_time for name in sites):
                return None
            rows = [each.beliefs[name].mean[each.rows.index[mode]].reshape(self.size, -1) for name in sites]
            left = [asked.means()[0][:, None], *map(asked.slopes, sites)]
            right = [left[0].new_ones(self.size, 1), *(table - table[0] for table in rows)]
        if (encoded := fitted.units.side.features.get(mode)) and encoded.selection:
            new = (each.rows.index[mode] >= len(fitted.labels[mode])).double()
            left.append(encoded.gains(mode, asked.rows.index)[0, :, None])
            right.append((new - new[0])[:, None])
        slopes = torch.cat(left, 1) * fitted.units.scale
        slopes[:, 0] += fitted.units.offset
        return slopes.cpu().numpy(), torch.cat(right, 1).cpu().numpy()


def _is_linear(fitted: Fitted) -> bool:
    """Whether its mean is its predictor at the beliefs' means."""
    return fitted.model.likelihood.standardises and not (fitted.units.by or fitted.sampled)


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[chunk] for chunk in chunks(len(positions), size)]


def _highest(scores: np.ndarray, excluded: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each row's `k` highest free scores, in order. The first wins a tie."""
    scores[excluded.nonzero()] = -np.inf
    least = torch.from_numpy(scores).topk(min(k, scores.shape[1]), sorted=False).values.amin(1).numpy()
    is_high = scores >= least[:, None].clip(min=-np.finfo(float).max)
    row, column = np.divmod(np.flatnonzero(is_high), scores.shape[1])
    order = np.lexsort((-scores[row, column], row))
    order = order[np.arange(len(row)) - np.searchsorted(row, row) < k]
    return row[order], column[order]


def _table(cells: Observations, figures: np.ndarray) -> pd.DataFrame:
    frame = cells.to_frame().drop(columns=[cells._value_name])
    for name, column in zip(("score", "mean", "mean_std"), figures, strict=True):
        frame.insert(frame.shape[1], name, column, allow_duplicates=True)
    return frame
