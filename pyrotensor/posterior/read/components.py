"""How much each component explains, whether two cancel each other, and which labels are alike."""

from collections.abc import Callable, Hashable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, require_count
from pyrotensor.ops.alignment import cosines
from pyrotensor.posterior.read.summaries import Parts
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.predict.sources import Source
from pyrotensor.priors.base import factor_site

SLIGHT = 1e-3  # of the largest weight. Such a component is switched off, and its direction means nothing


def is_live(weights: Any) -> Any:
    return abs(weights) > SLIGHT * abs(weights).max()


def components(fitted: Fitted, what: str) -> tuple[dict[Hashable, Tensor], Tensor]:
    """A CP's columns, on the labels that have entries, and their weights, on the predictor's scale."""
    if fitted.model._form != "cp":
        raise DataError(f"{what} reads the components of a CP, and {fitted.model!r} has none")
    factors, core = (parts := Parts(fitted)).arranged()
    assert core is not None
    columns = {mode: factor.mean[0].cpu()[parts.seen(mode)] for mode, factor in factors.items()}
    return columns, core.mean[0].cpu()


def explained(fitted: Fitted) -> pd.Series:
    """A component's share is its covariance with the whole predictor, over all cells. So they add up.

    It is negative for a component whose work is to cancel a part of the others.
    """
    (factors, weights), parts = components(fitted, "explained"), Parts(fitted)
    rank, scale = len(weights), fitted.units.common_scale
    if fitted.model.bias is not False:  # each mode's offsets, times ones, are one more component
        for k, mode in enumerate(factors):
            offsets = torch.tensor(parts.bias(mode).mean.to_numpy()) / scale
            ones = weights.new_ones(len(factors[mode]), len(factors))
            ones[:, k] = offsets[parts.seen(mode)]
            factors[mode] = torch.cat([factors[mode], ones], 1)
        weights = torch.cat([weights, weights.new_ones(len(factors))])
    means = reduce(torch.mul, (rows.mean(0) for rows in factors.values()), weights)
    grams = (rows.T @ rows / len(rows) for rows in factors.values())
    covariance = reduce(torch.mul, grams, weights.outer(weights)) - means.outer(means)
    shares = covariance.sum(1)[:rank]
    total = max(float(covariance.sum()) + _unexplained(fitted), float(shares.sum()), 1e-300)
    return pd.Series(shares.numpy() / total, pd.RangeIndex(rank, name="component"), name="explained")


def _unexplained(fitted: Fitted) -> float:
    """The variance of a value around its mean or, behind a link, that of the predictor."""
    source = Source(Query(fitted, fitted.random_cells(2**10), warn=False))
    if not fitted.model.likelihood.standardises:
        return float(source.moments[0][1].mean())
    return float(torch.cat([predictive.variance for _, predictive in source.predictives()]).mean())


def degeneracy(fitted: Fitted) -> pd.Series:
    """For each component, the lowest product over the modes of its cosines with another's columns."""
    factors, weights = components(fitted, "degeneracy")
    signs = weights.sign().outer(weights.sign())
    congruence = reduce(torch.mul, (cosines(rows, rows) for rows in factors.values()), signs)
    live = is_live(weights)
    lowest = torch.where(live.outer(live), congruence, 0.0).fill_diagonal_(0.0).amin(1)
    return pd.Series(lowest.numpy(), pd.RangeIndex(len(weights), name="component"), name="degeneracy")


def similar(
    fitted: Fitted, mode: Hashable, label: Any, k: int, rows_of: Callable[[Hashable], tuple[Tensor, Tensor]]
) -> pd.DataFrame:
    """By the expected cosine of two rows, so that a label of which little is known is near to none.

    `rows_of` a mode are their means, and the sum of each one's variances.
    """
    fitted.require_mode(mode)
    k, labels, site = require_count("k", k), fitted.labels[mode], factor_site(mode)
    if (position := int(locate(labels, as_index([label]))[0])) < 0:
        raise DataError(f"mode {mode!r} has no label {label!r}")
    if site not in fitted.beliefs:
        raise DataError(f"{fitted.model!r} has no factor for mode {mode!r}")
    rows, spreads = rows_of(mode)
    rows = rows - rows[fitted.seen_labels(mode)].mean(0) * (fitted.model.bias is not False)
    lengths = (rows.square().sum(1) + spreads).sqrt().clamp(min=1e-300)
    similarity = (rows @ rows[position] / (lengths * lengths[position])).cpu().numpy()
    order = np.argsort(-similarity, kind="stable")
    order = order[order != position][:k]
    return pd.DataFrame({"similarity": similarity[order]}, labels[order].rename(mode))


def in_effect(fitted: Fitted, mode: Hashable) -> tuple[Tensor, Tensor]:
    """Each label's row, in a basis where its square is that of its effect, and that effect's variance."""
    belief = fitted.beliefs[factor_site(mode)]
    if belief.over_time or (not fitted.linearised and fitted.model._form is None):
        mean, std = (torch.tensor(part.to_numpy()) for part in Parts(fitted).every_row(mode)[:2])
        return mean, std.square().sum(1)
    with Isolated(0, fitted.device):
        query = Query(fitted, fitted.random_cells(), warn=False)
        slopes = query.slopes(factor_site(mode))
    values, vectors = torch.linalg.eigh(metric := slopes.T @ slopes / len(slopes))
    block = belief.block(None, query.sites[factor_site(mode)].block_dims)
    assert block.covariance is not None
    return block.mean @ (vectors * values.clamp(min=0).sqrt()), block.covariance.flatten(1) @ metric.flatten()
