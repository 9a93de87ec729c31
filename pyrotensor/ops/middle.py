"""Where a density on the real line lies, from nothing but its log."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyrotensor.ops.compiled.dispatch import known_true

CELLS, REACH = 64, 6.0  # of a grid that is even in t, at sinh(t) spreads from the centre
MOVES = 16  # of that grid, at most
SHARES = (0.1587, 0.5, 0.8413)  # below a Gaussian's mean, and one std to either side


def middle_of(
    log_density: Callable[[Tensor], Tensor], centre: Tensor, spread: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each density's median, half the width of its middle 68%, and whether those were found.

    A grid moves from the first `centre` and `spread` to those that it finds, until they stay.
    `log_density` takes points along a first axis.
    """
    steps = torch.linspace(-REACH, REACH, CELLS + 1).to(centre).sinh().reshape(-1, *[1] * centre.dim())
    for _ in range(MOVES):
        edges = centre + spread * steps
        widths = edges.diff(dim=0)
        log_mass = log_density(edges[:-1] + widths / 2) + widths.log()
        mass = log_mass.nan_to_num(-1e300, -1e300, -1e300).softmax(0)
        below = mass.cumsum(0) - mass
        covered = (((share - below) / mass).nan_to_num(0.0).clamp(0, 1) for share in SHARES)
        low, median, high = (edges[0] + (part * widths).sum(0) for part in covered)
        ratio = (high - low) / 2 / spread
        is_found = ((median - centre).abs() < spread / 2) & (ratio > 2 / 3) & (ratio < 3 / 2)
        centre, spread = median, spread * ratio
        if is_surely(is_found):
            break
    return centre, spread, is_found


def is_surely(condition: Tensor) -> bool:
    """`known_true`, also under `torch.vmap`, where no value can be read."""
    try:
        return known_true(condition)
    except RuntimeError:
        return False
