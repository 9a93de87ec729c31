"""What every posterior has, whatever it is a posterior of."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import pandas as pd

from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import UnsupportedError
from pyrotensor.infer import Method
from pyrotensor.posterior.findings import Finding
from pyrotensor.posterior.history import History
from pyrotensor.posterior.read.report import Report, Text
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File
from pyrotensor.posterior.store.saved import Saved
from pyrotensor.predict.fitted import Fitted


class Lacking(UnsupportedError, AttributeError):
    """A posterior was asked for what only another kind has. To `hasattr`, it has no such member."""


class Posterior:
    """The result of `pt.fit`, `pt.auto` or `pt.load`.

    Every kind has `predict`, `sample` and `score`, for the rows that suit it, and adds what else it can do.
    """

    _history: History

    @property
    def model(self) -> Any:
        """What was fitted."""
        raise NotImplementedError

    @property
    def method(self) -> str:
        """The name of the method that made the last whole fit."""
        return self._history.method

    @property
    def options(self) -> Method | None:
        """The object of `pt.infer` that ran. With the same seed, `pt.fit(model, data, options)` repeats it.

        It is None for an ensemble whose members' methods differ, or for a user's own method that was saved.
        """
        first, *others = (fitted.options for fitted, _ in self._contents().fits.values())
        return first if all(other == first for other in others) else None

    @property
    def history(self) -> pd.DataFrame:
        """A row for each sweep or step of the fit, and for each batch of its updates."""
        return self._history.frame

    @property
    def converged(self) -> bool:
        """Whether the fit met its method's stopping rule."""
        return self._history.converged

    @in_turn
    def summary(self) -> str:
        """What was fitted, whether to trust it, and what to try next. A notebook shows the same."""
        return Text.of(self._report(thorough=True))

    @in_turn
    def copy(self) -> Self:
        """A posterior that is updated apart from this one."""
        return self._of(self._contents().copy())

    @in_turn
    def save(self, path: File, *, keep_rows: bool = False, past: bool = True) -> None:
        """Write one file that `pt.load` reads. An earlier file at `path` is replaced whole, or not at all.

        `path` may also be a file that is open in binary mode. The file holds no row of the data, unless
        `keep_rows` lets a small fit keep them for its updates. With `past=False`, it holds of a process in
        time only what forecasts and updates need.
        """
        storage.write(path, self._contents().shared(keep_rows, past))

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    @in_turn
    def __reduce__(self) -> tuple[Any, ...]:
        """What a file holds, and nothing that an update keeps at hand for the next one."""
        return self._of, (self._contents().copy().shared(),)

    def __getattr__(self, name: str) -> Any:
        is_missing = not name.startswith("_") and name not in dir(self)
        if is_missing and any(name in vars(kind) for kind in _kinds(Posterior)):
            raise Lacking(self._lacks(name))
        return object.__getattribute__(self, name)

    @in_turn
    def _repr_html_(self) -> str:
        return self._report(thorough=False).html()

    # Each kind defines these.

    @classmethod
    def _of(cls, saved: Saved) -> Self:
        raise NotImplementedError

    def _contents(self) -> Saved:
        """All that `_of` needs to make it again."""
        raise NotImplementedError

    def _report(self, thorough: bool) -> Report:
        """If `thorough`, a rough check first gives way to a measurement."""
        raise NotImplementedError

    def _described(self) -> list[str]:
        """Its main figures, which `pyrotensor show` prints after the `repr`."""
        raise NotImplementedError

    def _lacks(self, name: str) -> str:
        """Why it has not got another kind's member, and what to use instead."""
        raise NotImplementedError

    def _as_start(self) -> Fitted:
        """What a fit of one table takes from it as `init`."""
        raise NotImplementedError

    # These suit one table.

    def _error(self, rows: Any) -> dict[str, float]:
        """What the history records of held-out rows, by name."""
        return {"nll": self.score(rows)["nll"]}

    @property
    def _warnings(self) -> Sequence[Finding]:
        """What its fit ends by warning of."""
        return self._history.warnings


def _kinds(kind: Any) -> Iterator[type]:
    yield from kind.__mro__
    for other in kind.__subclasses__():
        yield from _kinds(other)
