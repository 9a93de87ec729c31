"""What every fit has, whatever it is a fit of."""

from typing import Any, Self

import pandas as pd

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.models import Decomposition
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File
from pyrotensor.posterior.store.past import to_be_saved
from pyrotensor.posterior.update.learner import Learner


class Result:
    def __init__(self, fitted: Fitted, history: History) -> None:
        self._source: Fitted | Learner = fitted
        self._history = history

    @property
    def model(self) -> Decomposition:
        return self._last.model

    @property
    def method(self) -> str:
        """The name of the method that made the last whole fit."""
        return self._history.method

    @property
    def history(self) -> pd.DataFrame:
        """A row for each sweep or step of the fit, and for each batch of its updates."""
        return self._history.frame

    @property
    def converged(self) -> bool:
        """Whether the fit met its method's stopping rule."""
        return self._history.converged

    @property
    def beliefs(self) -> Beliefs:
        """Each latent site's distribution, on the scale of the standardised values."""
        beliefs = Beliefs()
        beliefs._state.beliefs = dict(self._fitted.shown)
        return beliefs

    @in_turn
    def copy(self) -> Self:
        """A posterior that is updated apart from this one."""
        return type(self)(self._fitted.copy(), self._history.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what an update keeps at hand for the next one."""
        copy = self.copy()
        return type(self), (copy._fitted, copy._history.without_rows())

    @in_turn
    def save(self, path: File, *, keep_rows: bool = False, past: bool = True) -> None:
        """Write one file that `pt.load` reads. An earlier file at `path` is replaced whole, or not at all.

        `path` may also be a file that is open in binary mode. The file holds no row of the data, unless
        `keep_rows` lets a small fit keep them for its updates. With `past=False`, it holds of a process in
        time only what forecasts and updates need.
        """
        storage.write(path, *self._saved(keep_rows, past))

    def _saved(self, keep_rows: bool, past: bool) -> storage.Fit:
        return to_be_saved(
            self._fitted, keep_rows, past
        ), self._history if keep_rows else self._history.without_rows()

    def __repr__(self) -> str:
        return f"Posterior of {self.model!r}\n  data: {self._data()}\n  method: {self._history}"

    def _error(self, rows: Any) -> dict[str, float]:
        """One figure for held-out rows, under its name in the history."""
        return {"validation_nll": self.score(rows)["nll"]}  # type: ignore[attr-defined]

    def _data(self) -> str:
        raise NotImplementedError

    @property
    def _fitted(self) -> Fitted:
        return self._source.fitted() if isinstance(self._source, Learner) else self._source

    @property
    def _last(self) -> Fitted:
        """The fit at no cost, though its labels and beliefs may be those from before an update."""
        return self._source.last if isinstance(self._source, Learner) else self._source
