"""scikit-learn's estimators. `X` is a frame, with a column of labels for each mode."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from pyrotensor.auto.candidates import suggested
from pyrotensor.auto.search import searched
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.errors import DataError
from pyrotensor.fit import fit
from pyrotensor.likelihoods import Gaussian, Likelihood, Probit
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior import Posterior

__all__ = ["TensorClassifier", "TensorRegressor"]

VALUE, WEIGHT = "(y)", "(sample_weight)"  # the names that those get beside the columns of X


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Any = None,
        modes: Sequence[Hashable] | None = None,
        time: Hashable | None = None,
        method: Any = None,
    ) -> None:
        self.model, self.modes, self.time, self.method = model, modes, time, method

    def _table(self, X: Any, y: Any, sample_weight: Any) -> Observations:
        """By position, whatever their indexes are. With `modes`, the other columns are covariates."""
        check_consistent_length(X, y, sample_weight)
        frame = _frame(X)
        columns = [column for column in frame.columns if column != self.time]
        modes = columns if self.modes is None else list(self.modes)
        given = {VALUE: y} | ({} if sample_weight is None else {WEIGHT: column_or_1d(sample_weight)})
        return Observations.from_frame(
            frame.assign(**given),
            modes,
            VALUE,
            self.time,
            weight=None if sample_weight is None else WEIGHT,
            covariates=[column for column in columns if column not in modes],
        )

    def _fitted(self, X: Any, model: Any, data: Observations, likelihoods: list[Likelihood]) -> Posterior:
        if model is None and self.method is not None:
            raise DataError("with model=None the methods are chosen too, so give a model or leave method out")
        columns = _frame(X).columns
        self.n_features_in_ = len(columns)
        if all(isinstance(column, str) for column in columns):
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        if model is None:
            return searched(data, likelihoods, "quick", progress=False)
        return fit(model, data, self.method, progress=False)


def _frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X).infer_objects().reset_index(drop=True)


class TensorRegressor(RegressorMixin, _Estimator):
    """`pt.fit(model, ..., method)`, or with no `model`, `pt.auto` at "quick". The result is `posterior_`.

    `modes` are the columns of labels, by default all but the `time`. Any further columns are covariates.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._table(X, column_or_1d(y, warn=True), sample_weight)
        self.posterior_ = self._fitted(X, self.model, data, suggested(Traits(data)))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`fit` at first, and after that the posterior's `update`."""
        if not hasattr(self, "posterior_"):
            return self.fit(X, y, sample_weight)
        self.posterior_.update(self._table(X, column_or_1d(y, warn=True), sample_weight))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` the std of a new value too."""
        check_is_fitted(self)
        found = self.posterior_.predict(_frame(X))
        mean, std = (found[name].to_numpy(copy=True) for name in ("mean", "std"))
        return (mean, std) if return_std else mean


class TensorClassifier(ClassifierMixin, _Estimator):
    """The same for classes. A model with the default likelihood gets `Probit()`.

    `posteriors_` has one fit for two classes, and otherwise one for each class against the rest.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._start(X, y, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """`classes` lists them all, if the first call's `y` does not have them all."""
        if not hasattr(self, "posteriors_"):
            return self._start(X, y, y if classes is None else classes, sample_weight)
        for posterior, data in zip(self.posteriors_, self._tables(X, y, sample_weight), strict=True):
            posterior.update(data)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        check_is_fitted(self, "posteriors_")
        table = np.stack([own.predict(_frame(X))["mean"] for own in self.posteriors_], 1).clip(
            1e-12, 1 - 1e-12
        )
        return np.c_[1 - table, table] if len(self.classes_) == 2 else table / table.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _start(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        check_classification_targets(y)
        self.classes_ = np.unique(np.ravel(classes))
        if len(self.classes_) < 2:
            raise DataError(
                f"y has only one class, {self.classes_.tolist()}; partial_fit takes all in classes="
            )
        model = self.model and _of_yes_no(self.model)
        self.posteriors_ = [
            self._fitted(X, model, data, [Probit()]) for data in self._tables(X, y, sample_weight)
        ]
        return self

    def _tables(self, X: Any, y: Any, sample_weight: Any) -> list[Observations]:
        y = column_or_1d(y, warn=True)
        for stray in y[~np.isin(y, self.classes_)][:1].tolist():
            raise DataError(f"the class {stray!r} is not among {self.classes_.tolist()}")
        return [self._table(X, y == own, sample_weight) for own in self.classes_[len(self.classes_) == 2 :]]


def _of_yes_no(model: Any) -> Any:
    if isinstance(model, Ensemble):
        return replace(model, models=list(map(_of_yes_no, model.models)))
    return replace(model, likelihood=Probit()) if getattr(model, "likelihood", None) == Gaussian() else model
