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


def working_scale(
    values: Tensor, std: float, indexes: Sequence[tuple[Tensor, int]], weights: Tensor | None = None
) -> float:
    """`std`, unless offsets explain so much that the interactions and the noise would be lost on that scale.

    Each of `indexes` is the entries' labels, and the number of labels.
    """
    left = (values - shards.moments(values, weights)[0]).div_(std)
    counts = [shards.total(index.bincount(weights, size).to(values))[0] for index, size in indexes]
    entries = shards.count(len(values)) if weights is None else float(shards.total(weights.sum())[0])

    def weighted() -> Tensor:
        return left if weights is None else weights * left

    freedom, squares = entries - sum(int(count.count_nonzero()) for count in counts), math.inf
    if 2 * freedom < entries:  # then offsets would explain anything
        return std
    for _ in range(PASSES):
        for (index, size), count in zip(indexes, counts, strict=True):
            (sums,) = shards.total(index.bincount(weighted(), size))
            subtract(left, sums / count.clamp(min=1e-300), index)
        last, squares = squares, float(shards.total(left @ weighted())[0])
        if squares >= 0.9 * last:
            break
    return std * min(max(settings.WIDEST_UNIT * math.sqrt(squares / freedom), FINEST), 1.0)


def overwhelming_slopes(values: Tensor, numbers: Tensor, indexes: Sequence[tuple[Tensor, int]]) -> Tensor:
    """The least-squares slopes beside the offsets, of columns that would drown all else, and else 0."""
    left, count = torch.cat([numbers, values[:, None]], 1), shards.count(len(values))
    few = [each for each in indexes if 4 * each[1] < count]
    for index, size in [(torch.zeros_like(indexes[0][0]), 1), *few * 3]:
        sums, sizes = shards.total(
            left.new_zeros(size, left.shape[1]).index_add_(0, index, left), index.bincount(minlength=size)
        )
        left -= (sums / sizes.clamp(min=1)[:, None])[index]
    (gram,) = shards.total(left.T @ left / count)
    inverse = torch.linalg.pinv(gram[:-1, :-1], atol=1e-6, hermitian=True)
    slopes = inverse @ gram[:-1, -1]
    noise = (gram[-1, -1] - slopes @ gram[:-1, -1]).clamp(min=0)
    drowns = 4 * len(slopes) < count and gram[-1, -1] > settings.WIDEST_UNIT**2 * noise
    return slopes * (drowns & (slopes**2 > noise * inverse.diagonal()))


def held_out_offsets(
    values: Tensor, indexes: Sequence[tuple[Tensor, int]], chosen: Tensor, fold: Tensor, folds: int
) -> Tensor:
    """For the entries `chosen`, the sum of their labels' shrunken offsets, fitted without their own fold."""
    predicted = torch.empty_like(values[chosen])
    for k in range(folds):
        held = chosen[fold == k]
        predicted[fold == k] = values[held] - _backfitted(values, indexes, held)[0][held]
    return predicted


def shrunken_offsets(values: Tensor, indexes: Sequence[tuple[Tensor, int]]) -> tuple[float, list[Tensor]]:
    """The values' mean, and each mode's offsets from it."""
    return shards.moments(values)[0], _backfitted(values, indexes, indexes[0][0][:0])[1]


def _backfitted(
    values: Tensor, indexes: Sequence[tuple[Tensor, int]], held: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The residuals and each mode's offsets, which shrink by the variance that their means show."""

    def sums(of: Tensor | None, index: Tensor, size: int) -> Tensor:
        without = index[held].bincount(None if of is None else of[held], size)
        return shards.total((index.bincount(of, size) - without).to(values))[0]

    left, squares = values - shards.moments(values)[0], math.inf
    counts = [sums(None, *index) for index in indexes]
    offsets = [torch.zeros_like(count) for count in counts]
    for _ in range(PASSES):
        last, squares = squares, shards.moments(left)[1]
        if squares >= 0.99 * last:
            break
        for (index, size), count, offset in zip(indexes, counts, offsets, strict=True):
            total, entries, labels = (
                sums(left, index, size) + count * offset,
                count.sum(),
                count.count_nonzero(),
            )
            means = (total**2 / count.clamp(min=1)).sum()
            noise = shards.moments(left)[1] - (means - 2 * total @ offset + count @ offset**2) / entries
            noise = noise.clamp(min=0) * entries / (entries - labels).clamp(min=1)
            spread = (means - labels * noise).clamp(min=0) / entries.clamp(min=1)
            new = (spread * total / (spread * count + noise)).nan_to_num(0.0)
            subtract(left, new - offset, index)
            offset.copy_(new)
    return left, offsets
