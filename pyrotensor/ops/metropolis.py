"""Metropolis-Hastings for many independent rows, which propose by Newton's method (Gamerman, 1997)."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from pyrotensor.ops import quadrature, shards
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Sites, dot
from pyrotensor.ops.slices import Entries

Near = Callable[[Tensor], tuple[Tensor, Message]]  # rows -> their log densities, and a Gaussian like those


class Proposal(Protocol):
    def __call__(self, gaussian: Message, start: Tensor, end: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A move from `start`, or the one back to `end`, and each row's log probability of making it."""


def draw_rows(rows: Tensor, gaussian: Message, entries: Sequence[Entries], random: Random) -> Tensor:
    """The next `rows`, whose density is `gaussian` times the likelihoods of any `entries`."""
    if not entries:
        return gaussian.draw(random.normal(gaussian.shift))
    return metropolis(rows, near_entries(rows, gaussian, entries), toward_gaussian(rows, random), random)


def metropolis(rows: Tensor, near: Near, propose: Proposal, random: Random) -> Tensor:
    height, gaussian = near(rows)
    proposed, forth = propose(gaussian, rows)
    new_height, gaussian = near(proposed)
    gain = new_height - height + propose(gaussian, proposed, rows)[1] - forth
    return torch.where((random.uniform(gain).log() < gain)[:, None], proposed, rows)


def toward_gaussian(rows: Tensor, random: Random, heavy_tails: bool = False) -> Proposal:
    """Half of the rows draw from the Gaussian. The others go part of the way, which works far from it too.

    From very far, the way back is so unlikely that every long step is refused. `heavy_tails` draws from
    Student's t instead, which lets it be taken.
    """
    size, freedom = rows.shape[1], 2.0 * rows.shape[1] + 4
    step = (2 * random.uniform(rows[:, :1])).clamp(min=1e-9, max=1)

    def propose(gaussian: Message, start: Tensor, end: Tensor | None = None) -> tuple[Tensor, Tensor]:
        root = torch.linalg.cholesky_ex(gaussian.precision)[0]
        mean = torch.cholesky_solve(gaussian.shift[..., None], root)[..., 0]
        centre = mean + (1 - step**2).sqrt() * (start - mean)
        if end is None:
            noise = random.normal(start)[..., None]
            if heavy_tails:
                noise /= (random.gamma(torch.full_like(step, freedom / 2)) * 2 / freedom).sqrt()[..., None]
            end = centre + step * torch.linalg.solve_triangular(root.mT, noise, upper=True)[..., 0]
        z = matvec(root.mT, end - centre) / step
        distance = (freedom + size) * (dot(z, z) / freedom).log1p() if heavy_tails else dot(z, z)
        return end, root.diagonal(dim1=1, dim2=2).log().sum(1) - distance / 2

    return propose


def near_entries(start: Tensor, gaussian: Message, entries: Sequence[Entries]) -> Near:
    """For `gaussian` times the entries' likelihoods, whose predictors are those at the rows `start`.

    Where a likelihood is not concave, its squared slope stands for its curvature, as it does on average.
    """

    def near(rows: Tensor) -> tuple[Tensor, Message]:
        height, total = dot(rows, gaussian.shift - matvec(gaussian.precision, rows) / 2), gaussian
        for some in entries:
            share = dot(some.gradient, rows[some.row])
            f = some.f if rows is start else some.f + share - dot(some.gradient, start[some.row])
            each, slope, curvature = quadrature.derivatives(some.log_likelihood, f)
            curvature = torch.where(curvature > 1e-6 * slope.abs(), curvature, slope**2).clamp(max=1e100)
            message = Sites(some.gradient, curvature, slope + curvature * share, some.rows).message()
            summed, *sent = shards.total(
                torch.zeros_like(height).index_add_(0, some.row, each), message.precision, message.shift
            )
            height, total = height + summed, total + Message(*sent)
        return height, total

    return near
