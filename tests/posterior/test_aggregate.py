"""Totals, means and contrasts, and the check of a fit's latest rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.infer import CMM
from pyrotensor.priors import Matern, Periodic
from tests.helpers import quick_fit

RNG = np.random.default_rng(0)
SALES = pd.DataFrame({"shop": np.repeat(["a", "b"], 25), "y": RNG.normal(np.repeat([10, 20], 25), 2)})
ROWS = pd.DataFrame(
    {"shop": list("aaaabb"), "region": ["x", "x", "x", None, "=y", "=y"]}, index=list("uvwxyz")
)


@pytest.fixture(scope="module")
def means():
    return quick_fit(
        pt.Biases(), pt.Observations.from_frame(SALES.assign(t=range(50)), ["shop"], "y", "t"), "cmm"
    )


def test_a_total_has_the_noise_of_each_row_and_the_doubt_that_they_share(means):
    one, total = means.predict(ROWS[:1]).iloc[0], means.aggregate(pd.concat([ROWS[:1]] * 100)).iloc[0]
    std = np.sqrt(100 * (one["std"] ** 2 - one["mean_std"] ** 2) + (100 * one["mean_std"]) ** 2)
    assert total["mean"] == pytest.approx(100 * one["mean"]) and total["std"] == pytest.approx(std, rel=0.05)
    assert_allclose([total["upper"] - total["mean"], total["mean"] - total["lower"]], 1.645 * std, rtol=0.07)


def test_a_fit_of_one_mode_that_ignores_the_times_scores_a_frame(means):
    assert means.score(SALES)["rmse"] == pytest.approx(2, rel=0.2)


def test_groups_are_of_any_column_and_weights_give_means_and_contrasts(means):
    each = means.predict(ROWS)["mean"]
    found = means.aggregate(ROWS, by="region")
    assert list(found) == ["mean", "std", "lower", "upper"] and list(found.index[:2]) == ["=y", "x"]
    assert_allclose(found["mean"], [each[4:].sum(), each[:3].sum(), each["x"]])
    weights = [-0.25] * 4 + [0.5] * 2
    assert_frame_equal(
        means.aggregate(ROWS.assign(w=weights), weights="w"), means.aggregate(ROWS, weights=weights)
    )
    assert means.aggregate(ROWS, weights=weights)["mean"][0] == pytest.approx(each["z"] - each["u"])
    assert means.aggregate(ROWS, ["shop", "region"], 0.5).index.names == ["shop", "region"]
    assert means.aggregate(ROWS[:0], by="region").empty


def test_groups_may_be_as_pandas_has_them(means):
    rows = ROWS.assign(day=pd.to_datetime(["2024-03-05", "2024-01-01", "2024-03-01"] * 2))
    each = rows.assign(y=means.predict(rows)["mean"])
    for by in (
        pd.Grouper(key="day", freq="MS"),
        rows["day"].dt.month,
        ["shop", pd.Grouper(key="day", freq="MS")],
    ):
        found, expected = means.aggregate(rows, by)["mean"], each.groupby(by)["y"].sum()
        assert_allclose(found, expected[found.index])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "regoin"}, "'region'"),
        ({"weights": "w"}, "'region'"),
        ({"weights": [1, 2]}, "each of the 6 rows"),
        ({"weights": [1, 1, np.nan, 1, 1, 1]}, "row 'w' has no weight"),
        ({"weights": pd.Series(np.ones(6))}, "another index"),
        ({"level": 90}, "probability"),
    ],
)
def test_a_mistake_is_named(means, options, message):
    with pytest.raises(pt.DataError, match=message):
        means.aggregate(ROWS, **options)


def long(table):
    return pd.DataFrame(table).rename_axis(index="t", columns="s").stack().reset_index(name="y")


@pytest.mark.parametrize("shared", [0.0, 0.7])
def test_the_total_of_forecasts_has_the_correlation_that_the_series_have_shown(shared, tmp_path):
    rng = np.random.default_rng(0)
    steps = shared**0.5 * rng.normal(size=(400, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(400, 12))
    model = pt.Biases(series=Matern(0.5), likelihood=pt.likelihoods.Gaussian(1e6))
    posterior = quick_fit(
        model, pt.Observations.from_frame(long(steps.cumsum(0)), ["s"], "y", "t"), CMM(sweeps=20)
    )
    total = posterior.aggregate(ahead := posterior.forecast(4), by="t")
    assert_allclose(total["std"], np.sqrt(np.arange(1, 5) * 12 * (1 + 11 * shared)), rtol=0.25)
    posterior.save(tmp_path / "model", past=False)
    assert_allclose(pt.load(tmp_path / "model").aggregate(ahead, by="t")["std"], total["std"], rtol=0.1)


def test_a_fit_over_time_says_how_it_would_have_forecast_its_latest_rows(tmp_path):
    t = np.arange(96)[:, None]
    data = pt.Observations.from_frame(
        long(RNG.normal(np.sin(t * np.pi / 6 + [0, 1, 2]), 0.1)), ["s"], "y", "t"
    )
    with pytest.warns(pt.FitWarning, match="times the error of a naive one"):
        pt.fit(pt.Biases(series=Matern(0.5)), data)
    pt.fit(pt.Biases(series=Periodic(12, harmonics=1)), data).save(tmp_path / "model")
    posterior = pt.load(tmp_path / "model")
    assert posterior._fitted.latest_check.ratios["seasonal naive"] == pytest.approx(0.5**0.5, abs=0.15)
    assert "its latest 12 time(s)" in posterior.summary() and "not checked on blocks" in posterior.summary()
