"""Starts for several chains, among the many local optima that few cells leave.

Least squares falls into the nearest optimum, and bends it to the cells. A sampler that learns its noise stays
hot until it meets the real structure, and only then cools. It meets that far sooner if each draw lands on the
other side of its conditional (Adler, 1981), which carries it along as momentum would.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyrotensor import settings
from pyrotensor.ops.plan.chain import PRECISION, Chain
from pyrotensor.ops.plan.layout import Product, Sum

SETTLING = 4  # plain sweeps at the end of a stage, in which a chain loses its momentum
SHORTEST = 12  # sweeps of a stage, however large the table is
ALIKE = 0.8  # the cosine from which two draws are of one component


def race(chains: Sequence[Chain]) -> bool:
    """Take `chains` that have fitted only their additive terms to the best optima. Whether they all agree.

    After each stage, one that is stuck and has stopped rising starts afresh. The race ends once none is
    stuck or rising, unless a component may still hide: then the worst starts afresh. The best optima of
    all are kept, and a chain that is still stuck goes on from another.
    """
    may_hide = any(_may_hide(*pair) for pair in chains[0].plan.products)
    sweeps = settings.SEARCH_BUDGET / (len(chains) * chains[0].work) * (1 if may_hide else 0.5)
    length = int(np.clip(sweeps, SHORTEST, settings.STAGE))
    stages, additive = int(np.clip(sweeps / length, 1, settings.STAGES)), chains[0].state()
    fresh, agreed, starts, given_up = list(chains), False, 0, list[tuple[float, Any]]()
    for _ in range(stages):
        for chain in fresh:
            given_up += [(chain.log_likelihood(), chain.state())] * (starts >= len(chains))
            chain.restore(additive)
            _scatter(chain, lifted=(starts := starts + 1) % 2 == 1)
        before = {chain: chain.predictors() for chain in chains}
        for chain in chains:
            chain.run(length - SETTLING, settings.SEARCH_OVERRELAXATION)
            chain.run(SETTLING, 0.0)
        best, stuck = _best_and_stuck(chains)
        is_calm = not (stuck or best.beats(before[best]))
        agreed = is_calm and sum(_has_all_of(best, chain) for chain in chains) > len(chains) / 2
        if agreed or (is_calm and not may_hide):
            break
        losers = stuck or [_worst(chains)] * is_calm
        fresh = [chain for chain in losers if not chain.beats(before[chain])]
    for score, state in given_up:
        if (worst := _worst(chains)).log_likelihood() < score:
            worst.restore(state)
    rescue(chains)
    return agreed


def rescue(chains: Sequence[Chain]) -> int:
    """Each chain that is stuck goes on from one that is not. It returns their number."""
    stuck = _best_and_stuck(chains)[1]
    free = [chain for chain in chains if chain not in stuck]
    for k, chain in enumerate(stuck):
        chain.restore(free[k % len(free)].state())
    return len(stuck)


def _worst(chains: Sequence[Chain]) -> Chain:
    return min(chains, key=lambda chain: chain.log_likelihood())


def _best_and_stuck(chains: Sequence[Chain]) -> tuple[Chain, list[Chain]]:
    best = max(chains, key=lambda chain: chain.log_likelihood())
    return best, [chain for chain in chains if chain is not best and best.beats(chain.predictors())]


def _may_hide(predictor: Sum, product: Product) -> bool:
    """Of three tables or more, no quick method finds a component from fewer entries than the root of the
    number of cells (Barak and Moitra, 2016). From several times as many, a chain takes long to.
    """
    sizes = [each.table.rows for each in product.latents if each.table.rows > 1]
    return len(sizes) > 2 and len(predictor) < settings.HIDING * math.prod(sizes) ** 0.5


def _scatter(chain: Chain, lifted: bool) -> None:
    """Random factors, whose product is as large as the noise. If `lifted`, they can take main effects."""
    learned = {parents.child: parents for parents in chain.plan.parents}
    for each, product in chain.plan.products:
        variance = 1 / chain.states[each][:, PRECISION].mean() if each.noise else each.spread
        std = (variance / product.latents[0].table.d) ** (0.5 / len(product.latents))
        for k, latent in enumerate(product.latents):
            rows = latent.table.within(chain.values)
            rows[:] = chain.rng.normal(0, std, rows.shape)
            if lifted and latent is not product.core:
                rows[:] = abs(rows) * (1 if k else chain.rng.choice([-1, 1]))
            if (parents := learned.get(latent)) and parents.shift is not None and latent.mean:
                latent.mean.within(chain.values)[:] = rows.mean(0)
            if parents and parents.shape is not None and latent.precision:
                latent.precision.within(chain.values)[:] = np.eye(latent.table.d).ravel() / std**2
    chain.moved()


def _has_all_of(best: Chain, chain: Chain) -> bool:
    """Whether each component of the `best` has its like in a `chain`. One that is spare or unfound has none.

    They are compared over all cells. On the entries alone, chains that bend to the same ones would agree.
    """
    for _, product in chain.plan.products:
        ours, theirs = ([x.table.within(one.values) for x in product.latents] for one in (best, chain))
        if product.core is None and len(ours) > 2:  # or the components could turn
            cosines = math.prod(_unit(x).T @ _unit(y) for x, y in zip(ours, theirs, strict=True))
            if np.min(np.max(cosines, 1)) < ALIKE:
                return False
    return True


def _unit(columns: np.ndarray) -> np.ndarray:
    return columns / np.linalg.norm(columns, axis=0).clip(min=1e-300)
