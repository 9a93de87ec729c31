"""What every method is, and the one loop that runs them all."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from tqdm.auto import tqdm

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.infer.results import as_beliefs
from pyrotensor.ops import threads

Info = dict[str, float]  # a step's figures


@dataclass(frozen=True)
class Program:
    """All that a method knows of a bound model: the Pyro pair, and where to start.

    `beliefs` is empty unless the fit has `init=` or a checkpoint, and `past` holds a checkpoint's steps.
    `scale` puts an error of the observed values into the user's units. The result of a fit that `is_trial`
    only has to predict.
    """

    model: Callable[..., None]
    guide: Callable[..., None]
    beliefs: Beliefs
    past: Sequence[Info] = ()
    scale: float = 1.0
    is_trial: bool = False


@dataclass(frozen=True)
class Method:
    """A subclass is a frozen dataclass of options that defines `init`, `step` and `result`.

    All that changes in a fit is in the state, which may be any object.
    """

    name: ClassVar[str] = ""
    """By default its class's, in lower case."""
    unit: ClassVar[str] = "step"
    """What a row of the history is called."""
    most: ClassVar[int] = 1000
    """The steps after which a fit that has not converged stops."""
    resumes: ClassVar[bool] = False
    """Whether it can go on from a checkpoint's `beliefs` and `past`."""
    shards: ClassVar[bool] = False
    """Whether it runs across processes."""
    follows_gradients: ClassVar[bool] = False
    """Whether its work is all torch's, so that torch should have the threads."""
    linearises: ClassVar[bool] = False
    """Whether it fits the tangent plane of `pt.entrywise`, from which predictions must then come too."""
    has_chains: ClassVar[bool] = False
    """Whether it leaves the draws of Markov chains, so that it has converged only if those have mixed."""
    has_cavities: ClassVar[bool] = False
    """Whether what an entry tells a block allows for what the other blocks leave unsure, as in EP."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def init(self, bound: Program, data: Any) -> Any:
        """The first state. `bound.model(data)` and `bound.guide(data)` are the Pyro pair."""
        raise NotImplementedError(f"{type(self).__name__} must define init(bound, data)")

    def step(self, state: Any) -> tuple[Any, Info]:
        """The next state, and figures for the history. A true "converged" among them ends the fit."""
        raise NotImplementedError(f"{type(self).__name__} must define step(state)")

    def result(self, state: Any) -> Mapping[str, Any]:
        """For each latent site, a Pyro distribution or one value. It may also be a handler's `Beliefs`."""
        raise NotImplementedError(f"{type(self).__name__} must define result(state)")

    def length(self, bound: Program, data: Any) -> int | None:
        """The number of steps that the user asked for, or None to run until it converges."""
        return None

    @staticmethod
    def check(reader: ModelReader) -> object:
        """Raise an `UnsupportedError` for a model that it cannot fit, from the sites of one run."""
        return None

    def brief(self) -> "Method":
        """A method that predicts as this one does, for a check on a few cells."""
        return self


def plural(unit: str) -> str:
    return unit + ("es" if unit.endswith("ch") else "s")


def run(
    method: Method,
    bound: Program,
    data: Any,
    progress: bool | None = False,
    watch: Callable[[list[Info], Callable[[], Beliefs]], None] | None = None,
    began: float | None = None,
    most: int | None = None,
) -> tuple[Beliefs, list[Info], bool]:
    """The result, each step's figures, and whether the last step met the stopping rule.

    `watch` gets the steps so far, and what gives their result. The clock stops while it runs.
    """
    began, rows, length = began or time.perf_counter(), list(bound.past), method.length(bound, data)
    seconds = rows[-1]["seconds"] if rows else 0.0
    hidden = None if progress is None else not progress  # None: shown on a terminal and in a notebook
    unit = f" {plural(method.unit)}"
    bar = tqdm(total=length, initial=len(rows), desc=method.name, unit=unit, disable=hidden, leave=False)
    with bar, threads.given_back() if method.follows_gradients else nullcontext():
        state = method.init(bound, data)
        while True:
            state, info = method.step(state)
            figures = {name: float(figure) for name, figure in info.items()}
            converged = bool(figures.pop("converged", False))
            seconds += time.perf_counter() - began
            rows.append({"seconds": seconds, **figures})
            if not bar.disable:
                bar.set_postfix(figures, refresh=False)
                bar.update()
            if len(rows) >= (length or most or method.most) or (converged and length is None):
                break
            if watch:
                watch(rows, lambda: as_beliefs(method.result(state), bound.model, data))  # noqa: B023
            began = time.perf_counter()
        began, beliefs = time.perf_counter(), as_beliefs(method.result(state), bound.model, data)
    rows[-1]["seconds"] += time.perf_counter() - began
    return beliefs, rows, converged
