"""Effect handlers that fit a Pyro model by message passing.

>>> beliefs = pt.Beliefs(seed=0)                 # doctest: +SKIP
>>> sweep = pt.poutine.cmm(model, beliefs)       # doctest: +SKIP
>>> for _ in range(30): sweep(i, j, y)           # doctest: +SKIP

With `fn=None`, each returns its `Messenger`, to use as a context manager or a decorator.
"""

from collections.abc import Callable
from typing import Any

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.joint.methods import Batches, Draws, Sweeps
from pyrotensor.engine.joint.rules import Matching, Propagation
from pyrotensor.poutine.adf_messenger import ADFMessenger
from pyrotensor.poutine.cmm_messenger import CMMMessenger
from pyrotensor.poutine.ep_messenger import DAMPING, EPMessenger
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger

__all__ = ["adf", "cmm", "ep", "gibbs"]


def cmm(fn: Callable[..., Any] | None, beliefs: Beliefs) -> Any:
    """`fn`, such that each call is one sweep of conditional moment matching over `beliefs`."""
    messenger = CMMMessenger(beliefs).jointly(Sweeps(Matching()))
    return messenger if fn is None else messenger(fn)


def ep(fn: Callable[..., Any] | None, beliefs: Beliefs, *, damping: float = DAMPING) -> Any:
    """`fn`, such that each call is one sweep of expectation propagation over `beliefs`.

    `damping` is the share of each old site that stays.
    """
    messenger = EPMessenger(beliefs, damping).jointly(Sweeps(Propagation(damping)))
    return messenger if fn is None else messenger(fn)


def adf(fn: Callable[..., Any] | None, beliefs: Beliefs, *, inner: str = "ep", forget: float = 0.0) -> Any:
    """`fn`, such that each call takes a new batch into `beliefs`, by assumed density filtering.

    `inner` is "ep" or "cmm", the sweeps within a batch. Each call drops the share `forget` of the
    earlier batches' evidence. A table may gain rows from one call to the next.
    """
    rule = Matching() if inner == "cmm" else Propagation(DAMPING)
    messenger = ADFMessenger(beliefs, inner, forget).jointly(Batches(rule, forget))
    return messenger if fn is None else messenger(fn)


def gibbs(fn: Callable[..., Any] | None, beliefs: Beliefs) -> Any:
    """`fn`, such that each call is one sweep of a Gibbs sampler. `beliefs[name].mean` is the new draw."""
    messenger = GibbsMessenger(beliefs).jointly(Draws(Propagation(DAMPING)))
    return messenger if fn is None else messenger(fn)
