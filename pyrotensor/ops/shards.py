"""Sums over the entries of all processes, where each holds a shard. Elsewhere, each function does nothing.

Every process has all the beliefs, and must reach these calls in the same order.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as group
from torch import Tensor

CHUNK = 2**16  # numbers, which stay in the processor's cache
_SHARDED = ContextVar("sharded", default=False)


@contextmanager
def sharded(on: bool) -> Iterator[None]:
    token = _SHARDED.set(on)
    try:
        yield
    finally:
        _SHARDED.reset(token)


def active() -> bool:
    return _SHARDED.get()


def rank() -> int:
    return group.get_rank() if active() else 0


def processes() -> int:
    return group.get_world_size() if active() else 1


def add_up(tensor: Tensor) -> None:
    """Replace it by its sum over the processes."""
    if active():
        group.all_reduce(tensor)


def total(*parts: Tensor) -> tuple[Tensor, ...]:
    """The sum of each over the processes, in one exchange."""
    if not active():
        return parts
    flat = torch.cat([part.flatten() for part in parts])
    add_up(flat)
    sums = flat.split([part.numel() for part in parts])
    return tuple(summed.reshape(part.shape) for summed, part in zip(sums, parts, strict=True))


def each(value: Any) -> list[Any]:
    """Every process's value, in the order of their ranks."""
    if not active():
        return [value]
    values: list[Any] = [None] * processes()
    group.all_gather_object(values, value)
    return values


def count(number: int) -> int:
    return sum(each(number))


def joined(tensor: Tensor) -> Tensor:
    """Every process's tensor, end to end along the last axis."""
    return torch.cat(each(tensor.cpu()), -1).to(tensor.device) if active() else tensor


def first(tensor: Tensor) -> Tensor:
    """The first process's tensor. A choice made from it cannot differ between processes by rounding."""
    if active():
        group.broadcast(tensor := tensor.clone(memory_format=torch.contiguous_format), 0)
    return tensor


def moments(values: Tensor, weights: Tensor | None = None) -> tuple[float, float]:
    """The mean and the variance."""
    if weights is None:
        sums, size = total(values.sum(), values.new_tensor(len(values)))
    else:
        sums, size = total(values @ weights, weights.sum())
    mean, squares = sums / size, values.new_zeros(())
    for start in range(0, len(values), CHUNK):
        chunk = slice(start, start + CHUNK)
        deviations = values[chunk] - mean
        squares += deviations @ (deviations if weights is None else deviations * weights[chunk])
    return float(mean), float(total(squares)[0] / size)
