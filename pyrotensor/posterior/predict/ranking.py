"""The labels of a mode that promise the most, given the other modes' labels."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations, columns
from pyrotensor.data.labels import locate
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.predictions import Predictions, check_level
from pyrotensor.posterior.rows import Rows, read_rows, relabel

RULES = ("mean", "upper", "thompson")
CELLS = 2**18  # held at once


def top(
    fitted: Fitted,
    predict: Callable[..., Predictions],
    rows: Rows,
    mode: Hashable,
    k: int,
    by: str,
    level: float,
    exclude: Rows | None,
    seed: int,
) -> pd.DataFrame:
    if mode not in fitted.labels:
        raise unknown("mode", mode, fitted.labels)
    if by not in RULES:
        raise unknown("rule", by, RULES)
    k, size = require_count("k", k), len(fitted.labels[mode])
    reach = NormalDist().inv_cdf((1 + check_level(level)) / 2)
    contexts = _contexts(fitted, rows, mode)
    named = None if exclude is None else _named_cells(exclude, contexts, mode)
    tables = [_table(contexts._take(np.arange(0)), np.empty((3, 0)))]
    for chunk in torch.arange(len(contexts)).split(max(CELLS // size, 1)) if len(contexts) else ():
        cells = contexts._take(chunk.repeat_interleave(size))
        cells = replace(cells, index=cells.index | {mode: torch.arange(size).repeat(len(chunk))})
        predictions = predict(cells, warn=False)
        mean, std = predictions.means()
        score = (
            predictions.draws(1, False, seed)[0]
            if by == "thompson"
            else predictions.upper(reach)
            if by == "upper"
            else mean
        )
        free = np.ones(len(cells), bool) if named is None else ~_keys(cells, named.names).isin(named)
        order = np.argsort(np.where(free, -score, np.inf).reshape(-1, size), axis=1, kind="stable")[:, :k]
        best = (order + size * np.arange(len(chunk))[:, None]).ravel()
        best = best[free[best]]
        tables.append(_table(cells._take(best), np.stack([score, mean, std])[:, best]))
    return pd.concat(tables[1:] or tables)


def _contexts(fitted: Fitted, rows: Rows, mode: Hashable) -> Observations:
    """`rows`, numbered by the fit's labels, with a stand-in for `mode`'s."""
    frame = rows.to_frame() if isinstance(rows, Observations) else rows
    columns.require_columns(frame, [other for other in fitted.labels if other != mode])
    frame = frame.copy(deep=False)
    frame[mode] = fitted.labels[mode].take(np.zeros(len(frame), int))
    return relabel(read_rows(fitted, frame), fitted.labels, warn=True)


def _named_cells(exclude: Rows, contexts: Observations, mode: Hashable) -> pd.MultiIndex:
    """The positions of `exclude`'s labels, in the modes that it has. A label that cannot come up is -1."""
    frame = exclude.to_frame() if isinstance(exclude, Observations) else exclude
    if not isinstance(frame, pd.DataFrame) or mode not in frame.columns:
        raise DataError(
            f"exclude must be a table of cells, with a column {mode!r} and any of the other modes"
        )
    modes, positions = columns.present(frame, contexts.modes), []
    for each in modes:
        codes, labels = columns.read_labels(frame[each])
        positions.append(locate(contexts.labels[each], labels)[codes])
    return pd.MultiIndex.from_arrays(positions, names=modes)


def _keys(cells: Observations, modes: list[Hashable]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([cells.index[mode].numpy() for mode in modes])


def _table(cells: Observations, figures: np.ndarray) -> pd.DataFrame:
    frame = cells.to_frame().drop(columns=[cells._value_name])
    for name, column in zip(("score", "mean", "mean_std"), figures, strict=True):
        frame.insert(frame.shape[1], name, column, allow_duplicates=True)
    return frame
