"""Sharing work among as many threads as torch has, in such a way that their number changes no result.

A sum's last digits depend on the order of its terms, and torch's order depends on its threads. So a fit
leaves torch one thread, and the others take parts of the work that the data alone determine.
"""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import torch

WORK = 2**18  # numbers that a thread should read, at least, to be worth waking
_SOFT = 1  # OpenMP's kind of pause that keeps its settings

_TAKEN: ContextVar[int | None] = ContextVar("threads", default=None)
Part = TypeVar("Part")


def count() -> int:
    return _TAKEN.get() or torch.get_num_threads()


@contextmanager
def _split(torchs: int, ours: int | None) -> Iterator[None]:
    before, token = torch.get_num_threads(), _TAKEN.set(ours)
    try:
        if torchs != before:
            torch.set_num_threads(torchs)
        yield
    finally:
        _TAKEN.reset(token)
        if torchs != before:
            torch.set_num_threads(before)


def taken() -> Any:
    """A context in which torch has one thread, and `each` has them all."""
    return _split(1, count())


def given_back() -> Any:
    """A context within that one, for work that is all torch's, such as a gradient."""
    return _split(count(), None)


def as_now() -> Any:
    """A context that shares the threads out as they are shared at present."""
    return _split(torch.get_num_threads(), _TAKEN.get())


def spans(size: int, work: int, unit: int = 1) -> list[tuple[int, int]]:
    """For results that do not depend on each other: one span for each thread, cut at multiples of `unit`."""
    parts = max(min(count(), work // WORK, size // unit), 1)
    return list(pairwise([*(size * k // parts // unit * unit for k in range(parts)), size]))


def each(function: Callable[[Part], Any], parts: Sequence[Part]) -> list[Any]:
    """`function` of each part. It should release Python's lock, and must not call `each`."""
    if len(parts) < 2 or (threads := min(count(), len(parts))) < 2:
        return list(map(function, parts))
    results, waiting = [None] * len(parts), iter(enumerate(parts))

    def work() -> None:
        for k, part in waiting:
            results[k] = function(part)

    others = [_pool(count() - 1).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        for other in others:
            other.result()
    return results


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "pyrotensor")


def _dismiss_torchs_threads() -> None:
    """GNU's OpenMP would wait for them for ever in a forked child. It starts new ones when it needs them."""
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        pause(_SOFT)


if hasattr(os, "register_at_fork"):  # a child process has none of its parent's threads
    os.register_at_fork(before=_dismiss_torchs_threads, after_in_child=_pool.cache_clear)
