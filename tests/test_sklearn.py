import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import pyrotensor as pt
from pyrotensor.auto.effort import EFFORTS, Effort
from pyrotensor.sklearn import TensorClassifier, TensorRegressor
from tests.parts import CASES, MODES

pytestmark = pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
TABLE, BRIEF = CASES["`CP`"].table(), pt.infer.CMM(sweeps=6)
X, Y = TABLE[MODES], TABLE["y"]


def test_a_regressor_is_a_fit_and_takes_rows_by_position():
    weights = 1 + TABLE["t"]
    estimator = TensorRegressor(pt.CP(1), method=BRIEF).fit(X.set_axis(X.index[::-1]), Y, weights)
    data = pt.Observations.from_frame(TABLE.assign(w=weights), MODES, "y", weight="w")
    expected = pt.fit(pt.CP(1), data, BRIEF).predict(X)
    assert_allclose(
        pickle.loads(pickle.dumps(estimator)).predict(X, return_std=True), expected[["mean", "std"]].T
    )
    with pytest.raises(NotFittedError):
        clone(estimator).predict(X)


@pytest.mark.long
def test_a_grid_search_over_a_pipeline_picks_the_interactions():
    pipeline = make_pipeline(FunctionTransformer(), TensorRegressor(method=BRIEF))
    found = GridSearchCV(pipeline, {"tensorregressor__model": [pt.Biases(), pt.CP(1)]}, cv=2, n_jobs=2).fit(
        X, Y
    )
    assert found.best_params_["tensorregressor__model"] == pt.CP(1) and found.best_score_ > 0.9


def test_partial_fit_learns_new_labels_and_other_columns_are_covariates():
    x, y, late = TABLE[[*MODES, "t"]], Y + TABLE["t"], TABLE["user"] == 6
    estimator = TensorRegressor(pt.CP(1), MODES, method=BRIEF).partial_fit(x[~late], y[~late])
    assert estimator.score(x[late], y[late]) < 0.6
    assert estimator.partial_fit(x[late], y[late]).score(x[late], y[late]) > 0.9


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_a_classifier_has_a_probability_for_each_class(cuts):
    y = np.array(["low", "middle", "high"])[np.digitize(Y, cuts)]
    estimator = TensorClassifier(pt.CP(2), method=pt.infer.EP(sweeps=6))
    assert cross_val_score(estimator, X, y, cv=2).mean() > 0.75
    table = (
        estimator.partial_fit(X[:300], y[:300], np.unique(y)).partial_fit(X[300:], y[300:]).predict_proba(X)
    )
    assert table.shape == (len(X), len(cuts) + 1) and np.allclose(table.sum(1), 1)
    with pytest.raises(pt.DataError, match="'other' is not among"):
        estimator.partial_fit(X[:1], ["other"])


def test_no_model_means_auto(monkeypatch):
    monkeypatch.setitem(EFFORTS, "quick", Effort(1, 0.3, 50, 1))
    estimator = TensorRegressor().fit(X.to_numpy(), Y)
    assert estimator.score(X.to_numpy(), Y) > 0.9 and "Mean()" in set(
        estimator.posterior_.leaderboard["model"]
    )
