"""A posterior of a table's values, be it one fit or a mixture of several."""

from collections.abc import Hashable
from typing import Any, Self, overload

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import factorize
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import unknown
from pyrotensor.evaluation.check import Check
from pyrotensor.models.rows import Rows
from pyrotensor.posterior.cells import CellPosterior
from pyrotensor.posterior.findings import warn
from pyrotensor.posterior.update.fold_in import fold_in
from pyrotensor.posterior.update.learner import Taken
from pyrotensor.posterior.update.log import continued
from pyrotensor.predict.coming import with_covariates
from pyrotensor.predict.forecast import AT_ONCE, future
from pyrotensor.predict.sources import chunks

FIGURES = ["cells", "rmse", "biases_rmse", "nll", "coverage"]


class ValuePosterior(CellPosterior):
    """Its `rows` may also bring values, to be scored or learned from."""

    @overload
    def score(self, rows: Rows, by: None = None) -> dict[str, float]: ...

    @overload
    def score(self, rows: Rows, by: Hashable) -> Any: ...

    @in_turn
    def score(self, rows: Rows, by: Hashable | None = None) -> Any:
        """`rmse`, `mae`, `nll` for one row, the `coverage` of 90% intervals, and `auc` for yes/no data.

        `by` a mode, or the time column, gives a frame with those for each of its labels.
        """
        if isinstance(rows, Observations) and rows._zeros:  # too few to have looked like a log
            rows = continued(self._fitted, rows)
        data, clock = self._read(rows, with_values=True), self._fitted.clock
        if by is None:
            return self._predictions(data).scores()
        if by not in (known := [*data.modes, *([clock.name] if clock else [])]):
            raise unknown("column to score by", by, known)
        predictions, (codes, names) = self._predictions(data), factorize(data.to_frame()[by])
        outcomes, is_yes_no = predictions.outcomes(), predictions.is_yes_no
        groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        return pd.DataFrame([outcomes.take(group).scores(is_yes_no) for group in groups], names.rename(by))

    @in_turn
    def probabilities(self, rows: Rows) -> pd.DataFrame:
        """A frame on the rows' index, with a column for each level: of an ordinal, a yes/no or few trials."""
        return self._predictions(self._read(rows)).probabilities()

    @in_turn
    def forecast(
        self, horizon: int, freq: Any = None, level: float = 0.9, *, covariates: Any = None
    ) -> pd.DataFrame:
        """Each known series at the `horizon` times after the latest: its labels, the time, and as `predict`.

        `freq` is a number, a duration, or pandas' name such as "MS". By default it is the data's own.
        `covariates` is a frame of their values at those times, with the time column and any of the modes.
        """
        rows = future((forecaster := self._forecaster())._fitted, horizon, freq)
        asked = with_covariates(forecaster._fitted, rows, covariates)
        pieces = [forecaster.predict(asked.iloc[chunk], level) for chunk in chunks(len(rows), AT_ONCE)]
        return pd.concat([rows, pd.concat(pieces)], axis=1)

    @overload
    def diagnostics(self, rows: None = None) -> pd.Series: ...

    @overload
    def diagnostics(self, rows: Rows) -> pd.DataFrame: ...

    @in_turn
    def diagnostics(self, rows: Rows | None = None) -> pd.Series | pd.DataFrame:
        """The `rmse`, `nll` and `coverage` of 90% intervals on so many `cells` that the fit has not seen.

        `biases_rmse` is that of an offset for each label. After an update, the others are running figures.
        With `rows`, for a sampler's fit: the `r_hat` and the effective sample size, `ess`, of each mean.
        """
        if rows is not None:
            return self._mixing(rows)
        return pd.Series(self._checked()._asdict())[FIGURES].astype(float)

    @in_turn
    def update(self, rows: Rows, *, forget: float = 0.0) -> None:
        """Take in a new batch by `adf`, in place. New labels grow their mode.

        `forget` is the share of the earlier evidence that goes first. A refused batch changes nothing.
        """
        warn(self._take_in(continued(self._fitted, rows), forget).warnings, stacklevel=3)

    @in_turn
    def fold_in(self, rows: Rows) -> Self:
        """A new posterior that has learned, from `rows`, the labels that had no entry. All else is frozen."""
        saved = self._contents().map(lambda fitted: fold_in(fitted, fitted.read(rows, with_values=True)))
        return self._of(saved)

    def _error(self, rows: Rows) -> dict[str, float]:
        return self._predictions(self._read(rows, with_values=True), warn=False).error()

    def _forecaster(self) -> "ValuePosterior":
        """As much of it as can tell later times apart."""
        raise NotImplementedError

    def _take_in(self, rows: Rows, forget: float) -> Taken:
        raise NotImplementedError

    def _checked(self) -> Check:
        """Its check, of which a rough one first gives way to a measurement."""
        raise NotImplementedError
