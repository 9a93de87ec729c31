"""For some contexts and every label of a mode, a number that a fit's mean does not exceed.

Matrix products give the predictor's mean. Where that is not the value's, it leaves few cells to be predicted.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.predict.sources import source_of
from pyrotensor.predict.stored import UnderDraws, stored_draws

SINGLE = 1e-4  # what a product of draws in float32 may be out by, on the likelihood's scale
PROBED = 64  # cells, at which a product is checked
Cells = Callable[[np.ndarray, np.ndarray], Observations]  # from contexts and labels


class Ceilings(NamedTuple):
    """`table` is (contexts, labels), in the user's units."""

    table: np.ndarray
    is_exact: bool


def ceilings(
    fitted: Fitted, cells: Cells, contexts: np.ndarray, mode: Hashable, size: int
) -> Ceilings | None:
    """None unless the one predictor is linear in the labels' rows, and the likelihood allows a bound."""
    likelihood, units = fitted.model.likelihood, fitted.units
    sites = [name for name in fitted.beliefs if fitted.modes_of(name) == (mode,)]
    varies = any(fitted.beliefs[name].over_time for name in sites)
    if likelihood.further_predictors or units.by is not None or varies:
        return None
    with Isolated(0, fitted.device):
        asked = Query(fitted, cells(contexts, np.zeros_like(contexts)), warn=False)
        if asked.curves or asked.linear[0] is None or any(map(likelihood.mode_of, asked.parameters)):
            return None
        curves = None if likelihood.standardises else source_of(asked).curves()
        if curves and (asked.rows.exposures is not None or not curves.level_off):
            return None
        each = Query(fitted, cells(contexts[:1].repeat(size), np.arange(size)), warn=False)
        sites = [name for name in sites if asked.formula or not asked.sites[name].is_point]  # a kernel's
        offset, scale = (0.0, 1.0) if curves else (units.offset, units.scale)
        table = _expected(asked, each, sites, mode, offset, scale)
        if not curves and not fitted.sampled:  # the chosen cells will show whether it is right
            return Ceilings(table, True)
        rng = np.random.default_rng(0)
        rows, labels = rng.integers(len(contexts), size=PROBED), rng.integers(size, size=PROBED)
        probed = source_of(Query(fitted, cells(contexts[rows], labels), warn=False)).moments[0][0]
    if not np.allclose(table[rows, labels], offset + scale * probed.cpu().numpy(), 0, SINGLE * scale):
        return None
    table += SINGLE * scale
    return Ceilings(curves.bound(table) if curves else table, False)


def _expected(
    asked: Query, each: Query, sites: list[str], mode: Hashable, offset: float, scale: float
) -> np.ndarray:
    """`offset` + `scale` E[f], from each context `asked` with the first label, and one with `each` label."""
    fitted = asked.fitted
    left, right, rest = (_drawn if fitted.sampled else _believed)(asked, each, sites, mode)
    if (encoded := fitted.units.side.features.get(mode)) and encoded.selection:
        new = (each.rows.index[mode] >= len(fitted.labels[mode])).double()
        left.append(encoded.gains(mode, asked.rows.index)[0, :, None])
        right.append((new - new[0])[:, None])
    slopes = scale * torch.cat(left, 1)
    slopes[:, 0] += offset
    table = slopes.cpu().numpy() @ torch.cat(right, 1).cpu().numpy().T
    return table if rest is None else np.add(table, scale * rest, out=table)


Factors = tuple[list[Tensor], list[Tensor], np.ndarray | None]  # f = left right' + any rest


def _believed(asked: Query, each: Query, sites: list[str], mode: Hashable) -> Factors:
    rows = [each.beliefs[name].mean[each.rows.index[mode]].reshape(len(each.rows), -1) for name in sites]
    left = [asked.means()[0][:, None], *map(asked.slopes, sites)]
    return left, [left[0].new_ones(len(each.rows), 1), *(table - table[0] for table in rows)], None


def _drawn(asked: Query, each: Query, sites: list[str], mode: Hashable) -> Factors:
    """The draws of a row, side by side, are one long row."""
    assert asked.fitted.sampled is not None
    draws = stored_draws(asked.fitted.sampled)
    (first,), (every,) = (UnderDraws(query, draws, joint=False).sums or [] for query in (asked, each))
    mean, slopes, tables = first.values().mean(1), [], []
    for name in (name for name in sites if name in first.tables):
        slopes.append(first.slopes(name).flatten(1) / first.count)
        tables.append(every.rows(name).flatten(1).float())
        mean -= slopes[-1] @ tables[-1][0].double()
    products = (a.float().cpu().numpy() @ b.cpu().numpy().T for a, b in zip(slopes, tables, strict=True))
    return [mean[:, None]], [mean.new_ones(len(each.rows), 1)], sum(products, np.zeros((1, 1), np.float32))
