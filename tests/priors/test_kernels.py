"""Kernels that add and multiply, modes of coordinates, and forecasts."""

import io
import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.cli import main
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.infer import CMM
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace.kernels import atoms
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.priors import Matern, Periodic, Smooth, Trend
from tests.helpers import matern_kernel, quick_fit, rmse

MATERN, SEASON, TREND = ("matern", 1.5), ("periodic", 3.0, 2, True), ("trend", 2.0, 8.0)
DAMPED = ("linear", [[-1, -4], [4, -1]], [[1, 0], [0, 1]])  # exp(-lag) cos(4 lag)
FADING = ("damped", 2.0, 8.0)
FORMS = [
    DAMPED,
    ("sum", MATERN, ("product", DAMPED, SEASON)),
    SEASON,
    TREND,
    FADING,
    ("sum", FADING, ("product", SEASON, MATERN)),
    ("sum", TREND, ("periodic", 3.0, 3, False), MATERN),
    ("product", SEASON, MATERN),
    ("sum", MATERN, ("product", ("sum", TREND, MATERN), SEASON)),
]


def dense(form, parameters, t):
    if form[0] in ("sum", "product"):
        parts = torch.stack([dense(part, parameters, t) for part in form[1:]])
        return parts.sum(0) if form[0] == "sum" else parts.prod(0)
    lengthscale, std = next(parameters), next(parameters)
    if form[0] == "matern":
        return matern_kernel(t, t, form[1], lengthscale, std)
    if form == DAMPED:
        lag = (t[:, None] - t).abs() / lengthscale
        return std**2 * (-lag).exp() * (4 * lag).cos()
    if form[0] == "periodic":
        order = torch.arange(0 if form[3] else 1, form[2] + 1)
        weights = (1 + (order * lengthscale) ** 2) ** -2
        return (
            std**2
            * (math.tau * (t[:, None] - t)[..., None] * order / form[1]).cos()
            @ weights
            / weights.sum()
        )
    s = (t - form[1]) / form[2]
    if form[0] == "damped":
        length, before, after = lengthscale / form[2], s.clamp(max=0), s.clamp(min=0)
        reach = -length * torch.expm1(-after / length)  # how far the first slope goes

        def twice(x):  # the slope's covariance, integrated twice
            return length * (x + length * torch.expm1(-x / length))

        later = twice(after)[:, None] + twice(after) - twice((after[:, None] - after).abs())
        return 1 + std**2 * (1 + before.outer(before + reach) + reach.outer(before) + later)
    low, high = torch.minimum(s[:, None], s).clamp(min=0), torch.maximum(s[:, None], s)
    return std**2 * (1 + s.outer(s) + (form[2] / lengthscale) ** 3 * low**2 * (high / 2 - low / 6))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_chain_is_the_dense_gaussian_process(form, float64):
    t, logs = (
        (12 * torch.rand(40)).sort().values,
        (0.5 + 0.3 * torch.randn(2 * len(atoms(form)))).requires_grad_(),
    )
    precision, shift, kernel = (
        3 * torch.rand(40) * (torch.rand(40) < 0.8),
        torch.randn(40),
        dense(form, iter(logs.exp()), t),
    )
    prior = KernelChain(Knots(torch.zeros(40, 0).long(), t), (), form, logs.detach().exp().unbind())
    chain = SmoothedChain(prior, Message(precision[:, None, None], shift[:, None]))
    covariance = kernel @ (widened := torch.eye(40) + precision[:, None] * kernel).inverse()
    evidence = (shift @ covariance @ shift - widened.logdet()) / 2
    found = (
        chain.mean,
        chain.variance,
        chain.log_evidence,
        chain.slope(),
        prior.variance,
        chain.summands().sum(1),
    )
    mean, slope = covariance @ shift, torch.autograd.grad(evidence, logs)[0]
    for ours, theirs in zip(
        found, (mean, covariance.diag(), evidence, slope, kernel.diag(), mean), strict=True
    ):
        assert_allclose(ours, theirs.detach(), rtol=1e-6, atol=1e-7)
    assert_allclose(chain.sample((3000,)).var(0), covariance.diag().detach(), rtol=0.15)


def test_scales_give_each_series_the_chain_of_its_own_parameters(float64):
    form, t = ("sum", FADING, ("product", SEASON, MATERN)), (12 * torch.rand(20)).sort().values
    shared, scales = (0.3 * torch.randn(6)).exp(), (0.5 * torch.randn(2, 6)).exp()
    sites = Message(torch.rand(60, 1, 1), torch.randn(60, 1))
    knots = Knots(torch.arange(3).repeat_interleave(20)[:, None], t.repeat(3))
    whole = SmoothedChain(KernelChain(knots, (), form, shared.unbind(), scales=(scales,)), sites)
    each = [  # the third has no row of scales
        SmoothedChain(KernelChain(knots[rows], (), form, (shared * own).unbind()), sites.take(rows))
        for rows, own in zip(torch.arange(60).split(20), [*scales, 1], strict=True)
    ]
    slopes = [chain.slope() for chain in each]
    assert_allclose(whole.mean, torch.cat([chain.mean for chain in each]), atol=1e-9)
    assert_allclose(whole.slope(), torch.cat([sum(slopes), *slopes[:2]]), atol=1e-8)


def test_per_series_a_calm_series_gets_narrow_forecasts_beside_a_wild_one(tmp_path):
    walks = np.random.default_rng(0).normal(size=(80, 2)).cumsum(0) * [0.3, 3]
    rows = pd.DataFrame(walks, columns=["calm", "wild"]).rename_axis(index="t", columns="s").stack()
    rows = rows.reset_index(name="y")
    model = pt.Biases(series=pt.priors.PerSeries(Matern(0.5)), likelihood=pt.likelihoods.Gaussian(1e6))
    posterior = quick_fit(model, pt.Observations.from_frame(rows, ["s"], "y", "t"), CMM(sweeps=40))
    assert_allclose(posterior.forecast(1)["std"], [0.3, 3], rtol=0.25)
    posterior.update(pd.DataFrame({"s": ["calm", "new"], "t": 80, "y": [walks[-1, 0], 0.0]}))
    posterior.save(tmp_path / "model")
    assert_frame_equal(pt.load(tmp_path / "model").forecast(2), ahead := posterior.forecast(2))
    assert len(ahead) == 6 and 5 * ahead["std"][0] < ahead["std"][2]
    with pytest.raises(pt.DataError, match="goes around a whole kernel"):
        model.series + Trend()


def seasonal(steps=110):
    rng, step, shop = np.random.default_rng(0), np.tile(np.arange(steps), 2), np.arange(2).repeat(steps)
    parts = {"trend": (2 * shop - 1) * step / 20, "week": 3 * np.sin(math.tau * step / 7 + shop)}
    f, day = 50 * shop + sum(parts.values()), pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "D")
    return pd.DataFrame(
        {"shop": np.array(["a", "=b"])[shop], "day": day, "y": rng.normal(f, 0.3), "f": f} | parts
    )


ROWS = seasonal()
PAST, FUTURE = ROWS[ROWS["day"] < "2024-04-01"], ROWS[ROWS["day"] >= "2024-04-01"]
MODEL = pt.Biases(series=Trend() + Periodic("7 days", harmonics=2))


def observed(rows):
    return pt.Observations.from_frame(rows, ["shop"], "y", "day")


@pytest.fixture(scope="module")
def posterior():
    return pt.fit(MODEL, observed(PAST))


def test_a_season_and_a_trend_are_forecast_and_told_apart(posterior, tmp_path):
    posterior.save(tmp_path / "model")
    table = pt.load(tmp_path / "model").forecast(19)
    assert list(table) == ["shop", "day", "mean", "std", "lower", "upper", "mean_std"]
    both = table.merge(FUTURE, on=["shop", "day"])
    assert len(both) == len(table) == 38 and rmse(both["mean"], both["y"]) < 1.3 * 0.3
    assert 0.8 < posterior.score(FUTURE)["coverage"] <= 1
    trend, week = (column for _, column in posterior.components(ROWS).items())
    assert rmse(week, ROWS["week"]) < 0.1 and (trend - ROWS["trend"]).groupby(ROWS["shop"]).std().max() < 0.15
    assert pt.load(tmp_path / "model").model == MODEL


def test_a_sampler_and_a_stream_forecast_as_cmm_does():
    """With its kernel given and no offsets, the model is linear, and so all three are exact."""
    kernel = Trend(lengthscale="300D", std=1.0) + Periodic("7D", harmonics=1, lengthscale=1.0, std=0.1)
    model = pt.Biases(bias=False, series=kernel, likelihood=pt.likelihoods.Gaussian(precision=100.0))
    rows, data = (
        pd.concat([ROWS[::25], ROWS[:1].assign(shop="new")]),
        observed(PAST.sample(frac=1, random_state=0)),
    )
    exact = pt.fit(model, data).predict(rows)
    assert_allclose(
        quick_fit(model, data, pt.infer.ADF(batch_size=50)).predict(rows), exact, rtol=1e-3, atol=1e-3
    )
    sampled = quick_fit(model, data, pt.infer.Gibbs(warmup=0, draws=150, chains=1))
    found, joint = sampled.predict(rows), sampled.sample(rows, 150, of="mean")
    assert (abs(found["mean"] - exact["mean"]) < 0.35 * exact["mean_std"]).all()
    assert_allclose([found["mean_std"], joint.std(0)], [exact["mean_std"]] * 2, rtol=0.25)


def test_a_forecast_goes_on_from_an_update_and_at_any_frequency(posterior):
    updated = posterior.copy()
    updated.update(FUTURE[:3].assign(shop="new"))
    assert updated.forecast(1)[["shop", "day"]].astype(str).to_numpy().tolist()[-1] == ["new", "2024-04-04"]
    for freq, second in (("12h", "2024-04-01"), ("MS", "2024-05-01"), (pd.Timedelta(days=2), "2024-04-04")):
        assert posterior.forecast(2, freq)["day"][1] == pd.Timestamp(second)
    months = ROWS[:12].assign(day=pd.date_range("2023-01-31", periods=12, freq="ME"))
    assert quick_fit(pt.CP(1, core=Matern()), observed(months)).forecast(2)["day"][1] == pd.Timestamp(
        "2024-02-29"
    )


def test_scores_by_label_are_those_of_its_rows(posterior):
    table = posterior.score(FUTURE, by="shop")
    assert table.loc["a"].to_dict() == pytest.approx(posterior.score(FUTURE.query("shop == 'a'")))
    assert len(posterior.score(FUTURE, by="day")) == 19


def test_rolling_origins_have_the_naive_forecasts_beside_them():
    table = pt.compare({"ours": MODEL}, observed(ROWS), CMM(sweeps=6), folds=2, horizon=10).set_index(
        ["model", "fold"]
    )
    y = ROWS["y"].to_numpy().reshape(2, -1)
    assert table.loc[("last value", 0), "rmse"] == pytest.approx(rmse(y[:, 90:100], y[:, 89:90]))
    assert table.loc[("seasonal naive", 1), "rmse"] == pytest.approx(
        rmse(y[:, 100:], y[:, 93 + np.arange(10) % 7])
    )
    assert table["rmse"].groupby("model").mean().idxmin() == "ours"


def test_the_plots_show_the_forecast_and_its_parts(posterior):
    fan = pt.plot.forecast(posterior, {"shop": "a"}, 14, ROWS).axes[0]
    assert_allclose(fan.lines[0].get_ydata(), posterior.forecast(14).query("shop == 'a'")["mean"])
    assert len(fan.collections) == 4 and len(pt.plot.components(posterior, {"shop": "a"}).axes) == 2


def test_the_command_line_forecasts(posterior, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PAST.to_csv("past.csv", index=False)
    parts = '[{type = "Trend"}, {type = "Periodic", period = "7 days", harmonics = 2}]'
    (tmp_path / "m.toml").write_text(f'type = "Biases"\nseries = {{type = "Sum", parts = {parts}}}')
    assert (
        main(
            [
                "fit",
                "past.csv",
                "--modes",
                "shop",
                "--time",
                "day",
                "--value",
                "y",
                "--model",
                "m.toml",
                "--out",
                "model",
            ]
        )
        == 0
    )
    assert main(["forecast", "model", "--horizon", "3"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(printed["mean"], posterior.forecast(3)["mean"], atol=1e-6)
    assert printed["shop"][0] == "'=b" and printed["day"][0] == "2024-04-01"


def test_a_period_that_the_times_cannot_show_is_warned_of():
    with pytest.warns(pt.FitWarning) as said:
        pt.fit(pt.Biases(series=Periodic(7)), observed(PAST), CMM(sweeps=1))
    assert any("period of 7 seconds is under twice the usual gap" in str(each.message) for each in said)


def field(entries=900):
    rng = np.random.default_rng(0)
    x, year = rng.integers(25, size=entries) / 4, rng.integers(1990, 2020, entries)
    f = np.sin(x) * np.cos(year / 4) + (year - 2005) / 15
    return pd.DataFrame({"x": x, "year": year, "y": rng.normal(f, 0.1), "f": f})


@pytest.mark.parametrize("model", [pt.CP(2, factors=Smooth()), pt.zoo.FunBaT(2)], ids=repr)
def test_a_coordinate_never_seen_is_interpolated_and_a_far_one_is_unsure(model, tmp_path):
    rows = field()
    held = rows["year"] % 5 == 2
    posterior = quick_fit(model, pt.Observations.from_frame(rows[~held], ["x", "year"], "y"), CMM(sweeps=20))
    between = posterior.predict(rows[held])
    assert rmse(between["mean"], rows["f"][held]) < 0.06
    assert posterior.predict(rows[held].assign(year=2060))["mean_std"].mean() > 5 * between["mean_std"].mean()
    assert list(posterior.factor("year").mean.index) == sorted(set(rows["year"][~held]))
    posterior.save(tmp_path / "model")
    assert_frame_equal(pt.load(tmp_path / "model").predict(rows[held]), between)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Matern() + pt.priors.ARD(), "only kernels add"),
        (lambda: Periodic("7"), "text with no unit"),
        (lambda: Periodic(-1), "period"),
        (lambda: pt.fit(pt.CP(1, factors=Smooth()), observed(PAST)), "numbers or dates, and mode 'shop'"),
        (
            lambda: pt.fit(pt.CP(40, factors=Periodic("7D", harmonics=20)), observed(PAST)),
            "state of 1,640 numbers",
        ),
        (lambda: quick_fit(pt.Biases(), observed(PAST)).forecast(3), "does not vary with time"),
        (lambda: quick_fit(MODEL, observed(PAST), CMM(sweeps=1)).forecast(3, "often"), "freq 'often'"),
        (lambda: pt.compare({"a": MODEL}, observed(PAST), horizon=50), "leave none"),
        (lambda: pt.Observations.from_frame(PAST, ["shop"], "y"), "one beside a time"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(pt.DataError, match=message):
        mistake()
