"""The scale on which a variable is most nearly Gaussian, and its offset and unit there."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypeVar

import scipy
import torch
from torch import Tensor

from pyrotensor.data.kinds.columns import FEW, Column
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.ops.intervals import FAR, NARROW, log_between

ROUNDS = 20  # of EM, for the shares of the variables that are on each scale
PLAIN = 1.0  # nats that any scale but the first must gain, as for a parameter
PEERS = 4  # values that the others' typical unit counts for
UNLIKELY = 1e-3  # the chance of so small a sample's std, below which it rules a unit out
LEAST_LEFT = 1e-8  # of a variance. A straight line's steps have none
Some = TypeVar("Some", bound=Kind)


def likeliest(scales: Sequence[Sequence[Some]], columns: Sequence[Column]) -> list[Some]:
    """One of each column's `scales`, which are alike place by place. Their prior is learned from them all."""
    pairs = zip(scales, columns, strict=True)
    fits = torch.tensor([[log_likelihood(kind, column) for kind in kinds] for kinds, column in pairs])
    fits[:, 1:] -= PLAIN
    shares = torch.ones_like(fits)
    for _ in range(ROUNDS):  # each column is told only what the others show
        shares = (fits + (shares.sum(0) - shares + 0.5).log()).softmax(1)
    return [kinds[k] for kinds, k in zip(scales, shares.argmax(1).tolist(), strict=True)]


def log_likelihood(kind: Kind, column: Column) -> float:
    """That of a Gaussian x, and what it gains from the other labels or from the step before."""
    values, (offset, unit) = column.values, unit_of(kind, column.values)
    if len(values) < 3 or not unit:
        return 0.0
    low, high = (((end - offset) / unit).clamp(-FAR, FAR) for end in kind.interval(values))
    z = (kind.point(values) - offset) / unit
    density = kind.log_slope(values) - (z**2 + math.log(math.tau)) / 2 - math.log(unit)
    alone = float(density.where(high - low < NARROW, log_between(low, high)).sum())
    return alone - len(z) * math.log(_left(kind, column)) / 2


def _left(kind: Kind, column: Column) -> float:
    """The share of the variance of x that its other labels, or the step before, leave unexplained."""
    hidden = kind.point(column.values)
    if len(hidden) < FEW or not (variance := hidden.var(correction=0)) > 0:
        return 1.0
    return max(column.surprise(hidden) / float(variance), LEAST_LEFT)


def unit_of(kind: Kind, values: Tensor) -> tuple[float, float]:
    """The mean and the std of x. If some values are cut off, the line through the others' quantiles."""
    if kind.listed:
        return 0.0, 1.0
    values = values.sort().values
    hidden, (low, high) = kind.point(values), kind.interval(values)
    is_seen = low.isfinite() & high.isfinite()
    if is_seen.all() or len(values[is_seen].unique()) < 3:
        return float(hidden.mean()), float(hidden.std(correction=0)) * bool(values[0] < values[-1])
    scores = torch.special.ndtri((torch.arange(len(values)).to(values) + 0.5) / len(values))[is_seen]
    (variance, covariance), _ = torch.stack([scores, hidden[is_seen]]).cov().tolist()
    return float(hidden[is_seen].mean() - covariance / variance * scores.mean()), covariance / variance


def table_of(kinds: Sequence[Kind | None], columns: Mapping[int, Column]) -> Tensor:
    """A row of `Units.table` for each. A few values lean on the units of the others that have their kind."""
    rows = [[math.nan] * 3 if kind is None else [0.0, 1.0, 1.0] for kind in kinds]
    seen = [(k, kind, columns[k]) for k, kind in enumerate(kinds) if kind and k in columns]
    found, peers = [unit_of(kind, column.values) for _, kind, column in seen], defaultdict(list)
    for (_, kind, column), (_, unit) in zip(seen, found, strict=True):
        if kind.ends[1] < math.inf and unit and len(column.values) >= FEW:
            peers[kind].append(unit)
    for (k, kind, column), (offset, unit) in zip(seen, found, strict=True):
        if len(peers[kind]) > PEERS and not kind.listed:
            unit = _leaning(unit, len(column.values), median(peers[kind]))
        rows[k] = [offset, unit or abs(offset) or 1.0, _left(kind, column)]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


def _leaning(unit: float, count: int, usual: float) -> float:
    """The std of `count` values, pooled with the `usual` one unless those values rule the result out."""
    pooled = math.sqrt((count * unit**2 + PEERS * usual**2) / (count - 1 + PEERS))
    is_ruled_out = unit and scipy.special.chdtr(count - 1, count * (unit / pooled) ** 2) < UNLIKELY
    return unit if is_ruled_out else pooled
