"""What a fit would predict for a cell that it had been fitted without, from the fit alone.

A cell has pulled its own predictor by its likelihood's slope times the variance that the predictor would
have had without it. Undoing that step is exact for a linear model, and costs no second fit.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.replicates import cell_columns
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.evaluation.check import CHECKED, Check, sums_by_cell
from pyrotensor.likelihoods.base import Gaussians
from pyrotensor.likelihoods.observing import checked_values, given
from pyrotensor.ops import shards
from pyrotensor.ops.offsets import held_out_offsets
from pyrotensor.ops.operands import hashed
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.predict.single import FitPredictions
from pyrotensor.predict.sources import Source, source_of

FOLDS = 10
FEWEST_CELLS = 100  # with fewer, and replicates, single entries are left out
MOST_LEVERAGE = 0.8  # beyond which a residual says too little to be scaled up
ROUGH = 0.2  # the leverage from which an estimate can be out by a tenth or more


def estimated(fitted: Fitted, data: Observations, cavity: Moments | None = None) -> Check:
    """`data` are the entries that it was fitted to. The further that they pulled it, the rougher this is.

    A method's own `cavity` for each entry, in the order of its sweeps, is used unless entries share cells.
    """
    data = data if cavity is None else data._for_sweeps()
    chosen, cells = _some_cells(data, fitted.clock is not None)
    known = cavity and int(cells.max()) + 1 == len(cells) and (cavity.mean[chosen], cavity.variance[chosen])
    predictions = left_out(fitted, data._take(chosen), cells, known or None)
    folds = max(shards.each(math.ceil(FOLDS * len(chosen) / len(data))))
    check = Check.of(np.concatenate(shards.each(compared(predictions, data, chosen, cells, folds)), 1))
    return check._replace(is_rough=any(shards.each(cast(LeftOut, predictions.source).leverage > ROUGH)))


def left_out(
    fitted: Fitted, rows: Observations, cells: Tensor, cavity: tuple[Tensor, ...] | None = None
) -> FitPredictions:
    """`cells` numbers the rows' cells, all of whose entries must be among the rows."""
    source = partial(LeftOut, cells=cells, cavity=cavity)
    return FitPredictions(replace(fitted, beliefs=fitted.shown), rows, warn=False, source=source)


def compared(
    predictions: FitPredictions, data: Observations, chosen: Tensor, cells: Tensor, folds: int
) -> np.ndarray:
    """The `predictions` of the entries `chosen`, beside those of offsets fitted without them, by cell."""
    outcomes, fitted = predictions.outcomes(), predictions.fitted
    values, power = fitted.model.likelihood.read_values(data), predictions.rows.power
    values = values.clamp(min=0) if predictions.is_yes_no else values
    indexes = [(data.index[mode], size) for mode, size in data.size.items()]
    rates = values if data.exposures is None else values / data.exposures
    additive = held_out_offsets(rates, indexes, chosen, cells % folds, folds)
    additive = additive if data.exposures is None else additive * data.exposures[chosen]
    outcomes = outcomes._replace(
        weight=np.ones(len(chosen)) * (1.0 if power is None else power.cpu().numpy())
    )
    return sums_by_cell(outcomes, additive.cpu().numpy(), cells.cpu().numpy())


def _some_cells(data: Observations, timed: bool) -> tuple[Tensor, Tensor]:
    """The positions of all the entries of some cells, and each one's cell, numbered from 0."""
    wanted = CHECKED // shards.processes() or 1
    if data._is_whole_array and len(data) > wanted:
        chosen = torch.from_numpy(np.random.default_rng(0).choice(len(data), wanted, replace=False))
        return chosen.to(data.values.device), torch.arange(wanted, device=data.values.device)
    bits = hashed(cell_columns(data, timed))
    chosen = (bits.bitwise_and(2**32 - 1) < 2**32 * wanted // len(data)).nonzero()[:, 0]
    distinct, cells = bits[chosen].unique(return_inverse=True)
    if len(distinct) < min(FEWEST_CELLS, len(data)):
        chosen = torch.linspace(0, len(data) - 1, min(len(data), wanted), dtype=torch.float64).to(bits)
        return chosen, torch.arange(len(chosen)).to(bits)
    return chosen, cells


class LeftOut(Source):
    """Each row's predictors without its cell. `leverage` is then how far the cells had pulled the fit."""

    def __init__(self, query: Query, cells: Tensor, cavity: tuple[Tensor, ...] | None) -> None:
        super().__init__(query)
        self.whole, self.cells, self.cavity, self.leverage = source_of(query), cells, cavity, 0.0
        self.power = 1.0 if (power := query.rows.power) is None else power

    @cached_property
    def moments(self) -> Gaussians:
        with Isolated(0, self.fitted.device):
            whole = self.whole.moments
            first = self._without(0, whole) if self.cavity is None else self.cavity
            return [first, *(self._without(k, whole) for k in range(1, len(whole)))]

    def _without(self, k: int, moments: Gaussians) -> tuple[Tensor, ...]:
        """Those of the k-th predictor, had its cell been left out."""
        (mean, variance), (slope, curvature) = moments[k], self._derivatives(k, moments)
        blocks = torch.stack(self.whole.variances(k))
        joint = (variance - blocks.sum(0)).clamp(min=0)
        if self.fitted.kind.has_cavities:
            without = blocks
            for _ in range(3):
                sites = curvature / (1 + curvature * (without.sum(0) + joint - without))
                without = blocks / (1 - (sites * blocks).clamp(max=MOST_LEVERAGE))
            reach = claimed = without.sum(0) + joint
        else:
            leverage = (curvature * blocks).clamp(max=MOST_LEVERAGE)
            claimed, usual = (blocks / (1 - leverage)).sum(0) + joint, leverage.mean(1)
            together = (1 - usual).prod() / (1 - usual.sum().clamp(max=MOST_LEVERAGE))
            reach = blocks.sum(0) * together.clamp(min=1) / (1 - leverage).prod(0)
            reach = reach.minimum(blocks.sum(0) / (1 - MOST_LEVERAGE))
        moved = (reach * slope).square().sum().sqrt()
        missed = (reach * slope + slope / curvature.clamp(min=curvature.mean() / 10)).square().sum().sqrt()
        self.leverage = max(self.leverage, float((moved / missed).nan_to_num(0.0)))
        return mean - reach * slope, claimed

    def _derivatives(self, k: int, moments: Gaussians) -> list[Tensor]:
        """The slope and the curvature of each row's whole cell's log likelihood, in the k-th predictor."""
        query, step = self.query, moments[k][1].sqrt().clamp(min=1e-6)
        parameters = typical_values(query.beliefs, query.parameters)
        _, values = checked_values(self.likelihood, query.rows, query.support)

        def log_prob(shift: Tensor) -> Tensor:
            predictors = [f + shift if j == k else f for j, (f, _) in enumerate(moments)]
            return given(self.likelihood, predictors, parameters, query.rows).log_prob(values)

        low, middle, high = (log_prob(side * step) for side in (-1, 0, 1))
        slope, curvature = (high - low) / (2 * step), ((2 * middle - low - high) / step**2).clamp(min=0)
        finite = (each.nan_to_num(0.0, 0.0, 0.0) for each in (slope, curvature))
        return [self.cells.bincount(self.power * each)[self.cells] for each in finite]
