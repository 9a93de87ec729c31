"""A regressor and a classifier around `pt.fit` and `pt.auto`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from pyrotensor.auto.call import searched
from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import as_frame
from pyrotensor.data.frames.spelling import refuse
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import DataError
from pyrotensor.fit import fit
from pyrotensor.likelihoods import Gaussian, Likelihood, Probit
from pyrotensor.models import Decomposition
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior import Posterior
from pyrotensor.sklearn.parameters import changed, nested

VALUE, WEIGHT = "(y)", "(sample_weight)"  # the names that those get beside the columns of X
NESTED = ("model", "method")  # the parameters that have options of their own


class _Estimator(BaseEstimator):
    """It comes before a subclass's mixin, whose tags it changes."""

    _columns: list[Hashable]  # those of the fit

    def __init__(
        self,
        model: Any = None,
        modes: Sequence[Hashable] | None = None,
        time: Hashable | None = None,
        method: Any = None,
    ) -> None:
        self.model, self.modes, self.time, self.method = model, modes, time, method

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also the options of the model and of the method, such as `model__rank`."""
        params = super().get_params(deep=False)
        for name in NESTED if deep else ():
            params.update(nested(name, params[name]))
        return params

    def set_params(self, **params: Any) -> Self:
        """It takes the names of `get_params`. The model and the method that were given stay as they are."""
        others = {key: value for key, value in params.items() if key.partition("__")[0] not in NESTED}
        rebuilt = {name: changed(name, getattr(self, name), params) for name in NESTED}
        return super().set_params(**others, **rebuilt)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        # No label comes twice in the data of scikit-learn's checks.
        (tags.regressor_tags or tags.classifier_tags).poor_score = self.model is None
        return tags

    def _frame(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """`X` under the names of the fit's columns, which it must have in the same order or not at all."""
        if issparse(X) or not isinstance(frame := as_frame(X), pd.DataFrame):
            dtype = object if isinstance(X, list | tuple) else None  # or one word would make words of numbers
            lenient = {"ensure_all_finite": False, "ensure_min_samples": int(reset)}
            frame = pd.DataFrame(check_array(X, dtype=dtype, estimator=self, **lenient))
        elif not reset and set(frame) == set(self._columns) and list(frame) != self._columns:
            raise DataError(  # scikit-learn compares names only if they are strings
                "The feature names should match those that were passed during fit.\nFeature names must be in "
                f"the same order as they were in fit.\nX has {list(frame)}, and the fit had {self._columns}"
            )
        if reset and frame.shape[1] < 2:
            raise DataError(f"X has {frame.shape[1]} feature(s), and needs two modes, or a mode and a time")
        validate_data(self, frame, reset=reset, skip_check_array=True)
        if reset:
            self._columns = list(frame)
        frame = frame.set_axis(self._columns, axis=1).infer_objects()
        for name, column in frame.select_dtypes("floating").items():
            if name in self._modes():
                labels = column.to_numpy(float, na_value=np.nan)
                refuse(column, ~np.isfinite(labels), "the label is NaN or inf")
        return frame.reset_index(drop=True)

    def _modes(self) -> list[Hashable]:
        untimed = [name for name in self._columns if name != self.time]
        return untimed if self.modes is None else list(self.modes)

    def _table(self, frame: pd.DataFrame, y: np.ndarray, sample_weight: Any) -> Observations:
        """By position, whatever their indexes are. With `modes`, the other columns are covariates."""
        given = {VALUE: y} | ({} if sample_weight is None else {WEIGHT: column_or_1d(sample_weight)})
        check_consistent_length(frame, *given.values())
        if WEIGHT in given and len(frame) and not given[WEIGHT].any():
            raise DataError("every sample_weight is zero, which leaves no rows")
        modes = self._modes()
        covariates = [name for name in frame if name not in [*modes, self.time]]
        weight = WEIGHT if WEIGHT in given else None
        frame = frame.assign(**given)
        return Observations.from_frame(frame, modes, VALUE, self.time, weight=weight, covariates=covariates)

    @long_turn()
    def _fitted(self, model: Any, data: Observations, likelihood: Likelihood | None = None) -> Posterior:
        if model is not None:
            return fit(model, data, self.method, progress=False)
        if self.method is not None:
            raise DataError("with model=None the methods are chosen too, so give a model or leave method out")
        if len(data) == 1:
            raise DataError("X has 1 sample, which is too few to choose a model by; give a model")
        return searched(data, likelihood, "quick", progress=False)


class TensorRegressor(_Estimator, RegressorMixin, BaseEstimator):
    """`pt.fit(model, ..., method)`, or with no `model`, `pt.auto` at "quick". The result is `posterior_`.

    `modes` are the columns of labels, by default all but the `time`. Any further columns are covariates.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._table(self._frame(X, reset=True), column_or_1d(y, warn=True), sample_weight)
        self.posterior_ = self._fitted(self.model, data)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`fit` at first, and after that the posterior's `update`."""
        if not hasattr(self, "posterior_"):
            return self.fit(X, y, sample_weight)
        self.posterior_.update(self._table(self._frame(X), column_or_1d(y, warn=True), sample_weight))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` the std of a new value too."""
        check_is_fitted(self, "posterior_")
        mean, std = self.posterior_._mean_and_std(self._frame(X), return_std)
        return (mean, std) if return_std else mean


class TensorClassifier(_Estimator, ClassifierMixin, BaseEstimator):
    """The same for classes. A model with the default likelihood gets `Probit()`.

    `posteriors_` has one fit for two classes, and otherwise one for each class against the rest.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._start(X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """`classes` lists them all, if the first call's `y` does not have them all."""
        if not hasattr(self, "posteriors_"):
            return self._start(X, y, classes, sample_weight)
        tables = self._tables(self._frame(X), column_or_1d(y, warn=True), sample_weight)
        for posterior, data in zip(self.posteriors_, tables, strict=True):
            posterior.update(data)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        check_is_fitted(self, "posteriors_")
        frame = self._frame(X)
        table = np.stack([fit._mean_and_std(frame)[0] for fit in self.posteriors_], 1).clip(1e-12, 1 - 1e-12)
        return np.c_[1 - table, table] if len(self.classes_) == 2 else table / table.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _start(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        frame, y = self._frame(X, reset=True), column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y if classes is None else np.ravel(classes))
        if len(self.classes_) < 2:
            raise DataError(
                f"y has only one class, {self.classes_.tolist()}; partial_fit takes all in classes="
            )
        model = self.model and _of_yes_no(self.model)
        tables = self._tables(frame, y, sample_weight)
        self.posteriors_ = [self._fitted(model, data, Probit()) for data in tables]
        return self

    def _tables(self, frame: pd.DataFrame, y: np.ndarray, sample_weight: Any) -> list[Observations]:
        for stray in y[~np.isin(y, self.classes_)][:1].tolist():
            raise DataError(f"the class {stray!r} is not among {self.classes_.tolist()}")
        fitted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return [self._table(frame, y == chosen, sample_weight) for chosen in fitted]


def _of_yes_no(model: Any) -> Any:
    if isinstance(model, Ensemble):
        return replace(model, models=list(map(_of_yes_no, model.models)))
    if isinstance(model, Decomposition) and model.likelihood == Gaussian():
        return replace(model, likelihood=Probit())
    return model
