"""Running a model without touching the caller's global state, or another thread's.

Pyro has one stack of handlers and one parameter store for the whole process, and torch has one random
state. So threads take turns: whoever runs a model holds the one lock. A fork takes a turn too,
so that its child inherits neither the lock nor the state of a model that is halfway through.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Self

import pyro
import torch
from torch.distributions import Distribution

from pyrotensor.errors import require_seed
from pyrotensor.ops import threads


class _Turns(threading.local):
    depth = 0
    long_turn: ExitStack | None = None
    fork: ExitStack


_LOCK, _QUEUE, _THREAD = threading.RLock(), threading.Lock(), _Turns()


@contextmanager
def _turn() -> Iterator[None]:
    """Wait for the other threads. The next in line holds the queue, so the lock cannot be snatched back."""
    depth = _THREAD.depth
    with ExitStack() as held:
        with nullcontext() if depth else _QUEUE:
            held.enter_context(_LOCK)
        _THREAD.depth = depth + 1
        held.callback(setattr, _THREAD, "depth", depth)
        yield


def _recording() -> Any:
    """A context outside torch's inference mode, in which no gradient could be taken."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()


@contextmanager
def exclusive() -> Iterator[None]:
    """A turn at running models, in which no distribution validates its arguments."""
    with _turn(), _recording(), unvalidated():
        yield


in_turn = exclusive()  # the same, as a decorator


@contextmanager
def long_turn() -> Iterator[None]:
    """A turn that lasts but for the pauses between the steps of the fits within it."""
    with ExitStack() as held, _recording():
        if not _THREAD.depth:
            held.enter_context(_turn())
            _THREAD.long_turn = held
        try:
            yield
        finally:
            if _THREAD.long_turn is held:
                _THREAD.long_turn = None


def _pause_long_turn() -> None:
    """Unless a turn within it must stay whole."""
    if _THREAD.depth == 1 and (held := _THREAD.long_turn):
        _THREAD.long_turn = None
        held.close()
        held.enter_context(_turn())
        _THREAD.long_turn = held


def _before_fork() -> None:
    _THREAD.fork = ExitStack()
    _THREAD.fork.enter_context(_turn())


def _after_fork() -> None:
    _THREAD.fork.close()


def _after_fork_in_child() -> None:
    global _QUEUE
    _QUEUE = threading.Lock()  # whoever was next in line is not in this process
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)


@contextmanager
def unvalidated() -> Iterator[None]:
    """Pyro's own switch would leave torch's at Pyro's setting."""
    validated = Distribution._validate_args
    try:
        with pyro.validation_enabled(False):
            yield
    finally:
        Distribution.set_default_validate_args(validated)


class Isolated:
    """A seeded random state and an empty parameter store, with the caller's own restored afterwards.

    One that `takes_threads` gives the same numbers for any count of them: see `ops/threads.py`.
    """

    def __init__(self, seed: int, device: torch.device, takes_threads: bool = False) -> None:
        self.takes_threads = takes_threads
        self.generators = [torch.default_generator]
        self.generators += [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
        seed = require_seed(seed)
        self.states = [torch.Generator(each.device).manual_seed(seed).get_state() for each in self.generators]
        self.parameters = None

    def __enter__(self) -> Self:
        with ExitStack() as entered:
            entered.enter_context(exclusive())
            self._swap_states()
            entered.callback(self._swap_states)
            self.parameters = entered.enter_context(pyro.get_param_store().scope(self.parameters))
            entered.enter_context(torch.enable_grad())
            entered.enter_context(pyro.poutine.block())
            if self.takes_threads:
                entered.enter_context(threads.taken())
            self._entered = entered.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.__exit__(*exception)

    def let_others_in(self) -> None:
        """Give a waiting thread its turn, then go on with the same random state, parameters and threads."""
        if _QUEUE.locked():
            shared_out = threads.as_now()
            self._entered.close()
            _pause_long_turn()
            self.__enter__()
            self._entered.enter_context(shared_out)

    def _swap_states(self) -> None:
        for k, generator in enumerate(self.generators):
            state, self.states[k] = self.states[k], generator.get_state()
            generator.set_state(state)
