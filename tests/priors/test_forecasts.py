"""A forecast, and forgetting, are right for whatever varies with time, or are refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.engine.latents import chain
from pyrotensor.engine.stream.chain_filter import ChainFilter
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.posterior import values
from pyrotensor.priors import Matern, Smooth, Spline, Trend
from tests.helpers import matern_kernel, quick_fit

T = np.tile(np.arange(60.0), 2)
ROWS = pd.DataFrame(
    {"shop": np.repeat(["a", "b"], 60), "t": T, "y": np.random.default_rng(0).normal(T / 30, 0.3)}
)
DATA, CMM = pt.Observations.from_frame(ROWS, ["shop"], "y", "t"), pt.infer.CMM(sweeps=3)
STILL = [
    pt.CP(1, time_bins=4),
    pt.CP(1, core=Spline(2), series=Matern()),
    pt.Biases(likelihood=pt.likelihoods.Gaussian(noise=pt.Biases(time_bins=3))),
]


@pytest.mark.parametrize("model", STILL, ids=repr)
def test_splines_and_bins_refuse_to_forecast(model):
    with pytest.raises(pt.UnsupportedError, match="would only repeat the last"):
        quick_fit(model, DATA, CMM).forecast(2)


def test_an_ensemble_forecasts_by_the_members_that_can():
    posterior = quick_fit(pt.Ensemble([pt.Biases(series=Trend()), STILL[0]], weights=[3, 1]), DATA, CMM)
    with pytest.warns(pt.FitWarning, match="splines or bins, whose weight is 25%"):
        assert_frame_equal(posterior.forecast(2), posterior.members[0].forecast(2), atol=1e-6)
    with pytest.raises(pt.UnsupportedError, match="do not forecast"):
        quick_fit(pt.Ensemble([pt.Biases(), STILL[0]], weights=[1, 1]), DATA, CMM).forecast(2)


def test_a_forecast_in_pieces_is_the_same(monkeypatch):
    posterior = quick_fit(pt.Biases(series=Trend() + Matern()), DATA, CMM)
    whole = posterior.forecast(200)
    monkeypatch.setattr(chain, "HELD", 1)
    monkeypatch.setattr(values, "AT_ONCE", 150)
    assert_frame_equal(posterior.forecast(200), whole, rtol=1e-8)


def smoothed(times, precision, values):
    kernel = torch.tensor([3.0, 1.5], dtype=torch.float64).unbind()
    prior = KernelChain(
        Knots(torch.zeros(len(times), 0, dtype=torch.long), times), (), ("matern", 0.5), kernel
    )
    sites = Message(torch.full((len(times), 1, 1), precision).double(), precision * values[:, None])
    return chain.ChainBelief.of(SmoothedChain(prior, sites))


def test_forgetting_half_is_the_dense_process_with_twice_the_noise():
    times, values = torch.arange(8.0).double(), torch.randn(8).double()
    kernel = matern_kernel(times, times, 0.5, 3.0, 1.5)
    expected = kernel @ torch.linalg.solve(kernel + torch.eye(8) / 2, values)
    assert torch.allclose(ChainFilter.of(smoothed(times, 4.0, values)).faded(0.5).belief.mean, expected)


def test_an_origin_fades_as_the_one_value_that_it_stands_for():
    belief = smoothed(torch.zeros(1).double(), 4.0, torch.ones(1).double())
    whole, short = (ChainFilter.of(own).faded(0.7).ends for own in (belief, belief.from_its_ends()))
    assert torch.allclose(whole.mean, short.mean) and torch.allclose(whole.covariance, short.covariance)


def test_forgetting_lets_a_series_follow_a_jump():
    posterior = quick_fit(pt.Biases(series=Matern(lengthscale=1e4, std=3)), DATA, CMM)
    later, errors = ROWS.query("t < 5").assign(t=lambda rows: rows["t"] + 60, y=3.0), []
    for forget in (0.0, 0.99):
        (updated := posterior.copy()).update(later, forget=forget)
        errors.append(abs(updated.forecast(1)["mean"] - 3).max())
    assert errors[1] < 0.5 < 1.5 < errors[0]


def test_folding_in_a_coordinate_moves_no_neighbour():
    rows = ROWS.assign(y=np.sin(T / 5) + ROWS["y"] / 5)
    old, new = rows.query("t != 30"), rows.query("t == 30").assign(y=3.0)
    posterior = quick_fit(
        pt.CP(1, factors={"t": Smooth()}), pt.Observations.from_frame(old, ["shop", "t"], "y")
    )
    folded, asked = posterior.fold_in(new), pd.concat([old, new.assign(t=29.5)])
    assert_frame_equal(folded.predict(asked)[: len(old)], posterior.predict(old))
    assert (folded.predict(new)["mean"] > posterior.predict(new)["mean"] + 0.01).all()


def test_a_fresh_fit_forecasts_from_the_latest_time():
    first = pt.Observations.from_frame(ROWS.query("t < 20"), ["shop"], "y", "t")
    posterior = quick_fit(pt.zoo.BTMF(1), first, "cmm")
    posterior.update(ROWS.query("t >= 20"))
    assert "fresh" in repr(posterior) and posterior.forecast(1)["t"].tolist() == [60, 60]


@pytest.mark.parametrize("kernel", [pt.priors.Periodic(12), Matern(lengthscale=6)], ids=repr)
def test_a_bare_length_beside_dates_that_are_numbers_is_refused(kernel):
    months = pd.date_range("2020-01-01", periods=60, freq="MS").strftime("%Y%m").astype(int)
    data = pt.Observations.from_frame(ROWS[:60].assign(t=months), ["shop"], "y", "t")
    with pytest.raises(pt.DataError, match="as a duration"):
        pt.fit(pt.Biases(series=kernel), data)
    assert quick_fit(pt.Biases(series=Matern()), data, CMM).forecast(1)["t"][0] == pd.Timestamp("2025-01-01")


@pytest.fixture(scope="module")
def promoted():
    rows = ROWS.assign(t=T / 10, price=np.cos(T), day=np.where(T % 3, "plain", "fair"))
    data = pt.Observations.from_frame(rows.query("t < 5"), ["shop"], "y", "t", covariates=["price", "day"])
    return quick_fit(pt.Biases(series=Matern()), data, CMM), rows


def test_a_forecast_takes_the_coming_covariates_by_time_or_by_series(promoted):
    posterior, rows = promoted
    by_series = rows.assign(price=rows["price"] + (rows["shop"] == "a"))
    shared = rows.drop(columns="shop")
    for given, full in [(by_series[::-1], by_series), (shared, rows), (shared[:60].set_index("t"), rows)]:
        expected = posterior.predict(full.query("5 <= t < 5.35")).reset_index(drop=True)
        assert_frame_equal(posterior.forecast(4, covariates=given).drop(columns=["shop", "t"]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: None, "covariates=.*predict"),
        (lambda rows: rows.drop(index=111), "no row for shop b, t 5.1"),
        (lambda rows: rows.drop(columns="price"), "column 'price'"),
        (lambda rows: rows.assign(price=range(120)).drop(columns="shop"), "disagree.*'shop'"),
    ],
)
def test_coming_covariates_that_do_not_settle_a_row_are_refused(promoted, change, message):
    with pytest.raises(pt.DataError, match=message):
        promoted[0].forecast(4, covariates=change(promoted[1]))
