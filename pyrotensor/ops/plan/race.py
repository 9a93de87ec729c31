"""Starts for several chains, among the many local optima that few cells leave.

Least squares falls into the nearest optimum, and bends it to the cells. A sampler that learns its noise stays
hot until it meets the real structure, and only then cools. It meets that far sooner if each draw lands on the
other side of its conditional (Adler, 1981), which carries it along as momentum would.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from pyrotensor import settings
from pyrotensor.ops.plan.chain import Chain
from pyrotensor.ops.plan.layout import Product, Sum
from pyrotensor.ops.plan.scatter import redraw_component, scatter

SETTLING = 4  # plain sweeps at the end of a stage, in which a chain loses its momentum
SHORTEST = 12  # sweeps of a stage, however large the table is
SURE = 4.0  # standard deviations
ALIKE = 0.65  # the cosine from which two draws are of one component
_SHARE = ContextVar("share", default=1.0)


@contextmanager
def shortened(share: float) -> Iterator[None]:
    """Within it, a race may take only this share of the work that it would have."""
    token = _SHARE.set(share * _SHARE.get())
    try:
        yield
    finally:
        _SHARE.reset(token)


def racers(work: float, chains: int) -> int:
    """How many should race for the starts of so many `chains`, each of whose sweeps is this much `work`."""
    is_cheap = work * settings.STAGE * settings.RACERS <= settings.SEARCH_BUDGET * _SHARE.get()
    return max(chains, settings.RACERS * is_cheap)


def _schedule(work: float, may_hide: bool) -> tuple[int, int]:
    """The most stages, and the sweeps of each, if one sweep of all the chains is this much `work`."""
    sweeps = settings.SEARCH_BUDGET / work * (1 if may_hide else 0.5) * (share := _SHARE.get())
    length = int(np.clip(sweeps, SHORTEST, settings.STAGE))
    return max(int(min(sweeps / length, settings.STAGES * share)), 1), length


def race(chains: Sequence[Chain], has_leader: bool = False) -> bool:
    """Take `chains` that have fitted only their additive terms to the best optima. Whether they all agree.

    After each stage, one that is stuck and has stopped rising draws a component afresh, or all of them. The
    race ends once none is stuck or rising, unless a component may still hide: then the worst tries again.
    The best optima of all are kept, and a chain that is still stuck goes on from another.
    If it `has_leader`, the last chain has its factors already.
    """
    may_hide = any(_may_hide(*pair) for pair in chains[0].plan.products)
    stages, length = _schedule(len(chains) * chains[0].work, may_hide)
    additive, given_up = chains[0].state(), list[tuple[float, Any]]()
    agreed, losers = False, list[Chain]()
    for k, chain in enumerate(chains[:-1] if has_leader else chains):
        _set_out(chain, k % 2 == 0, length)
    for _ in range(stages):
        for chain in losers:
            given_up.append((chain.log_likelihood(), chain.state()))
            if chain.rng.random() < settings.REDRAWS:
                redraw_component(chain)
            else:
                chain.restore(additive)
                _set_out(chain, chain.rng.random() < 0.5, length)
        before = {chain: chain.predictors() for chain in chains}
        for chain in chains:
            chain.run(length - SETTLING, settings.SEARCH_OVERRELAXATION)
        best, stuck = _best_and_stuck(widths := {chain: _settled(chain) for chain in chains})
        rising = [chain for chain in chains if _beats(chain, before[chain], widths[chain])]
        is_calm = not stuck and best not in rising
        agreed = is_calm and sum(_has_all_of(best, chain) for chain in chains) > len(chains) / 2
        if agreed or (is_calm and not may_hide):
            break
        tries_again = is_calm and not _interpolates(best, widths[best])
        losers = [chain for chain in stuck or [_worst(chains)] * tries_again if chain not in rising]
    for score, state in given_up:
        if (worst := _worst(chains)).log_likelihood() < score:
            worst.restore(state)
    rescue(chains)
    return agreed


def rescue(chains: Sequence[Chain]) -> int:
    """Each chain that is stuck goes on from one that is not. It returns their number."""
    stuck = _best_and_stuck({chain: _settled(chain) for chain in chains})[1] if len(chains) > 1 else []
    free = [chain for chain in chains if chain not in stuck]
    for k, chain in enumerate(stuck):
        chain.restore(free[k % len(free)].state())
        chain.was_stuck = True
    return len(stuck)


def _set_out(chain: Chain, lifted: bool, length: int) -> None:
    """While the noise falls fastest, more momentum would fling rows to where no entry holds them."""
    scatter(chain, lifted)
    chain.run(min(settings.COOLING, length), settings.OVERRELAXATION)


def _worst(chains: Sequence[Chain]) -> Chain:
    return min(chains, key=lambda chain: chain.log_likelihood())


def _settled(chain: Chain) -> float:
    """How far some plain sweeps move it, which is about the count of the numbers that the data pin down."""
    before = chain.predictors()
    chain.run(SETTLING, 0.0)
    return max(chain.beside(before)[1], 1.0)


def _beats(chain: Chain, others: Sequence[np.ndarray], width: float) -> bool:
    """Whether the `others`' predictors fit surely worse, and would not help in an average with its own.

    They would if they missed something else than it does, and so were further off than they are worse.
    Two draws in one optimum are a `width` apart, and their fits differ by about the root of that.
    """
    gap, distance = chain.beside(others)
    return not gap <= max(SURE * width**0.5, (distance - width) / 2)


def _best_and_stuck(widths: dict[Chain, float]) -> tuple[Chain, list[Chain]]:
    best = max(widths, key=lambda chain: chain.log_likelihood())
    others = [] if _interpolates(best, widths[best]) else [x for x in widths if x is not best]
    return best, [x for x in others if _beats(best, x.predictors(), widths[best])]


def _interpolates(chain: Chain, width: float) -> bool:
    """Whether it has nearly a free number for each entry, so that a better fit of them shows nothing."""
    return width > settings.INTERPOLATING * max(map(len, chain.plan.sums))


def _may_hide(predictor: Sum, product: Product) -> bool:
    """Whether it has three tables or more, and a few times as many entries as the root of its cells' number.

    From fewer than that root, no quick method is known to find a component.
    """
    sizes = [each.table.rows for each in product.latents if each.table.rows > 1]
    return len(sizes) > 2 and 1 < len(predictor) / math.prod(sizes) ** 0.5 < settings.HIDING


def _has_all_of(best: Chain, chain: Chain) -> bool:
    """Whether each component of the `best` has its like in a `chain`. One that is spare or unfound has none.

    They are compared over all cells, and by their roots, or chains that bend to the same entry would agree.
    """
    for _, product in chain.plan.products:
        ours, theirs = ([x.table.within(one.values) for x in product.latents] for one in (best, chain))
        if product.core is None and len(ours) > 2:  # or the components could turn
            cosines = math.prod(_unit(x).T @ _unit(y) for x, y in zip(ours, theirs, strict=True))
            if np.min(np.max(cosines, 1)) < ALIKE:
                return False
    return True


def _unit(columns: np.ndarray) -> np.ndarray:
    columns = np.sign(columns) * np.sqrt(abs(columns))
    return columns / np.linalg.norm(columns, axis=0).clip(min=1e-300)
