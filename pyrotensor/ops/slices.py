"""Slice sampling (Neal, 2003), of many independent numbers at once. It needs no derivative and no tuning."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops import quadrature, shards
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.gaussian import Message, matvec, product
from pyrotensor.ops.operands import Index
from pyrotensor.ops.quadrature import LogDensity, at_each
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Sites, dot

SHRINKS = 48  # of an interval, at most. A number for which none lands in the slice stays where it is
WIDTH = 32.0  # of the first interval, in standard deviations. Each halving that is needed costs one candidate
CANDIDATES = 12  # that are tried together


def slice_step(
    log_density: Callable[[Tensor], Tensor], width: Tensor, random: Random, at_once: int
) -> Tensor:
    """How far each number moves, within an interval of `width`, which must not depend on its value.

    `log_density` takes moves of the shape (candidates, *width.shape). The interval shrinks toward 0 at each
    miss, wherever that was, so `at_once` candidates can be drawn before any is tried.
    """
    move, found = torch.zeros_like(width), torch.zeros_like(width, dtype=torch.bool)
    level = log_density(move[None])[0].nan_to_num(-math.inf) + random.uniform(width).log()
    low = -width * random.uniform(width)
    high = low + width
    for _ in range(SHRINKS // at_once):
        candidates = random.uniform(width.expand(at_once, *width.shape))
        for candidate in candidates:
            below = candidate.mul_(high - low).add_(low) < 0
            low, high = torch.where(below, candidate, low), torch.where(below, high, candidate)
        inside = log_density(candidates) > level
        first = candidates.gather(0, inside.to(torch.uint8).argmax(0, keepdim=True))[0]
        move = torch.where(inside.any(0) & ~found, first, move)
        if known_true(found := found | inside.any(0)):
            break
    return move


class Reach:
    """The width of a slice's first interval. One that `adapts` follows the moves, ever more slowly."""

    def __init__(self, adapts: bool = False) -> None:
        self.adapts, self.moves, self.share = adapts, 0, 1.0  # of the width that suits the prior

    def width(self, spread: Tensor) -> Tensor:
        return self.share * WIDTH * spread

    def follow(self, move: Tensor, spread: Tensor) -> None:
        if self.adapts:
            self.moves += 1
            self.share += (
                min(8 * float((move / spread).abs().max()) / WIDTH, 1) - self.share
            ) / self.moves**0.4


class Entries(NamedTuple):
    """Entries whose predictor `f` is linear in the rows of a block, with the slopes `gradient`."""

    f: Tensor
    gradient: Tensor
    rows: Index | None
    log_likelihood: LogDensity
    anchor: Tensor  # a typical f, which does not depend on the present rows

    @property
    def row(self) -> Tensor:
        """The row that each entry reads."""
        return torch.zeros_like(self.f, dtype=torch.long) if self.rows is None else self.rows.rows

    def curvature(self) -> Tensor:
        """Each row's precision, if each entry's in f were 1."""
        ones = torch.ones_like(self.f)
        return shards.total(Sites(self.gradient, ones, ones, self.rows).message().precision)[0]


def slice_rows(
    rows: Tensor,
    directions: Tensor,
    gaussian: Message,
    log_prior: Callable[[Tensor], Tensor] | None,
    entries: Sequence[Entries],
    random: Random,
) -> Tensor:
    """`rows`, (rows, d), after one step along each column of `directions`, (rows, d, d).

    Their density is the product of `gaussian`, of the prior and of the entries' likelihoods.
    """
    predictors = [some.f for some in entries]

    def log_density(moves: Tensor) -> Tensor:
        total = moves * (slope - moves * curvature / 2)
        if log_prior is not None:
            total += log_prior(rows + moves[..., None] * direction)
        for some, f, rise in zip(entries, predictors, rises, strict=True):
            each = at_each(some.log_likelihood, torch.addcmul(f, moves[:, some.row], rise))
            total += shards.total(torch.zeros_like(total).index_add_(1, some.row, each))[0]
        return total

    for direction in directions.unbind(-1):
        pull = matvec(gaussian.precision, direction)
        slope, curvature = dot(direction, gaussian.shift) - dot(pull, rows), dot(pull, direction)
        rises = [dot(some.gradient, direction[some.row]) for some in entries]
        move = slice_step(log_density, torch.full_like(slope, WIDTH), random, CANDIDATES)
        rows = rows + move[:, None] * direction
        predictors = [f + move[e.row] * rise for e, f, rise in zip(entries, predictors, rises, strict=True)]
    return rows


def elliptical_step(
    mean: Tensor,
    axes: tuple[Tensor, Tensor],
    groups: Tensor,
    log_remainders: Callable[[Tensor], Tensor],
    random: Random,
    at_once: int,
) -> Tensor:
    """Elliptical slice sampling (Murray, Adams and MacKay, 2010), of a Gaussian times a remainder.

    The `axes` are the present rows and a draw of the Gaussian, each less its `mean`, (rows, d). The rows of
    each of `groups` move to mean + cos(a) axes[0] + sin(a) axes[1]. `log_remainders` takes the angles a,
    (candidates, groups).
    """
    angles = slice_step(log_remainders, mean.new_full((int(groups.max()) + 1,), math.tau), random, at_once)
    return mean + angles.cos()[groups, None] * axes[0] + angles.sin()[groups, None] * axes[1]


def draw_tied_rows(
    rows: Tensor,
    groups: Tensor,
    evidence: Message | None,
    entries: Sequence[Entries],
    mean_and_draw: Callable[[Message], tuple[Tensor, Tensor]],
    random: Random,
) -> Tensor:
    """The next `rows` of a table whose Gaussian prior ties them together, within each of their `groups`.

    Each entry's likelihood is a Gaussian around its anchor, times a remainder. `mean_and_draw` is of the
    prior times some sites, here `evidence` and those Gaussians.
    """
    sites, gaussians = [] if evidence is None else [evidence], []
    for some in entries:
        _, slope, curvature = quadrature.derivatives(some.log_likelihood, some.anchor)
        gaussians.append((slope, curvature := curvature.clamp(min=0)))
        anchored = some.anchor - some.f + dot(some.gradient, rows[some.row])
        sites.append(Sites(some.gradient, curvature, slope + curvature * anchored, some.rows).message())
    mean, drawn = mean_and_draw(product(sites) or Message(0 * rows.diag_embed(), 0 * rows))
    if not entries:
        return drawn
    axes = rows - mean, drawn - mean
    rises = [[dot(some.gradient, axis[some.row]) for axis in axes] for some in entries]

    def log_remainders(angles: Tensor) -> Tensor:
        total = torch.zeros_like(angles)
        for some, (here, there), (slope, curvature) in zip(entries, rises, gaussians, strict=True):
            group = groups[some.row]
            f = some.f + (angles.cos() - 1)[:, group] * here + angles.sin()[:, group] * there
            gaussian = (f - some.anchor) * (slope - curvature * (f - some.anchor) / 2)
            total.index_add_(1, group, at_each(some.log_likelihood, f) - gaussian)
        return total

    return elliptical_step(mean, axes, groups, log_remainders, random, 4)
