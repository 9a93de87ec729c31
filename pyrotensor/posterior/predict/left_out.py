"""What a fit would predict for a cell that it had been fitted without, from the fit alone.

A cell has pulled its own predictor by its likelihood's slope times the variance that the predictor would
have had without it. Undoing that step is exact for a linear model, and costs no second fit.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.replicates import cell_columns
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.infer.method import METHODS
from pyrotensor.ops import shards
from pyrotensor.ops.offsets import held_out_offsets
from pyrotensor.ops.operands import hashed
from pyrotensor.posterior.check import CHECKED, LEVEL, Check
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.predictions import Predictions
from pyrotensor.posterior.predict.sampled import predictor_moments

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
    own = cavity and int(cells.max()) + 1 == len(cells) and (cavity.mean[chosen], cavity.variance[chosen])
    predictions = LeftOut(fitted, data._take(chosen), cells, own or None)
    folds = max(shards.each(math.ceil(FOLDS * len(chosen) / len(data))))
    check = Check.of(np.concatenate(shards.each(compared(predictions, data, chosen, cells, folds)), 1))
    return check._replace(is_rough=any(shards.each(predictions.leverage > ROUGH)))


def compared(
    predictions: Predictions, data: Observations, chosen: Tensor, cells: Tensor, folds: int
) -> np.ndarray:
    """The `predictions` of the entries `chosen`, beside those of offsets fitted without them, by cell."""
    mean, _, log_prob, below, through = predictions.ranked()
    values, power = predictions.values(data), predictions.fitted.units.power(predictions.rows)
    indexes = [(data.index[mode], size) for mode, size in data.size.items()]
    rates = values if data._exposures is None else values / data._exposures
    additive = held_out_offsets(rates, indexes, chosen, cells % folds, folds)
    additive = additive if data._exposures is None else additive * data._exposures[chosen]
    y, cell = values[chosen].cpu().numpy(), cells.cpu().numpy()
    inside = (through >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2)
    ours, theirs = y - mean, y - additive.cpu().numpy()
    squares = ours**2, theirs**2, theirs * (theirs - ours)
    weights = 1.0 if power is None else power.cpu().numpy()
    return np.stack(
        [np.bincount(cell, weights * each) for each in (np.ones_like(y), *squares, -log_prob, inside)]
    )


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


class LeftOut(Predictions):
    """`cells` numbers the rows' cells, all of whose entries must be among the rows."""

    def __init__(
        self, fitted: Fitted, rows: Observations, cells: Tensor, cavity: tuple[Tensor, ...] | None
    ) -> None:
        super().__init__(replace(fitted, beliefs=fitted.shown), rows, warn=False)
        self.cavity, self.leverage = cavity, 0.0
        self.cells, units = cells, fitted.units
        power, narrowing = units.discounted(self.rows), units.narrowing(self.rows)
        self.power = 1.0 if power is None else power if narrowing is None else power / narrowing

    @cached_property
    def _moments(self) -> list[tuple[Tensor, ...]]:
        with Isolated(0, self.fitted.device):
            fitted = predictor_moments(self.query) if self.fitted.sampled else self.query.moments()
            return [
                self._without(k, fitted) if k or self.cavity is None else self.cavity
                for k in range(len(fitted))
            ]

    def _without(self, k: int, moments: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Those of the k-th predictor, had its cell been left out."""
        (mean, variance), (slope, curvature) = moments[k], self._derivatives(k, moments)
        shares = [variance] if self.fitted.sampled else self.query.variances(k) or [variance]
        blocks = torch.stack(shares)
        joint = (variance - blocks.sum(0)).clamp(min=0)
        if METHODS[self.fitted.method]._discounts:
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

    def _derivatives(self, k: int, moments: list[tuple[Tensor, ...]]) -> list[Tensor]:
        """The slope and the curvature of each row's whole cell's log likelihood, in the k-th predictor."""
        beliefs, values = (
            {name: self.query.beliefs[name] for name in self.query.parameters},
            self.encoded()[0],
        )
        parameters, step = typical_values(beliefs, beliefs), moments[k][1].sqrt().clamp(min=1e-6)
        low, middle, high = (
            self.likelihood._given(
                [mean + side * step * (j == k) for j, (mean, _) in enumerate(moments)], parameters, self.rows
            ).log_prob(values)
            for side in (-1, 0, 1)
        )
        slope, curvature = (high - low) / (2 * step), ((2 * middle - low - high) / step**2).clamp(min=0)
        return [
            self.cells.bincount(self.power * each.nan_to_num(0.0, 0.0, 0.0))[self.cells]
            for each in (slope, curvature)
        ]
