"""What held-out rows show of a mixture's spread, and of how much of their error they share."""

import math

import numpy as np
import scipy
import torch

from pyrotensor.evaluation.scores import LEVEL, REACH, Outcomes
from pyrotensor.ops import stretch

STEP, LEAST, MOST = 1.03, 1 / 3, 3.0  # between the stretches that are tried, and their ends


def scores_of(outcomes: Outcomes) -> np.ndarray:
    """The normal score of the middle of each value's probability."""
    return stretch.scores_of(torch.from_numpy(outcomes.below + outcomes.through) / 2).numpy()


def stretched(outcomes: Outcomes, spread: float | np.ndarray) -> Outcomes:
    """As they would have been under a stretch, which leaves the coarse ones alone."""
    each = np.where(outcomes.is_coarse, 1.0, spread)
    below, through, spreads = map(torch.from_numpy, (outcomes.below, outcomes.through, each))
    return outcomes._replace(
        below=stretch.stretched(below, spreads).numpy(),
        through=stretch.stretched(through, spreads).numpy(),
        log_prob=outcomes.log_prob + stretch.log_gain(below, through, spreads).numpy(),
        std=each * outcomes.std,
    )


def chance_of(outcomes: Outcomes, groups: np.ndarray) -> float:
    """The standard error of the coverage, where the rows of a group may miss together.

    Misses are too few to show that. Two rows' misses correlate about as the square of their scores'
    correlation.
    """
    shares, scores = outcomes.weight / outcomes.weight.sum(), scores_of(outcomes)
    sizes, sums, squares = (np.bincount(groups, x) for x in (shares, shares * scores, (shares * scores) ** 2))
    apart, room = shares @ shares, sizes @ sizes - shares @ shares
    alike = (
        (sums @ sums - squares.sum()) / (room * (shares @ scores**2))
        if room > 1e-9 * apart and scores.any()
        else 0.0
    )
    return math.sqrt(LEVEL * (1 - LEVEL) * (apart + room * min(alike**2, 1)))


def spread_of(
    outcomes: Outcomes, groups: np.ndarray, nll: float = math.inf, near: float | None = None
) -> float:
    """The stretch at which the intervals hold what they should, as `near` to another as chance allows.

    With none to be near, it narrows only as far as chance does not explain, and to no worse `nll` than this.
    A mixture of honest members is too wide, since their mean is better than each (Gneiting and Ranjan, 2013).
    """
    spread, rows = near or 1.0, outcomes.is_coarse == 0
    if not rows.any():
        return spread
    fine = outcomes.take(rows)

    def held(spread: float) -> float:
        return np.average(_share_inside(stretched(fine, spread)), weights=fine.weight)

    def is_no_worse(spread: float) -> bool:
        return np.average(-stretched(outcomes, spread).log_prob, weights=outcomes.weight) <= nll

    chance = chance_of(stretched(fine, spread), groups[rows]) * (2 if near else 1)  # one of many may stray
    while held(spread) < LEVEL - (chance if near else 0) and spread < MOST:
        spread *= STEP
    while held(spread / STEP) > LEVEL + chance and spread > LEAST and is_no_worse(spread / STEP):
        spread /= STEP
    return round(min(spread, MOST), 3)


def _share_inside(outcomes: Outcomes) -> np.ndarray:
    """Of each value's probability. An interval holds all of a jump, as at 0, and is not too wide for that."""
    below, through = (
        ranks.clip((1 - LEVEL) / 2, (1 + LEVEL) / 2) for ranks in (outcomes.below, outcomes.through)
    )
    mass = outcomes.through - outcomes.below
    return np.where(mass > 1e-9, (through - below) / mass.clip(min=1e-9), outcomes.inside())


def means_by(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.bincount(groups, scores) / np.bincount(groups)


def shared_of(means: np.ndarray, expected: np.ndarray, independent: int) -> float:
    """The share of its variance that a group's rows have in common, beyond what their model says.

    That gives some groups' `means` of standard scores the `expected` variances, and they are larger.
    Only so many are `independent`, and the fewer those are, the further out the next may lie, as by Student's
    t.
    """
    means = means * scipy.special.stdtrit(max(independent, 1), (1 + LEVEL) / 2) / REACH
    room = (1 - expected).sum()
    return float(np.clip((means**2 - expected).sum() / room, 0, 1)) if room > 0.01 * len(means) else 0.0
