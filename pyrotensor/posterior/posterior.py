"""The posterior that every method returns."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, FitWarning, UnsupportedError, require_count, require_draws, unknown
from pyrotensor.infer.mcmc.mixing import mixing
from pyrotensor.models import Biases
from pyrotensor.posterior.advice import suggestions
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.diagnosis import about_time, diagnosis, one_class
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.part import Part
from pyrotensor.posterior.predict.forecast import AT_ONCE, components, future, standing_still
from pyrotensor.posterior.predict.left_out import estimated
from pyrotensor.posterior.predict.predictions import COLUMNS, Predictions, check_level
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.predict.ranking import top
from pyrotensor.posterior.predict.ranking_scores import score_top
from pyrotensor.posterior.predict.sampled import SampledPredictions
from pyrotensor.posterior.predict.selection import is_informed, with_side_settled
from pyrotensor.posterior.read import components as reading
from pyrotensor.posterior.read import export
from pyrotensor.posterior.read.coefficients import coefficients
from pyrotensor.posterior.read.consistency import core_consistency
from pyrotensor.posterior.read.description import describe
from pyrotensor.posterior.read.report import Report, Text, adds_nothing, verdicts
from pyrotensor.posterior.read.summaries import Parts, Selection, Summary
from pyrotensor.posterior.result import Result
from pyrotensor.posterior.rows import Rows, grid, read_rows
from pyrotensor.posterior.update.fold_in import fold_in
from pyrotensor.posterior.update.learner import Learner, Taken
from pyrotensor.posterior.update.refit import checked, measured

MAX_DENSE = 10**7  # cells
FIGURES = ["cells", "rmse", "biases_rmse", "nll", "coverage"]


class Posterior(Result):
    """The result of `pt.fit` or `pt.load`. `rows` is a frame with the training columns, or `Observations`."""

    __iter__ = None  # or Python would take `__getitem__` for a sequence's

    def __getitem__(self, name: str) -> Part:
        """A view of the likelihood's further predictor `name`, with its `factor`, `bias` and `core`."""
        return Part(self._fitted, name)

    @in_turn
    def predict(self, rows: Rows, level: float = 0.9, *, features: Any = None) -> pd.DataFrame:
        """A frame on the rows' index, in the user's units.

        `mean` is the expected value, or the probability of a yes. `std`, and the central interval of
        `level` from `lower` to `upper`, describe a new observation. `mean_std` is the uncertainty of
        the mean itself. A row that holds a weight w is predicted as the mean of w observations.
        `features` has frames by mode, as the data had, for labels that the fit has no entry of.
        """
        data, level = read_rows(self._fitted, rows, features=features), check_level(level)
        if not len(data):
            return pd.DataFrame(np.empty((0, len(COLUMNS))), data._rows, COLUMNS)
        return self._of_means(data).table(level)[0]

    @in_turn
    def probabilities(self, rows: Rows) -> pd.DataFrame:
        """A frame on the rows' index, with a column for each level: of an ordinal, a yes/no or few trials."""
        return self._predictions(read_rows(self._fitted, rows)).probabilities()

    @in_turn
    def forecast(self, horizon: int, freq: Any = None, level: float = 0.9) -> pd.DataFrame:
        """Each known series at the `horizon` times after the latest: its labels, the time, and as `predict`.

        `freq` is a number, a duration, or pandas' name such as "MS". By default it is the data's own.
        """
        rows = future((forecaster := self._forecaster())._fitted, horizon, freq)
        pieces = [
            forecaster.predict(rows[start : start + AT_ONCE], level) for start in range(0, len(rows), AT_ONCE)
        ]
        return pd.concat([rows, pd.concat(pieces)], axis=1)

    @in_turn
    def components(self, rows: Rows) -> pd.DataFrame:
        """A frame on the rows' index, with the mean of each summand of `series`, in the user's units."""
        return components(self._fitted, read_rows(self._fitted, rows))

    @overload
    def score(self, rows: Rows, by: None = None) -> dict[str, float]: ...

    @overload
    def score(self, rows: Rows, by: Hashable) -> Any: ...

    @in_turn
    def score(self, rows: Rows, by: Hashable | None = None) -> Any:
        """`rmse`, `mae`, `nll` for one row, the `coverage` of 90% intervals, and `auc` for yes/no data.

        `by` a mode, or the time column, gives a frame with those for each of its labels.
        """
        data, clock = read_rows(self._fitted, rows, with_values=True), self._fitted.clock
        if by is None:
            return self._predictions(data).scores()
        if by not in (known := [*data.modes, *([clock.name] if clock else [])]):
            raise unknown("column to score by", by, known)
        return self._predictions(data).scores_by(data.to_frame()[by])

    @in_turn
    def sample(self, rows: Rows, draws: int, of: str = "observation", seed: int = 0) -> np.ndarray:
        """Joint draws, (draws, rows). `of="mean"` leaves the noise out."""
        if of not in ("observation", "mean"):
            raise unknown("kind of draw", of, ("observation", "mean"))
        data, draws = read_rows(self._fitted, rows), require_count("draws", draws)
        require_draws(draws, len(data))
        if not len(data):
            return np.empty((draws, 0))
        return self._of_means(data).draws(draws, of == "observation", seed)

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
            data = read_rows(self._fitted, rows)
            return pd.DataFrame(mixing(self._by_chain(data)), data._rows)
        return pd.Series(self._checked(thorough=True)._asdict())[FIGURES].astype(float)

    @in_turn
    def summary(self) -> str:
        """What was fitted, whether to trust it, and what to try next. A notebook shows the same."""
        self._checked(thorough=True)
        return Text.of(self._report())

    @in_turn
    def _repr_html_(self) -> str:
        return self._report().html()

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
        mean, std = self._predictions(grid(self._fitted, labels, self._fitted.latest)).means()
        return Summary(mean.reshape(shape), std.reshape(shape))

    @in_turn
    def to_xarray(self) -> Any:
        """`to_dense` as xarray's Dataset of `mean` and `std`, with the modes and their labels."""
        return export.to_xarray(self._fitted, self.to_dense())

    @in_turn
    def factor(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """Frames with a row for each label. CP's columns have unit norm, and are sorted by `core()`.

        `times` adds a first level to the index. Without it, a part that varies is at the latest time seen.
        A label of which nothing is known has NaN.
        """
        return Parts(self._fitted, times).factor(mode)

    @in_turn
    def bias(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """Series of each label's offset, in the user's units. `times` is as for `factor`."""
        return Parts(self._fitted, times).bias(mode)

    @in_turn
    def core(self, times: Any = None) -> Summary | Selection:
        """Arrays of Tucker's core or CP's weights, in the user's units. `times` adds a first axis."""
        return Parts(self._fitted, times).core()

    @in_turn
    def coefficients(self, mode: Hashable | None = None) -> pd.DataFrame:
        """The `mean` and the `std` of what a unit of each covariate adds, or of each feature of `mode`.

        They are in the user's units, or behind a link on its scale. A category has a row for each level,
        such as "day=Monday", which is its difference from the average.
        """
        return coefficients(self._fitted, mode)

    @in_turn
    def similar(self, mode: Hashable, label: Any, k: int = 10) -> pd.DataFrame:
        """The `k` other labels of `mode` that act most like `label`, by a `similarity` from -1 to 1."""
        return reading.similar(self._fitted, mode, label, k)

    @in_turn
    def explained(self) -> pd.Series:
        """Each of a CP's components' share of the variance. The rest is the biases' and the noise's."""
        return reading.explained(self._fitted)

    @in_turn
    def degeneracy(self) -> pd.Series:
        """How nearly another component cancels each one. Below -0.85, the two should not be read."""
        return reading.degeneracy(self._fitted)

    @in_turn
    def core_consistency(self, rows: Rows) -> float:
        """Near 100 if the training `rows` show no interactions between a CP's components."""
        return core_consistency(self._fitted, read_rows(self._fitted, rows, with_values=True))

    @in_turn
    def weights(self) -> list[Summary | Selection]:
        """Arrays for each layer of a network, (outputs, inputs + 1). The last column holds the intercepts."""
        return Parts(self._fitted).weights()

    @in_turn
    def to_tensorly(self, biases: bool = True) -> Any:
        """The factors' means as TensorLy's `CPTensor` or `TuckerTensor`, with rows in the labels' order.

        Unless `biases` is False, they are further components, so that the tensor is the whole predictor.
        A model with `series` is no such tensor, and gives only its factors, with `biases=False`.
        A sampler predicts otherwise, from each draw, and comes close to this only if its chains agree.
        """
        return export.to_tensorly(self, biases)

    @in_turn
    def to_arviz(self, rows: Rows | None = None, draws: int = 1000, seed: int = 0) -> Any:
        """ArviZ's container, with a sampler's own draws of each site, or else `draws` new ones.

        `rows` adds their `mean` and a new value of each, and with their own values `observed_data` and the
        log likelihood. Those are in the user's units. The sites are of standardised values: see `attrs`.
        """
        rows = columns.as_frame(rows)
        valued = not isinstance(rows, pd.DataFrame) or bool(columns.present(rows, [self._fitted.value]))
        data = None if rows is None else read_rows(self._fitted, rows, with_values=valued)
        latents = sum(belief.mean.numel() for belief in self._fitted.beliefs.values())
        require_draws(draws := require_count("draws", draws), latents + 3 * len(data or ()))
        return export.to_arviz(self, data, valued, draws, seed)

    @in_turn
    def update(self, rows: Rows, *, forget: float = 0.0) -> None:
        """Take in a new batch by `adf`, in place. New labels grow their mode.

        `forget` is the share of the earlier evidence that goes first. A refused batch changes nothing.
        """
        for message in self._take_in(rows, forget).warnings:
            warnings.warn(message, FitWarning, stacklevel=3)

    @in_turn
    def fold_in(self, rows: Rows) -> "Posterior":
        """A new posterior that has learned, from `rows`, the labels that had no entry. All else is frozen."""
        self._require_updates()
        return Posterior(
            fold_in(self._fitted, read_rows(self._last, rows, with_values=True)), self._history.copy()
        )

    def _forecaster(self) -> "Posterior":
        if (part := standing_still(self._fitted)) is not None:
            raise UnsupportedError(
                f"{part} ends with the fitted times, so a forecast would only repeat the last; use a kernel "
                "such as pt.priors.Matern() or Trend()"
            )
        return self

    def _take_in(self, rows: Rows, forget: float) -> Taken:
        self._require_updates()
        if self._last.units.zeros:
            raise UnsupportedError(
                "a fit with_zeros() takes no update, since a new event replaces a 0 that it has learned "
                "from; fold_in learns new labels, and pt.fit with init= goes on from this fit"
            )
        data = read_rows(self._last, rows, with_values=True)
        if not isinstance(self._source, Learner):
            self._source = Learner(self._source)
        taken = self._source.update(data, forget)
        self._history.extend(taken.history)
        if fresh := taken.fresh:
            self._history.start_again(fresh.fitted.method, fresh.converged, fresh.warnings)
        return taken

    def _require_updates(self) -> None:
        """Refuse `update` and `fold_in`, for a kind of posterior that has neither."""

    def _checked(self, thorough: bool) -> Check:
        """If `thorough`, a rough check gives way to a measurement."""
        if thorough and self._last.check.is_rough:
            self._source = replace(self._fitted, check=checked(self._fitted))
        return self._last.check

    def _report(self) -> Report:
        history, check = self._history, self._checked(thorough=False)
        fitted = [repr(self.model), self._data(), str(history), *(line.strip() for line in self._described())]
        said = "Before its updates, the fit warned" if check.is_running else "Warning"
        warned = [f"{said}: {message}." for message in history.warnings]
        advice = list(history.advice)
        if self.model._kind != "predictor":
            return Report(fitted, verdicts(check) + warned, ["Compare other ranks, with pt.compare."])
        if adds_nothing(check) and not isinstance(self.model, Biases):
            advice.append("It has found nothing beyond the offsets: try a lower rank, or pt.Biases().")
        if self._last.lost and check.is_running:
            advice.append(
                "Its first rows were not saved, so no update can fit them again: see keep_rows in save."
            )
        advice.append("pt.auto(data) tries other ranks, likelihoods and methods, and mixes the best.")
        return Report(fitted, verdicts(check) + warned, advice)

    def _advice(self, data: Observations) -> list[str]:
        """What the data of a fit that has just ended suggest."""
        return suggestions(self._fitted, data) if self.model._kind == "predictor" else []

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]:
        """The fits whose predictions it averages, with their weights."""
        return [(1.0, self._fitted)]

    def _is_yes_no(self, data: Observations) -> bool:
        return self._predictions(data, warn=False).encoded()[1]

    def _check(self, data: Observations, cavity: Any, thorough: bool) -> None:
        """Check a fit that has just ended. If `thorough`, it can afford a second fit, or a short chain."""
        fitted = self._source = with_side_settled(self._fitted, data)
        if fitted.check.cells or fitted.units.zeros:  # the check is of values, and events are ranked
            return
        check = estimated(fitted, data, cavity)
        if (
            thorough
            and (fitted.opening or fitted.sampled)
            and fitted.recipe
            and (check.is_rough or check.is_doubted)
        ):
            check = measured(fitted, fitted.recipe, data)
        self._source = replace(fitted, check=check)

    def _warnings(self, data: Observations, reader: ModelReader) -> list[str]:
        """What a fit of this kind that has just ended should warn of."""
        fitted, found = self._fitted, []
        found += about_time(fitted)
        if len(data) == fitted.entries and not data._zeros:
            found += one_class(
                data, reader.observed["y"].fn.support is torch.distributions.constraints.boolean
            )
        for mode in fitted.units.side.features:
            if not is_informed(fitted, mode):
                found.append(
                    f"the features of {mode!r} are ignored: no prior of its labels has a mean to move"
                )
        sample = data._spread(20_000 if fitted.linearised else 2000)
        drawn_apart = (
            fitted.sampled and fitted.check.beats_biases
        )  # its beliefs are not what it predicts from
        collapsed = not drawn_apart and Query(fitted, read_rows(fitted, sample)).collapsed()
        return found + fitted.model.likelihood._doubts(data) + diagnosis(fitted, data, reader, collapsed)

    def _described(self) -> list[str]:
        """The lines that `pyrotensor show` prints after the `repr`."""
        return describe(self)

    def _error(self, rows: Rows) -> dict[str, float]:
        name, error = self._predictions(read_rows(self._fitted, rows, with_values=True), warn=False).error()
        return {f"validation_{name}": error}

    def _by_chain(self, data: Observations) -> np.ndarray:
        """Each row's mean under each stored draw, (chains, draws, rows)."""
        if (sampled := self._fitted.sampled) is None:
            raise DataError(
                "this posterior has no chains: those come from gibbs or nuts, and go at an update"
            )
        shape = (*next(iter(sampled.draws.values())).shape[:2], len(data))
        return self._predictions(data).by_draw().reshape(shape) if len(data) else np.empty(shape)

    def _data(self) -> str:
        fitted = self._fitted
        modes = " x ".join(f"{mode} ({len(labels):,})" for mode, labels in fitted.labels.items())
        if fitted.clock is not None:
            first, last = fitted.clock.show([min(fitted.clock.start, fitted.seen[0]), fitted.seen[1]])
            modes += f", over {fitted.clock.name} from {first} to {last}"
        return f"{fitted.entries:,} entries of {fitted.value}, {modes}"

    def _of_means(self, data: Observations, warn: bool = True) -> Any:
        """Predictions for which a row of weight w is the mean of w values."""
        if data._weights is None:
            return self._predictions(data, warn)
        fitted = replace(self._fitted, units=self._fitted.units.for_means())
        return type(self)(fitted, self._history)._predictions(data, warn)

    def _predictions(self, data: Observations, warn: bool = True) -> Any:
        return (SampledPredictions if self._fitted.sampled else Predictions)(self._fitted, data, warn)
