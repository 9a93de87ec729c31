"""What every method is, and the one loop that drives them all."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import pandas as pd
from tqdm.auto import tqdm

from pyrotensor.poutine.beliefs import Beliefs


class Program(Protocol):
    """All that a method knows of a decomposition."""

    def model(self, data: Any, batch: Any = None) -> None: ...

    def guide(self, data: Any, batch: Any = None) -> None: ...

    def _units(self, data: Any) -> Any: ...


class Step(NamedTuple):
    figures: dict[str, float]
    converged: bool


@dataclass(frozen=True)
class Method:
    _name: ClassVar[str]
    _unit: ClassVar[str] = "sweep"
    _most: ClassVar[int] = 1000  # of a fit that is left to stop by itself

    def _length(self, entries: int) -> int | None:
        """The number of steps that the user asked for."""
        raise NotImplementedError

    def _steps(self, program: Program, data: Any, beliefs: Beliefs) -> Iterator[Step]:
        """Improve `beliefs` without end. They are up to date once the iterator is closed."""
        raise NotImplementedError


def plural(unit: str) -> str:
    return unit + ("es" if unit.endswith("ch") else "s")


def run(
    method: Method, program: Program, data: Any, beliefs: Beliefs, progress: bool | None
) -> tuple[pd.DataFrame, bool]:
    """The history, and whether the last step met the method's stopping rule."""
    length, rows, began = method._length(len(data)), [], time.perf_counter()
    steps: Any = method._steps(program, data, beliefs)
    hidden = None if progress is None else not progress  # None: shown on a terminal and in a notebook
    with tqdm(
        total=length, desc=method._name, unit=f" {plural(method._unit)}", disable=hidden, leave=False
    ) as bar:
        for figures, converged in steps:
            rows.append({"seconds": time.perf_counter() - began, **figures})
            bar.set_postfix(figures, refresh=False)
            bar.update()
            if len(rows) == (length or method._most) or (converged and length is None):
                break
    steps.close()
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name=method._unit)), converged
