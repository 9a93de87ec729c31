"""A posterior that has a predictive distribution for each cell of a table."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import as_frame
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, require_count, require_draws, unknown
from pyrotensor.infer.mcmc.mixing import mixing
from pyrotensor.models.rows import Rows
from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.program import FittedProgram
from pyrotensor.posterior.read import export
from pyrotensor.posterior.read.summaries import Summary
from pyrotensor.predict import totals
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.predictions import COLUMNS, Predictions, check_level
from pyrotensor.predict.ranking import top
from pyrotensor.predict.ranking_scores import score_top

MAX_DENSE = 10**7  # cells


class CellPosterior(Posterior):
    """`rows` is a frame with the training columns, or `Observations`."""

    @in_turn
    def predict(self, rows: Rows, level: float = 0.9, *, features: Any = None) -> pd.DataFrame:
        """A frame on the rows' index, in the user's units.

        `mean` is the expected value, or the probability of a yes. `std`, and the central interval of
        `level` from `lower` to `upper`, describe a new observation. `mean_std` is the uncertainty of
        the mean itself. A row that holds a weight w is predicted as the mean of w observations.
        `features` has frames by mode, as the data had, for labels that the fit has no entry of.
        """
        data, level = self._read(rows, features=features), check_level(level)
        if not len(data):
            return pd.DataFrame(np.empty((0, len(COLUMNS))), data._rows, COLUMNS)
        return self._predictions(data, of_means=True).table(level)

    @in_turn
    def sample(self, rows: Rows, draws: int, of: str = "observation", seed: int = 0) -> np.ndarray:
        """Joint draws, (draws, rows). `of="mean"` leaves the noise out."""
        if of not in ("observation", "mean"):
            raise unknown("kind of draw", of, ("observation", "mean"))
        data, draws = self._read(rows), require_count("draws", draws)
        require_draws(draws, len(data))
        if not len(data):
            return np.empty((draws, 0))
        return self._predictions(data, of_means=True).draws(draws, of == "observation", seed)

    @in_turn
    def aggregate(self, rows: Rows, by: Any = None, weights: Any = None, level: float = 0.9) -> pd.DataFrame:
        """The `mean`, `std`, `lower` and `upper` of the sum of the values in each group of the columns `by`.

        `weights` is a column's name or a number for each row: 1 / n gives a mean, and 1 and -1 a contrast.
        The interval is for the values that will be observed, and allows for the correlation of their errors.
        """
        data, level = self._read(rows), check_level(level)
        matrix, groups = totals.summing(
            rows.to_frame() if isinstance(rows, Observations) else as_frame(rows), by, weights
        )
        table = totals.totals(self._predictions(data, of_means=True), matrix, level) if len(data) else None
        return pd.DataFrame(table, groups, totals.COLUMNS, float)

    @in_turn
    def top(
        self,
        rows: Rows,
        mode: Hashable,
        k: int = 10,
        *,
        by: str = "mean",
        level: float = 0.9,
        exclude: Rows | None = None,
        seed: int = 0,
        features: Any = None,
    ) -> pd.DataFrame:
        """For each row of the other modes' labels, the `k` labels of `mode` with the highest `score`.

        `by` makes that the "mean", the "upper" end of the mean's central interval of `level`, or for
        "thompson" the mean under one draw from the posterior. `exclude` is a table of cells to leave out.
        A label that has only features is a candidate too, and `features` takes more, as in `predict`.
        """
        return top(self, rows, mode, k, by, level, exclude, seed, features)

    @in_turn
    def score_top(
        self, rows: Rows, mode: Hashable, k: int = 10, exclude: Rows | None = None
    ) -> dict[str, float]:
        """The `ndcg`, `recall`, `precision` and `map` of `top`, where `rows` are held-out events.

        Each is a mean over the other modes' labels that have an event. A row of value 0 or less is none.
        `exclude` is usually the training data, whose events would otherwise take the first places.
        """
        return score_top(self, rows, mode, k, exclude)

    @in_turn
    def to_dense(self) -> Summary:
        """Every cell's `mean` at the latest time, and the `std` of that mean, with an axis for each mode."""
        labels = self._fitted.labels
        shape = tuple(map(len, labels.values()))
        if math.prod(shape) > MAX_DENSE:
            raise DataError(
                f"the tensor has {math.prod(shape):,} cells, and to_dense stops at {MAX_DENSE:,}; use predict"
            )
        order = np.argsort(shape, kind="stable")[::-1]  # the shortest table's rows stay in the cache
        modes = [list(labels)[k] for k in order]
        cells = self._fitted.grid({mode: labels[mode] for mode in modes}, self._fitted.latest)
        tables = self._predictions(replace(cells, modes=tuple(labels)), warn=False).means()
        return Summary(*(table.reshape(np.take(shape, order)).transpose(order.argsort()) for table in tables))

    @in_turn
    def to_xarray(self) -> Any:
        """`to_dense` as xarray's Dataset of `mean` and `std`, with the modes and their labels."""
        return export.to_xarray(self._fitted, self.to_dense())

    @in_turn
    def program(self) -> FittedProgram:
        """The fit as a Pyro `model` and `guide`, which take rows. A later update leaves them as they are.

        `Predictive(p.model, guide=p.guide, num_samples=n)(rows)["y"]` holds predictions in the user's units.
        """
        return FittedProgram(self.copy())

    @in_turn
    def _mean_and_std(self, rows: Rows, with_std: bool = False) -> np.ndarray:
        """The `mean` of `predict`, and its `std` or else zeros, without the search for the interval."""
        table = np.zeros((2, len(data := self._read(rows))))
        for chunk, predictive in self._predictions(data, of_means=True).chunks() if len(data) else ():
            table[0, chunk] = predictive.mean.cpu()
            table[1, chunk] = predictive.variance.sqrt().cpu() if with_std else 0.0
        return table

    def _read(self, rows: Rows, with_values: bool = False, features: Any = None) -> Observations:
        return self._fitted.read(rows, with_values, features)

    def _mixing(self, rows: Rows) -> pd.DataFrame:
        data = self._read(rows)
        return pd.DataFrame(mixing(self._predictions(data).by_chain()), data._rows)

    @property
    def _fitted(self) -> Fitted:
        """The fit that reads the rows."""
        raise NotImplementedError

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]:
        """The fits of a predictor whose predictions it averages, with their weights."""
        return []

    def _predictions(self, data: Observations, warn: bool = True, of_means: bool = False) -> Predictions:
        """For rows that have been read. If `of_means`, one of weight w is the mean of w values."""
        raise NotImplementedError
