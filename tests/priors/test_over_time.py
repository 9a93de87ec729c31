"""Priors over time, through `pt.fit` and the posterior."""

import functools
import itertools

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.models import Biases
from tests.helpers import Train, matern_kernel, quick_fit, rmse, simulated

MODES = ["user", "item"]
MATERN, SPLINE, BCTT = pt.priors.Matern(), pt.priors.Spline(), pt.zoo.BCTT
ROWS = simulated(900, size=4).assign(t=lambda rows: rows["t"].round(2))
TRAIN, TEST = ROWS[:600], ROWS[600:]
METHODS = {"cmm": pt.infer.CMM(sweeps=8), "ep": pt.infer.EP(sweeps=8), "svi": pt.infer.SVI(steps=12)}
PLACES = {
    "core": BCTT(2),
    "weights": pt.CP(4, core=MATERN, bias=False),
    "factors": pt.CP(2, factors={"user": MATERN}, bias=False),
    "series": Biases(series=MATERN),
}


def observed(rows, value="y"):
    return pt.Observations.from_frame(rows, MODES, value, "t")


def error(posterior, rows=TEST):
    return rmse(posterior.predict(rows)["mean"], rows["f"]) / ROWS["f"].std()


@functools.cache
def fitted(place, method):
    """A fit that the tests share, so none may update it."""
    options = pt.infer.SVI(steps=50) if (place, method) == ("series", "svi") else METHODS[method]
    return quick_fit(PLACES[place], observed(TRAIN), options)


@pytest.fixture
def bctt():
    return fitted("core", "cmm")


def dense_series(rows, asked, nu, noise):
    """The mean and the covariance at `asked` of a process for each series, on the scaled values."""

    def kernel(left, right):
        same = (left[MODES].to_numpy()[:, None] == right[MODES].to_numpy()).all(2)
        return (
            same
            * matern_kernel(
                *(torch.tensor(own["t"].to_numpy()) for own in (left, right)), nu, 0.2, 0.8
            ).numpy()
        )

    gain = np.linalg.solve(kernel(rows, rows) + noise * np.eye(len(rows)), kernel(rows, asked)).T
    return gain @ rows["y"].to_numpy(), kernel(asked, asked) - gain @ kernel(rows, asked)


def process(nu):
    return Biases(bias=False, series=pt.priors.Matern(nu, 0.2, 0.8), likelihood=pt.likelihoods.Gaussian(25.0))


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=1), pt.infer.EP(sweeps=1)], ids=["cmm", "ep"])
def test_predictions_between_and_beyond_the_times_are_the_dense_processs(nu, method):
    rows, asked = TRAIN[:200], pd.concat([TRAIN[:20], TEST[:80].assign(t=np.linspace(-0.5, 1.5, 80))])
    predictions = quick_fit(process(nu), observed(rows), method).predict(asked)
    mean, covariance = dense_series(rows, asked, nu, 1 / 25)
    assert_allclose(predictions["mean"], mean, rtol=0, atol=1e-8)
    assert_allclose(
        predictions["mean_std"] ** 2, covariance.diagonal() * (rows["y"] ** 2).mean(), rtol=0, atol=1e-8
    )


def test_the_elbo_of_a_process_alone_is_the_dense_evidence():
    rows = TRAIN[:100].assign(user=0, item=0)
    times, y = torch.tensor(rows["t"].to_numpy()), torch.tensor(rows["y"].to_numpy())
    marginal = torch.distributions.MultivariateNormal(
        0 * y, matern_kernel(times, times, 1.5, 0.2, 0.8) + torch.eye(100).double() / 25
    )
    elbo = quick_fit(process(1.5), observed(rows)).history["elbo"].iloc[-1]
    assert elbo == pytest.approx(float(marginal.log_prob(y / y.square().mean().sqrt())), abs=1e-8)


def test_draws_are_joint_over_time():
    rows, asked = TRAIN[:60], TEST[:6].assign(user=0, item=1, t=[0.3, 0.35, 0.9, 1.2, 1.25, 0.3])
    draws = quick_fit(process(1.5), observed(rows)).sample(asked, 4000, of="mean")
    covariance = dense_series(rows, asked, 1.5, 1 / 25)[1] * (rows["y"] ** 2).mean()
    assert_allclose(np.cov(draws.T), covariance, atol=0.08 * covariance.max())


@pytest.mark.parametrize("order", ["later", "any"])
def test_updates_of_a_process_alone_are_exact(order, tmp_path):
    rows = TRAIN[:240].sort_values("t") if order == "later" else TRAIN[:240]
    posterior = quick_fit(process(1.5), observed(rows[:20]))
    for start in range(20, 240, 55):
        posterior.update(rows[start : start + 55])
        if start == 75:
            posterior.save(tmp_path / "model")
            posterior = pt.load(tmp_path / "model")
    assert_allclose(posterior.predict(TEST)["mean"], dense_series(rows, TEST, 1.5, 1 / 25)[0], atol=1e-8)


@pytest.mark.long
def test_the_papers_simulation_is_recovered_with_honest_bands():
    rows = simulated(3000)
    posterior, test = quick_fit(BCTT(2), observed(rows[:2000]), pt.infer.CMM(sweeps=16)), rows[2000:]
    predictions, times = posterior.predict(test), np.linspace(0, 1, 200)
    misses = (predictions["mean"] - test["f"]).abs()
    assert misses.pow(2).mean() ** 0.5 < 0.05
    assert 0.85 < (misses < 1.645 * predictions["mean_std"]).mean() < 0.95
    sin, cos = np.sin(2 * np.pi * times), np.cos(2 * np.pi * times)
    truth, core = np.stack([sin, cos, sin * cos, sin**2 * cos], 1), posterior.core(times).mean.reshape(200, 4)
    assert rmse(core @ np.linalg.lstsq(core, truth)[0], truth) < 0.07  # up to a change of basis


@pytest.mark.parametrize(
    ("place", "method"),
    [("weights", "cmm"), ("core", "cmm"), ("core", "ep"), *itertools.product(["factors", "series"], METHODS)],
)
@pytest.mark.long
def test_it_fits_in_each_place_and_under_each_method(place, method, tmp_path):
    posterior = fitted(place, method)
    posterior.save(tmp_path / "model")
    assert error(posterior) < 0.25
    assert pt.load(tmp_path / "model").predict(TEST).equals(posterior.predict(TEST))


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "method", [METHODS["cmm"], pt.infer.EP(sweeps=20), pt.infer.SVI(steps=40, batch_size=300)], ids=repr
)
def test_biases_drift(method):
    t = ROWS["t"].round(1)
    rows = ROWS.assign(t=t, y=np.sin(6 * t + ROWS["user"]) + ROWS["y"] - ROWS["f"])
    posterior, times = quick_fit(Biases(bias=MATERN), observed(rows), method), [0.2, 0.7]
    drift = posterior.bias("user", times).mean.unstack().diff().iloc[1]
    truth = np.sin(4.2 + np.arange(4)) - np.sin(1.2 + np.arange(4))
    assert_allclose(drift - drift.mean(), truth - truth.mean(), atol=0.15)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", METHODS)
def test_it_fits_yes_no_values(method):
    rows = ROWS.assign(hit=3 * ROWS["f"] + np.random.default_rng(0).normal(size=len(ROWS)) > 0)
    posterior = quick_fit(
        BCTT(2, likelihood=pt.likelihoods.Probit()), observed(rows[:600], "hit"), METHODS[method]
    )
    assert posterior.score(rows[600:])["auc"] > 0.9


def test_a_users_own_decomposition_varies_with_no_change():
    data = pt.Observations.from_frame(TRAIN.assign(day=0), ["user", "day", "item"], "y", "t")
    assert error(quick_fit(Train(2, factors={"day": MATERN}), data), TEST.assign(day=0)) < 0.15


def test_using_a_varying_tensor_outside_a_contraction_is_refused():
    class ByHand(pt.Decomposition):
        def predictor(self, data):
            return self.sample_factor(data, "user", (1,))[data.index["user"]].sum(1)

    with pytest.raises(pt.UnsupportedError, match="'factor_user' varies with time"):
        pt.fit(ByHand(1, factors=MATERN), observed(TRAIN))


def test_the_elbo_never_falls_while_the_lengthscale_is_learned():
    elbo = quick_fit(BCTT(2, series=MATERN), observed(TRAIN), pt.infer.CMM(sweeps=14)).history["elbo"]
    assert elbo.diff().min() > -1e-6


def test_a_lengthscale_and_a_std_are_recovered():
    times = torch.rand(1500, dtype=torch.float64) * 100
    kernel = matern_kernel(times, times, 1.5, 0.8, 1.0) + 0.01 * torch.eye(1500)
    rows = pd.DataFrame(
        {"user": 0, "item": 0, "t": times, "y": torch.linalg.cholesky(kernel) @ torch.randn(1500).double()}
    )
    beliefs = pt.fit(Biases(bias=False, series=MATERN), observed(rows)).beliefs
    assert_allclose([beliefs["series.lengthscale"].mean, beliefs["series.std"].mean], [0.8, 1.0], rtol=0.15)


def test_pyros_own_tools_run_the_pair():
    rows = TRAIN.round({"t": 1})
    model, data = BCTT(2, factors=pt.priors.Gaussian()), observed(rows)
    elbo = pyro.infer.Trace_ELBO(num_particles=2, vectorize_particles=True, max_plate_nesting=1)
    svi = pyro.infer.SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.03}), elbo)
    losses = [svi.step(data) for _ in range(14)]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    assert pyro.infer.Predictive(model.model, num_samples=3)(data)["core"].shape[-3:] == (
        rows["t"].nunique(),
        2,
        2,
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: 1.7e9 + 86_400 * 100 * t,
        lambda t: pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta((100 * t).round(), "D"),
    ],
    ids=["seconds since 1970", "datetimes"],
)
def test_the_unit_of_time_and_the_order_of_rows_change_nothing(bctt, convert):
    train, test = (rows.assign(t=convert(rows["t"])) for rows in (TRAIN[::-1], TEST))
    posterior = quick_fit(BCTT(2), observed(train))
    assert_frame_equal(posterior.predict(test), bctt.predict(TEST), atol=1e-5)
    assert_allclose(posterior.core(test["t"][:3]).mean, bctt.core(TEST["t"][:3]).mean, atol=1e-5)


def test_a_lengthscale_may_be_a_duration(tmp_path):
    method = pt.infer.CMM(sweeps=2)
    rows = TRAIN.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * TRAIN["t"]).round(), "D"))
    model = BCTT(2, core=pt.priors.Matern(lengthscale=pd.Timedelta(days=20)))
    quick_fit(model, observed(rows), method).save(tmp_path / "model")
    posterior, by_number = (
        pt.load(tmp_path / "model"),
        quick_fit(BCTT(2, core=pt.priors.Matern(lengthscale=0.2)), observed(TRAIN), method),
    )
    assert posterior.model == model
    assert_frame_equal(posterior.predict(rows), by_number.predict(TRAIN), atol=1e-6)
    with pytest.raises(pt.DataError, match="are datetimes with no time zone; these are numbers"):
        posterior.predict(TRAIN)
    with pytest.raises(pt.DataError, match="are numbers, so the lengthscale"):
        pt.fit(model, observed(TRAIN))


def test_a_forecast_grows_less_sure_up_to_the_prior(bctt):
    std = bctt.predict(pd.DataFrame({"user": 0, "item": 0, "t": [0.5, 1.05, 1.2, 1.5, 50.0]}))["mean_std"]
    assert std.is_monotonic_increasing
    far, prior = bctt.core([50.0]), float(bctt.beliefs["core.std"].mean) * bctt._fitted.units.common_scale
    assert_allclose([far.mean, far.std], [0 * far.std, 0 * far.std + prior], atol=1e-9)


def test_a_rows_answer_depends_on_that_row_alone(bctt):
    rows = TEST.assign(t=TEST["t"] * 1.234)
    assert_frame_equal(bctt.predict(rows[7:8]), bctt.predict(rows)[7:8], atol=1e-10)
    assert bctt.predict(rows[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    "model",
    [
        PLACES["weights"],
        pt.CP(2, factors=MATERN, bias=False),
        pt.zoo.CTCP(3),
        pt.CP(2, factors=SPLINE, bias=False),
    ],
    ids=repr,
)
def test_the_parts_at_a_time_multiply_to_the_prediction(model):
    posterior, times = quick_fit(model, observed(TRAIN), pt.infer.CMM(sweeps=1)), [0.123, 0.8]
    u, v = (posterior.factor(mode, times).mean.loc[0.8].to_numpy() for mode in MODES)
    cells = pd.DataFrame([(i, j, 0.8) for i in range(4) for j in range(4)], columns=[*MODES, "t"])
    assert_allclose(
        (u * posterior.core(times).mean[1] @ v.T).ravel(), posterior.predict(cells)["mean"], atol=1e-9
    )


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("place", ["core", "factors", "series"])
def test_an_update_filters_on_to_later_times(place):
    early, late, test = ROWS.query("t < 0.6"), TRAIN.query("t >= 0.6"), TEST.query("t >= 0.6")
    posterior = quick_fit(PLACES[place], observed(early))
    before = error(posterior, test)
    for _, rows in late.groupby(late["t"].round(1)):
        posterior.update(rows)
    assert error(posterior, test) < min(0.3, before / 2)
    assert_allclose(
        posterior.to_dense().mean[0, 0],
        posterior.predict(late[:1].assign(user=0, item=0, t=late["t"].max()))["mean"],
    )


@pytest.mark.parametrize("place", ["core", "factors"])
def test_fold_in_learns_a_new_label_and_moves_no_old_one(place):
    old, new = ROWS.query("user != 1"), ROWS.query("user == 1")
    posterior = quick_fit(PLACES[place], observed(old))
    folded = posterior.fold_in(pd.concat([new[:150], old[:20].assign(y=9.0)]))
    assert_frame_equal(folded.predict(old), posterior.predict(old), atol=1e-9)
    assert error(folded, new[150:]) < 0.2


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=1), pt.infer.SVI(steps=3)], ids=repr)
def test_a_fit_starts_from_an_earlier_one_with_other_labels_and_times(method):
    earlier = fitted("factors", "cmm")
    rows = ROWS[100:800].query("user != 0")
    assert error(quick_fit(PLACES["factors"], observed(rows), method, init=earlier), rows) < 0.2


@pytest.mark.parametrize(
    ("attempt", "error_type", "message"),
    [
        (lambda: pt.fit(BCTT(2), pt.Observations.from_frame(TRAIN, MODES, "y")), pt.DataError, "needs times"),
        (
            lambda: pt.fit(pt.zoo.DDTCP(2), observed(TRAIN), "gibbs"),
            pt.UnsupportedError,
            "'factor_t'.*gibbs cannot",
        ),
        (lambda: pt.fit(BCTT(40), observed(TRAIN)), pt.DataError, "GiB"),
        (lambda: pt.priors.Matern(lengthscale="7"), pt.DataError, "no unit"),
        (lambda: pt.priors.Matern(nu=2), pt.DataError, "choose from 0.5, 1.5, 2.5"),
        (lambda: pt.priors.Matern(lengthscale=-1), pt.DataError, "lengthscale"),
        (lambda: pt.CP(2, series=SPLINE), pt.DataError, "series must be"),
    ],
)
def test_what_cannot_work_is_refused(attempt, error_type, message):
    with pytest.raises(error_type, match=message):
        attempt()


def test_rows_with_no_time_are_refused(bctt):
    with pytest.raises(pt.DataError, match="unknown column 't'"):
        bctt.predict(TEST.drop(columns="t"))


def test_one_time_alone_is_warned_of():
    with pytest.warns(pt.FitWarning) as warned:
        pt.fit(BCTT(1), observed(TRAIN[:50].assign(t=3.0)), pt.infer.CMM(sweeps=2))
    assert any("only one time" in str(warning.message) for warning in warned)


def test_an_update_far_outside_the_first_units_is_warned_of(bctt):
    with pytest.warns(pt.FitWarning, match="far outside the units"):
        bctt.copy().update(TEST.assign(y=1000 * TEST["y"]), forget=0.01)


@pytest.mark.parametrize("zone", ["+09:00", "Europe/Berlin"])
def test_times_in_any_century_keep_their_zone(zone):
    times = pd.Series(np.datetime64("2500-01-01", "s") + (1e6 * TRAIN["t"]).to_numpy().astype("m8[s]"))
    rows = TRAIN.assign(t=times.dt.tz_localize(zone))
    posterior = quick_fit(Biases(series=MATERN), observed(rows), pt.infer.CMM(sweeps=1))
    assert f"from {rows['t'].min()} to {rows['t'].max()}" in repr(posterior)
