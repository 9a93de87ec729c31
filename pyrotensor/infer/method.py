"""What every method is, and the one loop that drives them all."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import pandas as pd
from tqdm.auto import tqdm

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph import support
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.ops import threads

METHODS: dict[str, type["Method"]] = {}  # by name
Past = list[dict[str, float]]  # a row of figures for each step


class Program(Protocol):
    """All that a method knows of a decomposition."""

    def model(self, data: Any, batch: Any = None) -> None: ...

    def guide(self, data: Any, batch: Any = None) -> None: ...

    def _value_scale(self, data: Any) -> float: ...
    def _units(self, data: Any) -> Any: ...


class Step(NamedTuple):
    """`catch_up` brings the beliefs up to date, where the method leaves them behind."""

    figures: dict[str, float]
    converged: bool
    catch_up: Callable[[], None] | None = None


@dataclass(frozen=True)
class Method:
    _name: ClassVar[str]
    _unit: ClassVar[str] = "sweep"
    _most: ClassVar[int] = 1000  # of a fit that is left to stop by itself
    _resumes: ClassVar[bool] = True  # from a checkpoint
    _shards: ClassVar[bool] = True  # it runs across processes
    _follows_gradients: ClassVar[bool] = False  # so its work is all torch's, and torch gets the threads
    _discounts: ClassVar[bool] = False  # what an entry tells a block, by what the other blocks leave unsure

    def __init_subclass__(cls) -> None:
        if "_name" in vars(cls):
            METHODS[cls._name], support.CHECKS[cls._name] = cls, cls._check

    @staticmethod
    def _check(reader: ModelReader) -> object:
        """Raise an `UnsupportedError` for a model that this method cannot fit."""
        raise NotImplementedError

    def _brief(self) -> "Method":
        """A method that predicts as this one does, for a check on a few cells."""
        return self

    def _length(self, program: Program, data: Any) -> int | None:
        """The number of steps that the user asked for."""
        raise NotImplementedError

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        """Improve `beliefs` without end. `past` holds the steps before a checkpoint."""
        raise NotImplementedError


def refuse_unless(able: Callable[[type[Method]], bool], method: Method, what: str) -> None:
    if not able(type(method)):
        others = support.listed([name for name, kind in METHODS.items() if able(kind)])
        raise UnsupportedError(f"{method._name} cannot {what}; {others} can")


def plural(unit: str) -> str:
    return unit + ("es" if unit.endswith("ch") else "s")


def run(
    method: Method,
    program: Program,
    data: Any,
    beliefs: Beliefs,
    progress: bool | None,
    past: Past,
    watch: Callable[[Past, Step], None],
    began: float,
    most: int | None = None,
) -> tuple[Past, bool]:
    """The history, and whether the last step met the stopping rule. The clock stops while `watch` runs."""
    length, rows = method._length(program, data), list(past)
    seconds = past[-1]["seconds"] if past else 0.0
    hidden = None if progress is None else not progress  # None: shown on a terminal and in a notebook
    name, unit = method._name, f" {plural(method._unit)}"
    with (
        tqdm(total=length, initial=len(past), desc=name, unit=unit, disable=hidden, leave=False) as bar,
        threads.given_back() if method._follows_gradients else nullcontext(),
    ):
        for step in method._steps(program, data, beliefs, past):
            seconds += time.perf_counter() - began
            rows.append({"seconds": seconds, **step.figures})
            bar.set_postfix(step.figures, refresh=False)
            bar.update()
            if len(rows) >= (length or most or method._most) or (step.converged and length is None):
                break
            watch(rows, step)
            began = time.perf_counter()
    if step.catch_up:
        step.catch_up()
    return rows, step.converged


def as_frame(rows: Past, method: Method) -> pd.DataFrame:
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name=method._unit))
