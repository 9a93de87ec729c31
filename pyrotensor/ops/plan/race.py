"""Starts for several chains, among the many local optima that few cells leave.

Least squares falls into the nearest optimum, and bends it to the cells. A sampler that learns its noise stays
hot until it meets the real structure, and only then cools. It meets that far sooner if each draw lands on the
other side of its conditional (Adler, 1981), which carries it along as momentum would.
"""

import math
from collections.abc import Sequence

import numpy as np

from pyrotensor import settings
from pyrotensor.ops.plan.chain import PRECISION, Chain

SETTLING = 4  # plain sweeps at the end of a stage, in which a chain loses its momentum
SHORTEST = 12  # sweeps of a stage, however large the table is
ALIKE = 0.5**0.5  # the cosine between two components that share half of their variance


def race(chains: Sequence[Chain]) -> bool:
    """Take `chains` that have fitted only their additive terms to the best optima. Whether they all agree.

    After each stage, one that is stuck and has stopped rising starts afresh. The race ends when all have
    found the same components, or the budget is spent. Any that are stuck then go on from the others.
    """
    sweeps = settings.SEARCH_BUDGET / (len(chains) * chains[0].work)
    length = int(np.clip(sweeps, SHORTEST, settings.STAGE))
    stages, additive = int(np.clip(sweeps / length, 1, settings.STAGES)), chains[0].state()
    fresh, agreed, starts = list(chains), False, 0
    for _ in range(stages):
        for chain in fresh:
            chain.restore(additive)
            _scatter(chain, lifted=(starts := starts + 1) % 2 == 1)
        before = [chain.predictors() for chain in chains]
        for chain in chains:
            chain.run(length - SETTLING, settings.SEARCH_OVERRELAXATION)
            chain.run(SETTLING, 0.0)
        best, stuck = _best_and_stuck(chains)
        if agreed := not stuck and sum(_has_all_of(best, chain) for chain in chains) > len(chains) / 2:
            break
        fresh = [
            chain
            for chain, past in zip(chains, before, strict=True)
            if chain in stuck and not chain.beats(past)
        ]
    rescue(chains)
    return agreed


def rescue(chains: Sequence[Chain]) -> int:
    """Each chain that is stuck goes on from one that is not. It returns their number."""
    stuck = _best_and_stuck(chains)[1]
    free = [chain for chain in chains if chain not in stuck]
    for k, chain in enumerate(stuck):
        chain.restore(free[k % len(free)].state())
    return len(stuck)


def _best_and_stuck(chains: Sequence[Chain]) -> tuple[Chain, list[Chain]]:
    best = max(chains, key=lambda chain: chain.log_likelihood())
    return best, [chain for chain in chains if chain is not best and best.beats(chain.predictors())]


def _scatter(chain: Chain, lifted: bool) -> None:
    """Random factors, whose product is as large as the noise. Those that are `lifted` can take main effects."""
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
    """Whether each component of the `best` has its like in a `chain`. One that is spare or unfound has none."""
    for each, product in chain.plan.products:
        ours, theirs = (one.terms(each, product) for one in (best, chain))
        if len(product.latents) < 3:  # the components can turn
            ours, theirs = ours.sum(0, keepdims=True), theirs.sum(0, keepdims=True)
        norms = np.outer(*(np.linalg.norm(terms, axis=1) for terms in (ours, theirs)))
        if (ours @ theirs.T / norms.clip(min=math.ulp(0.0))).max(1).min() < ALIKE:
            return False
    return True
