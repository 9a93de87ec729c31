"""An order for categories that have none, in which those whose rows are alike are neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
import torch

from pyrotensor.data.kinds.columns import Column
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.ops.operands import cell_numbers


def seriated(kinds: Sequence[Kind | None], columns: Mapping[int, Column]) -> list[Kind | None]:
    """Each goes along the leading axis of its categories' means of the other variables in their rows.

    That is correspondence analysis. Categories that have been counted keep the order that they have.
    """
    found = list(kinds)
    unordered = {k: x for k in columns if isinstance(x := kinds[k], Levelled) and not x.ordered}
    if len(columns) < 2 or all(kind.counts or len(kind.levels) < 3 for kind in unordered.values()):
        return found
    rows, count = _row_numbers(columns)
    tables = {k: _scores(column, rows[k], count, unordered.get(k)) for k, column in columns.items()}
    for k, kind in unordered.items():
        if not kind.counts and len(kind.levels) > 2:
            others = scipy.sparse.hstack([table for j, table in tables.items() if j != k])
            sums, roots = (tables[k].T @ others).toarray(), np.sqrt(tables[k].power(2).sum(0).clip(0, 1))
            sizes = np.sqrt(columns[k].values.long().bincount(minlength=len(kind.levels)).numpy()) * roots
            sums -= np.outer(sizes, sizes @ sums) / (sizes @ sizes)
            axes, _, loadings = np.linalg.svd(sums, full_matrices=False)
            places = np.copysign(1, loadings[0].sum()) * axes[:, 0] / sizes.clip(min=1)  # as most others rise
            found[k] = replace(kind, levels=tuple(map(float, places.argsort()))).counted(columns[k].values)
    return found


def _row_numbers(columns: Mapping[int, Column]) -> tuple[dict[int, np.ndarray], int]:
    """Values that share all their other labels and their time are in one row."""
    keys = list(torch.cat([column.labels for column in columns.values()], 1))
    if times := [column.times for column in columns.values() if column.times is not None]:
        keys.append(torch.cat(times).unique(return_inverse=True)[1])
    numbers = cell_numbers(keys)
    parts = numbers.split([len(column.values) for column in columns.values()])
    return {k: part.numpy() for k, part in zip(columns, parts, strict=True)}, int(numbers.max()) + 1


def _scores(column: Column, rows: np.ndarray, count: int, unordered: Levelled | None) -> Any:
    """Sparse columns of length 1, with `count` rows: the centred ranks, or an indicator of each category."""
    if unordered:
        places, width = column.values.long().numpy(), len(unordered.levels)
        scores = np.bincount(places)[places] ** -0.5
    else:
        places, width = np.zeros_like(rows), 1
        scores = scipy.stats.rankdata(column.values.numpy()) - (len(rows) + 1) / 2
        scores /= np.linalg.norm(scores) or 1.0
    return scipy.sparse.csr_array((scores, (rows, places)), shape=(count, width))
