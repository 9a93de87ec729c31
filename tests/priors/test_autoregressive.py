"""Rows that follow earlier ones: the algebra against dense matrices, and BTMF."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.distributions.autoregression import Autoregression
from pyrotensor.infer import CMM, Gibbs
from pyrotensor.ops.autoregression import Steps, continued
from pyrotensor.ops.gaussian import Message
from pyrotensor.priors import VectorAutoregressive
from tests.helpers import quick_fit, rmse

ROWS, D, LAGS = 12, 2, (1, 4)


@pytest.fixture
def linear(float64):
    """Some steps, and the dense precision and shift of their density."""
    matrix, offset, precision = 0.4 * torch.randn(D, 2 * D), torch.randn(D), torch.tensor(3.0)
    density, zero = Autoregression(ROWS, matrix, offset, precision, LAGS).log_prob, torch.zeros(ROWS, D)
    dense = -torch.autograd.functional.hessian(density, zero).reshape(ROWS * D, -1)
    ones = torch.ones(ROWS - 4, D)
    steps = Steps(ROWS, LAGS, matrix, ones, ones * offset, precision, torch.zeros(2 * D, 2 * D))
    return steps, dense, torch.autograd.functional.jacobian(density, zero).flatten()


def test_the_means_and_the_blocks_are_those_of_the_dense_gaussian(linear):
    steps, dense, shift = linear
    root = torch.randn(ROWS, D, 1)
    evidence = Message(root @ root.mT, torch.randn(ROWS, D))
    whole = dense + torch.block_diag(*evidence.precision)
    mean, covariance = steps.solve(evidence, torch.randn(ROWS, D), 100)
    assert_allclose(mean.flatten(), torch.linalg.solve(whole, shift + evidence.shift.flatten()), atol=1e-5)
    blocks = whole.view(ROWS, D, ROWS, D).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    assert_allclose(covariance, blocks.inverse(), atol=1e-10)


def test_the_rows_of_a_class_do_not_touch(linear):
    steps, dense, _ = linear
    touch = dense.view(ROWS, D, ROWS, D).abs().sum((1, 3)).fill_diagonal_(0)
    assert (sum(own.long() for own in steps.classes()) == 1).all()
    assert not any(touch[own][:, own].any() for own in steps.classes())


def test_a_forecast_is_the_dense_conditional(linear):
    (steps, dense, shift), known = linear, torch.randn(6, D)
    means, responses = continued(known, steps.matrix, steps.offsets[0], LAGS, 6)
    covariance = dense[12:, 12:].inverse()
    assert_allclose(means.flatten(), covariance @ (shift[12:] - dense[12:, :12] @ known.flatten()), atol=1e-9)
    assert_allclose((responses[:-1] @ responses[:-1].mT).sum(0) / 3, covariance[-D:, -D:], atol=1e-9)


def hourly():
    """Six stations load on a daily cycle and on a slow random walk. The last two days are held out."""
    rng, hour, station = np.random.default_rng(0), np.tile(np.arange(288), 6), np.arange(6).repeat(288)
    walk = 0.05 * rng.normal(size=288).cumsum()
    truth = (1 + station / 3) * np.sin(hour * np.pi / 12) + (station - 2) * walk[hour]
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(hour, "h")
    rows = pd.DataFrame({"station": station, "time": time, "y": rng.normal(truth, 0.1), "truth": truth})
    past = rows[(hour < 240) & (rng.random(len(rows)) < 0.8)]
    return pt.Observations.from_frame(past, ["station"], "y", "time"), rows[hour >= 240], hour[hour >= 240]


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "method", [CMM(sweeps=40), Gibbs(warmup=40, draws=60, chains=1)], ids=["cmm", "gibbs"]
)
def test_btmf_forecasts_and_goes_on_from_an_update(method, tmp_path):
    (data, later, hour), model = hourly(), pt.zoo.BTMF(2)
    posterior, first, second = quick_fit(model, data, method), later[hour < 264], later[hour >= 264]
    forecast = posterior.forecast(24)
    assert rmse(forecast["mean"], first["truth"].to_numpy()) < 0.3 * first["truth"].std()
    assert posterior.score(first)["coverage"] > 0.8
    assert forecast["mean_std"][23] > 1.3 * forecast["mean_std"][0]
    assert_frame_equal(posterior.predict(first[:3]), posterior.predict(later)[:3], rtol=1e-6)
    paths = posterior.sample(first[-24:], 300, of="mean")
    assert np.corrcoef(paths.T)[-1, -2] > 0.5
    assert_allclose(paths.std(0)[-1], forecast["mean_std"].iloc[-1], rtol=0.3)

    posterior.update(first)
    posterior.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    assert rmse(loaded.predict(first)["mean"], first["truth"]) < 0.1
    assert rmse(loaded.forecast(24)["mean"], second["truth"].to_numpy()) < 0.35 * second["truth"].std()


def test_the_elbo_of_a_linear_autoregression_never_falls():
    elbos = quick_fit(pt.zoo.BTMF(2), hourly()[0], CMM(sweeps=25)).history["elbo"]
    assert (elbos.diff()[1:] > -1e-6).all()


@pytest.mark.long
def test_an_update_teaches_the_bins_of_an_autoregression():
    data = hourly()[0].to_frame()
    gap = data["time"].between("2024-01-05", "2024-01-05 23:00")
    known = pt.Observations.from_frame(data[~gap], ["station"], "y", "time")
    posterior = quick_fit(pt.zoo.DDTCP(2, time_bins=239), known, pt.infer.SVI(steps=60))
    before = posterior.score(data[gap])["rmse"]
    posterior.update(data[gap])
    assert posterior.score(data[gap])["rmse"] < min(before / 3, 0.25)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: pt.CP(2, core=VectorAutoregressive(3)), "must be a list"),
        (lambda: pt.CP(2, core=VectorAutoregressive([0])), "a lag"),
        (lambda: pt.CP(2, core=VectorAutoregressive([1, None])), "a lag"),
        (lambda: pt.CP(2, core=VectorAutoregressive([1, "30 days"])), r"\[1, 720\] steps of 1 hours"),
        (lambda: pt.CP(2, factors=VectorAutoregressive()), "goes on core="),
    ],
)
def test_a_mistake_is_named(model, message):
    with pytest.raises(pt.DataError, match=message):
        pt.fit(model(), hourly()[0])
