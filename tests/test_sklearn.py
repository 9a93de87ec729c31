import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import pyrotensor as pt
from pyrotensor.auto.effort import EFFORTS, Effort
from pyrotensor.likelihoods import Censored
from pyrotensor.sklearn import TensorClassifier, TensorRegressor
from tests.helpers import planted
from tests.parts import CASES, MODES

pytestmark = pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
TABLE, BRIEF = CASES["`CP`"].table(), pt.infer.CMM(sweeps=6)
X, Y = TABLE[MODES], TABLE["y"]
ONCE = pt.infer.CMM(sweeps=1)


@pytest.fixture(scope="module")
def regressor():
    return TensorRegressor(pt.CP(1), method=BRIEF).fit(X, Y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks([TensorRegressor(pt.Biases(), method=ONCE)])
def test_scikit_learns_checks_of_a_regressor(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:  # a weight is so many rows only under known noise
        estimator = TensorRegressor(pt.Biases(likelihood=pt.likelihoods.Gaussian(1.0)), method=ONCE)
    check(estimator)


@pytest.mark.sampled(every=6)
@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks(
    [TensorClassifier(pt.Biases(likelihood=pt.likelihoods.Logistic()), method=ONCE)]
)
def test_scikit_learns_checks_of_a_classifier(estimator, check):
    check(estimator)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("kind", [TensorRegressor, TensorClassifier])
def test_scikit_learns_check_of_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(pt.Biases(), method=ONCE))


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_another_librarys_frame_keeps_its_names_and_their_order(library, regressor):
    convert = pyarrow.table if library == "pyarrow" else pytest.importorskip(library).from_pandas
    estimator = TensorRegressor(pt.CP(1), MODES, method=BRIEF).fit(convert(X), Y)
    assert list(estimator.feature_names_in_) == MODES
    assert_allclose(estimator.predict(convert(X)), regressor.predict(X))
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(convert(X[MODES[::-1]]))


def test_columns_with_numbers_for_names_must_keep_their_order_too():
    x = pd.DataFrame(X.to_numpy())
    estimator = TensorClassifier(pt.Biases(), method=ONCE).fit(x, Y > 0)
    for call in (estimator.predict, lambda rows: estimator.partial_fit(rows, Y > 0)):
        with pytest.raises(pt.DataError, match=r"X has \[1, 0\], and the fit had \[0, 1\]"):
            call(x[[1, 0]])


def test_an_array_is_taken_by_position_and_a_list_keeps_its_types(regressor):
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(regressor.predict(X.to_numpy()), regressor.predict(X))
    rows = [[f"user {user}", item] for user, item in X.to_numpy().tolist()]
    estimator = TensorRegressor(pt.Biases(), method=ONCE).fit(rows, Y)
    assert estimator.posterior_.bias(1).mean.index.tolist() == sorted(set(X["item"]))
    assert regressor.predict(X[:0]).shape == (0,)


def test_a_covariate_may_be_missing_but_not_a_label():
    x = X.assign(price=np.where(X.index == 3, np.nan, Y))
    estimator = TensorRegressor(pt.Biases(), MODES, method=BRIEF).fit(x, Y)
    assert estimator.score(x, Y) > 0.9
    with pytest.raises(pt.DataError, match="column 'user', row 3"):
        estimator.predict(x.assign(user=x["price"]))


def test_nested_options_are_read_and_set_at_any_depth_without_changing_the_given_model():
    def ensemble(rank, std, upper):
        factors = {"user": pt.priors.Gaussian(std=std), "item": pt.priors.ARD()}
        return pt.Ensemble([pt.CP(rank, factors=factors), pt.Biases(likelihood=Censored(upper=upper))])

    estimator = TensorRegressor(given := ensemble(1, 1.0, 5.0), method=BRIEF)
    changes = {
        "model__models__0__rank": 3,
        "model__models__0__factors__user__std": 0.5,
        "model__models__1__likelihood__upper": 9.0,
        "method__sweeps": 2,
        "time": "t",
    }
    assert estimator.set_params(**changes).get_params().items() >= changes.items()
    assert (estimator.model, estimator.method) == (ensemble(3, 0.5, 9.0), pt.infer.CMM(sweeps=2))
    assert given == ensemble(1, 1.0, 5.0)
    assert TensorRegressor().set_params(**estimator.get_params()).get_params() == estimator.get_params()
    assert estimator.set_params(model__rank=4, model=pt.Tucker(2)).model == pt.Tucker(4)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (pt.CP(1), {"model__rnak": 2}, "model__rank"),
        (pt.CP(1), {"model__rank": 0}, "rank must be"),
        (pt.CP(1), {"model__bias__std": 1.0}, "model__bias is True, which has no options"),
        (None, {"model__rank": 2}, "model is None"),
    ],
)
def test_a_wrong_nested_option_is_refused(model, change, message):
    with pytest.raises(pt.DataError, match=message):
        TensorRegressor(model).set_params(**change)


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


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_grid_search_over_a_pipeline_finds_the_rank_and_a_priors_scale(jobs):
    table = planted((14, 12), entries=500, bias=0)
    model = pt.CP(1, factors=pt.priors.Gaussian(), bias=False)
    pipeline = Pipeline([("same", FunctionTransformer()), ("cp", TensorRegressor(model, method=BRIEF))])
    grid = {"cp__model__rank": [1, 2], "cp__model__factors__std": [0.001, 1.0]}
    found = GridSearchCV(pipeline, grid, cv=[np.split(np.arange(500), [400])], n_jobs=jobs)
    found.fit(table[MODES], table["y"])
    assert found.best_estimator_["cp"].posterior_.model == replace(model, rank=2) and found.best_score_ > 0.9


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
    monkeypatch.setitem(EFFORTS, "quick", Effort(1, 0.3, 50, 1, 1))
    estimator = TensorRegressor().fit(X.to_numpy(), Y)
    assert estimator.score(X.to_numpy(), Y) > 0.9 and "Mean()" in set(
        estimator.posterior_.leaderboard["model"]
    )
    estimator_checks.check_fit2d_1sample("TensorRegressor", estimator)
