"""The race of a few chains on a product of tables alone, which gives any method a start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyrotensor import settings
from pyrotensor.ops.plan.chain import Chain
from pyrotensor.ops.plan.layout import Noise, Operand, Parents, Plan, Product, Sum
from pyrotensor.ops.plan.race import race

AVERAGED = 10  # sweeps of the winner, whose mean is nearer to the optimum than a draw


class Found(NamedTuple):
    """Each table's rows and its labels' offsets, and the variance of the noise that they leave."""

    rows: list[np.ndarray]
    offsets: list[np.ndarray]
    noise: float
    is_agreed: bool


def best_rows(
    cells: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sizes: Sequence[int],
    offsets: Sequence[np.ndarray | None],
    rank: int,
    seed: int,
) -> Found:
    """`cells` is (tables, cells). The `weights` are near 1, as is what the `offsets` leave of the values."""
    plan, indexes = Plan(), list(cells)
    tables = [
        _learned(plan, np.zeros((size, rank)), index) for size, index in zip(sizes, indexes, strict=True)
    ]
    added = {k: _learned(plan, own[:, None], indexes[k]) for k, own in enumerate(offsets) if own is not None}
    data, places = (
        np.stack([values, np.ones_like(values), 1 / weights.clip(min=1e-9)], 1),
        np.zeros((len(values), 1), np.int32),
    )
    noise = Noise(data, places, plan.table(np.ones((1, 1))), np.ones(1), np.full(1, 0.01))
    plan.add(Sum(0 * values, [Product(tables), *(Product([each]) for each in added.values())], noise))
    chains = [Chain(plan, [seed, k]) for k in range(settings.RACERS)]
    for chain in chains:
        chain.moved()
    is_agreed, mean = race(chains), np.zeros_like(chains[0].values)
    best = max(chains, key=Chain.log_likelihood)
    for _ in range(AVERAGED):
        best.run(1, 0.0)
        mean += best.values / AVERAGED
    own = [added[k].table.within(mean)[:, 0] if k in added else np.zeros(n) for k, n in enumerate(sizes)]
    return Found(
        [x.table.within(mean) for x in tables], own, 1 / noise.precisions.within(mean).item(), is_agreed
    )


def _learned(plan: Plan, rows: np.ndarray, index: np.ndarray) -> Operand:
    """A table whose rows share a mean and a precision, under priors that are as wide as the values."""
    d, variance = rows.shape[1], max(float(rows.var()), 1.0)
    parts = rows, np.zeros((1, d)), np.eye(d).reshape(1, -1) / variance
    table, mean, precision = map(plan.table, parts)
    operand = Operand(table, index, mean, precision)
    plan.parents.append(Parents(operand, np.eye(d) / variance, np.zeros(d), np.full(1, d / 2), np.eye(d) / 2))
    return operand
