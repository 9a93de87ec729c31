"""The posterior of one decomposition with a predictor."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pandas as pd
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.engine.latents.belief import rounded
from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.evaluation.check import Check
from pyrotensor.evaluation.layout import FUTURE, Layout
from pyrotensor.evaluation.questions import questions_of
from pyrotensor.models import Biases
from pyrotensor.models.rows import Rows
from pyrotensor.posterior import findings
from pyrotensor.posterior.findings import Finding
from pyrotensor.posterior.one_fit import OneFit
from pyrotensor.posterior.part import Part
from pyrotensor.posterior.read import components as reading
from pyrotensor.posterior.read import export
from pyrotensor.posterior.read.coefficients import coefficients
from pyrotensor.posterior.read.consistency import core_consistency
from pyrotensor.posterior.read.description import describe
from pyrotensor.posterior.read.report import Report, adds_nothing
from pyrotensor.posterior.read.summaries import Parts, Selection, Summary
from pyrotensor.posterior.selection import is_informed, with_side_settled
from pyrotensor.posterior.update.learner import Learner, Taken
from pyrotensor.posterior.update.refit import checked
from pyrotensor.posterior.values import ValuePosterior
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import components, stands_still
from pyrotensor.predict.held_out import measured
from pyrotensor.predict.latest import latest_check
from pyrotensor.predict.left_out import estimated
from pyrotensor.predict.query import Query
from pyrotensor.predict.single import FitPredictions
from pyrotensor.predict.sources import source_of


class SinglePosterior(OneFit, ValuePosterior):
    """Beside its predictions, it has parts to read."""

    __iter__ = None  # or Python would take `__getitem__` for a sequence's

    def __getitem__(self, name: str) -> Part:
        """A view of the likelihood's further predictor `name`, with its `factor`, `bias` and `core`."""
        return Part(self._fitted, name)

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
    def components(self, rows: Rows) -> pd.DataFrame:
        """A frame on the rows' index, with the mean of each summand of `series`, in the user's units."""
        return components(self._fitted, self._fitted.read(rows))

    @in_turn
    def similar(self, mode: Hashable, label: Any, k: int = 10) -> pd.DataFrame:
        """The `k` other labels of `mode` that act most like `label`, by a `similarity` from -1 to 1."""
        return reading.similar(self._fitted, mode, label, k, partial(reading.in_effect, self._fitted))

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
        return core_consistency(self._fitted, self._fitted.read(rows, with_values=True))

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
        return export.to_tensorly(self._fitted, biases)

    @in_turn
    def to_arviz(self, rows: Rows | None = None, draws: int = 1000, seed: int = 0) -> Any:
        """ArviZ's container, with a sampler's own draws of each site, or else `draws` new ones.

        `rows` adds their `mean` and a new value of each, and with their own values `observed_data` and the
        log likelihood. Those are in the user's units. The sites are of standardised values: see `attrs`.
        """
        sites, attrs = source_of(Query.of_one_cell(self._fitted)).site_draws, export.units_of(self._fitted)
        return export.to_arviz(self._fitted, sites, self._predictions, rows, draws, seed, attrs)

    @property
    def _mixed(self) -> list[tuple[float, Fitted]]:
        return [(1.0, self._fitted)]

    def _predictions(self, data: Observations, warn: bool = True, of_means: bool = False) -> FitPredictions:
        fitted = self._fitted
        if of_means and data.weights is not None and fitted.model.likelihood.standardises:
            fitted = replace(fitted, units=fitted.units.for_means())
        return FitPredictions(fitted, data, warn)

    def _forecaster(self) -> ValuePosterior:
        if stands_still(self._fitted):
            raise UnsupportedError(
                f"{self.model!r} has splines or bins, which end with the fitted times, so a forecast "
                "would only repeat the last; use a kernel such as pt.priors.Matern() or Trend()"
            )
        return self

    def _take_in(self, rows: Rows, forget: float) -> Taken:
        if self._last.units.zeros:
            raise UnsupportedError(
                "a fit with_zeros() takes no update, since a new event replaces a 0 that it has learned "
                "from; fold_in learns new labels, and pt.fit with init= goes on from this fit"
            )
        data = self._last.read(rows, with_values=True)
        if not isinstance(self._source, Learner):
            self._source = Learner(self._source)
        taken = self._source.update(data, forget)
        self._history.extend(taken.history)
        if fresh := taken.fresh:
            self._history.start_again(fresh.fitted.method, fresh.converged, fresh.warnings)
        return taken

    def _checked(self) -> Check:
        if self._last.check.is_rough:
            self._source = replace(self._fitted, check=checked(self._fitted))
        return self._last.check

    def _report(self, thorough: bool) -> Report:
        if thorough:
            self._checked()
        return super()._report(thorough)

    def _advice(self) -> list[str]:
        advice, check = [f"{finding}." for finding in self._history.advice], self._last.check
        if adds_nothing(check) and not isinstance(self.model, Biases):
            advice.append("It has found nothing beyond the offsets: try a lower rank, or pt.Biases().")
        if self._last.lost and check.is_running:
            advice.append(
                "Its first rows were not saved, so no update can fit them again: see keep_rows in save."
            )
        return [*advice, "pt.auto(data) tries other ranks, likelihoods and methods, and mixes the best."]

    def _described(self) -> list[str]:
        return describe(self._fitted)

    def _rounded(self) -> Self:
        """Nearly the same, in a smaller file. A stream's beliefs must stay what its evidence gives."""
        if (fitted := self._fitted).stream or fitted.sampled:
            return self
        return type(self)(replace(fitted, beliefs=rounded(fitted.beliefs)), self._history)

    def _keeping(self, data: Entries) -> Self:
        return type(self)(self._fitted.keeping(data), self._history)

    def _settle(self, data: Entries) -> None:
        self._source = with_side_settled(self._fitted, data)

    def _check(self, data: Entries, cavity: Any, thorough: bool) -> None:
        if (fitted := self._fitted).units.zeros:  # the check is of values, and events are ranked
            return
        check, is_affordable = estimated(fitted, data, cavity), fitted.first_rows or fitted.sampled
        if thorough and is_affordable and fitted.options and check.may_be_doubted:
            check = measured(fitted.model, fitted.options, data)
        self._source = replace(fitted, check=check, latest_check=latest_check(fitted, data))

    def _examine(self, data: Entries, reader: ModelReader) -> tuple[list[Finding], list[Finding]]:
        found = findings.about_time(fitted := self._fitted, data)
        if len(data) == fitted.entries and not data._zeros:
            found += findings.one_class(data.unpooled, reader.observed["y"].fn.support is constraints.boolean)
        ignored = [mode for mode in fitted.units.side.features if not is_informed(fitted, mode)]
        found += map(findings.ignored_features, ignored)
        found += map(Finding, fitted.model.likelihood.doubts(data.unpooled))
        sample = data._spread(20_000 if fitted.linearised else 2000)
        drawn_apart = fitted.sampled and fitted.check.beats_biases  # it does not predict from its beliefs
        collapsed = not drawn_apart and Query(fitted, fitted.read(sample)).collapsed()
        found += findings.diagnosis(fitted, data, reader, collapsed)
        advice, ahead = (
            findings.suggestions(fitted, data.unpooled),
            findings.badly_forecast(fitted.latest_check),
        )
        has_gaps = (
            ahead and questions_of(data, Layout.of(data), None)[0].kind != FUTURE
        )  # which it may be for
        return (found, advice + ahead) if has_gaps else (found + ahead, advice)
