"""What an offset for each label explains of some values, by backfitting."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.ops import shards
from pyrotensor.ops.deferred import subtract

PASSES = 30  # of backfitting, at most
FINEST = 1e-3  # of the values' own scale. A sampler's draws are stored to seven digits

Labels = Sequence[tuple[Tensor, int]]  # for each mode: the entries' labels, and the number of labels


class Backfit:
    """An offset for each label, fitted one mode at a time. The `residuals`, (entries,), change in place.

    The entries at the positions `held` take no part in the fit.
    """

    def __init__(
        self, residuals: Tensor, indexes: Labels, weights: Tensor | None = None, held: Tensor | None = None
    ) -> None:
        self.residuals, self.indexes, self.weights, self.held = residuals, indexes, weights, held
        self.counts = [self._sums(weights, *index) for index in indexes]
        self.offsets = [torch.zeros_like(count) for count in self.counts]

    @property
    def weighted(self) -> Tensor:
        return self.residuals if self.weights is None else self.weights * self.residuals

    def sweep(self, shrink: bool = False) -> None:
        """Each offset becomes the mean of what the other modes leave, which it may `shrink`."""
        for (index, size), count, offset in zip(self.indexes, self.counts, self.offsets, strict=True):
            total = self._sums(self.weighted, index, size) + count * offset
            new = self._shrunken(total, count, offset) if shrink else total / count.clamp(min=1e-300)
            subtract(self.residuals, new - offset, index)
            offset.copy_(new)

    def _shrunken(self, total: Tensor, count: Tensor, offset: Tensor) -> Tensor:
        """The posterior means of a one-way random effect, whose two variances come from the moments."""
        entries, labels, means = count.sum(), count.count_nonzero(), (total**2 / count.clamp(min=1)).sum()
        noise = shards.moments(self.residuals)[1] - (means - 2 * total @ offset + count @ offset**2) / entries
        noise = noise.clamp(min=0) * entries / (entries - labels).clamp(min=1)
        spread = (means - labels * noise).clamp(min=0) / entries.clamp(min=1)
        return (spread * total / (spread * count + noise)).nan_to_num(0.0)

    def _sums(self, of: Tensor | None, index: Tensor, size: int) -> Tensor:
        sums = index.bincount(of, size)
        if self.held is not None:
            sums = sums - index[self.held].bincount(None if of is None else of[self.held], size)
        return shards.total(sums.to(self.residuals))[0]


def working_scale(values: Tensor, std: float, indexes: Labels, weights: Tensor | None = None) -> float:
    """`std`, unless offsets explain so much that the interactions and the noise would be lost on it."""
    fit = Backfit((values - shards.moments(values, weights)[0]).div_(std), indexes, weights)
    entries = shards.count(len(values)) if weights is None else float(shards.total(weights.sum())[0])
    freedom, squares = entries - sum(int(count.count_nonzero()) for count in fit.counts), math.inf
    if 2 * freedom < entries:  # then offsets would explain anything
        return std
    for _ in range(PASSES):
        fit.sweep()
        last, squares = squares, float(shards.total(fit.residuals @ fit.weighted)[0])
        if squares >= 0.9 * last:
            break
    return std * min(max(settings.WIDEST_UNIT * math.sqrt(squares / freedom), FINEST), 1.0)


def overwhelming_slopes(values: Tensor, numbers: Tensor, indexes: Labels) -> Tensor:
    """The least-squares slopes beside the offsets, of columns that would drown all else, and else 0."""
    left, count = torch.cat([numbers.T, values[None]]).contiguous(), shards.count(len(values))
    short = [(index, size) for index, size in indexes if 4 * size < count]
    for column in left:
        fit = Backfit(column.sub_(shards.moments(column)[0]), short)
        for _ in range(3):
            fit.sweep()
    (gram,) = shards.total(left @ left.T / count)
    inverse = torch.linalg.pinv(gram[:-1, :-1], atol=1e-6, hermitian=True)
    slopes = inverse @ gram[:-1, -1]
    noise = (gram[-1, -1] - slopes @ gram[:-1, -1]).clamp(min=0)
    drowns = 4 * len(slopes) < count and gram[-1, -1] > settings.WIDEST_UNIT**2 * noise
    return slopes * (drowns & (slopes**2 > noise * inverse.diagonal()))


def held_out_offsets(values: Tensor, indexes: Labels, chosen: Tensor, fold: Tensor, folds: int) -> Tensor:
    """For the entries `chosen`, the sum of their labels' shrunken offsets, fitted without their own fold."""
    predicted = torch.empty_like(values[chosen])
    for k in range(folds):
        held = chosen[fold == k]
        predicted[fold == k] = values[held] - _shrunken_fit(values, indexes, held).residuals[held]
    return predicted


def shrunken_offsets(values: Tensor, indexes: Labels) -> tuple[float, list[Tensor]]:
    """The values' mean, and each mode's offsets from it."""
    return shards.moments(values)[0], _shrunken_fit(values, indexes).offsets


def _shrunken_fit(values: Tensor, indexes: Labels, held: Tensor | None = None) -> Backfit:
    fit, squares = Backfit(values - shards.moments(values)[0], indexes, held=held), math.inf
    for _ in range(PASSES):
        last, squares = squares, shards.moments(fit.residuals)[1]
        if squares >= 0.99 * last:
            break
        fit.sweep(shrink=True)
    return fit
