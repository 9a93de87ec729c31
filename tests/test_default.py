"""The default fit is right on small, ordinary tables, or says that it is not."""

import warnings

import battery
import numpy as np
import pandas as pd
import pytest
import torch
from planted import varied

import pyrotensor as pt
from pyrotensor.infer.default import default_method
from pyrotensor.infer.mcmc.mixing import mixing
from pyrotensor.models.bound import bind
from pyrotensor.ops.offsets import held_out_offsets
from pyrotensor.predict import held_out
from tests.helpers import quick_fit, rmse


@pytest.fixture(autouse=True)
def no_warning_but_those_expected():
    with warnings.catch_warnings(action="error", category=pt.FitWarning):
        yield


def table(cells, shape=(40, 30, 20), rank=3, replicates=1, offsets=0.0, signal=1.0, seed=0):
    """Training rows, and rows of other cells."""
    rng = np.random.default_rng(seed)
    factors = [rng.normal(size=(size, rank)) for size in shape]
    index = np.unravel_index(rng.choice(np.prod(shape), cells + 1000, replace=False), shape)
    f = signal * np.prod([own[i] for own, i in zip(factors, index, strict=True)], 0).sum(1)
    frame = pd.DataFrame(dict(enumerate(index))).assign(f=f + offsets * rng.normal(size=shape[0])[index[0]])
    frame = frame.loc[[*np.tile(np.arange(cells), replicates), *range(cells, cells + 1000)]]
    frame["y"] = frame["f"] + 0.3 * rng.normal(size=len(frame))
    return frame[:-1000], frame[-1000:]


def observed(frame, time=None):
    return pt.Observations.from_frame(frame, [mode for mode in (0, 1, 2) if mode in frame], "y", time)


def error(posterior, test):
    return rmse(posterior.predict(test)["mean"], test["f"])


def test_the_options_repeat_the_fit_and_the_summary_says_why_it_was_sampled(tmp_path):
    train, test = table(600)
    posterior = pt.fit(pt.CP(3), observed(train), seed=3)
    assert posterior.options.chains >= 4 and error(posterior, test) < 0.45
    again = quick_fit(posterior.model, observed(train), posterior.options, seed=3)
    pd.testing.assert_frame_equal(again.predict(test), posterior.predict(test), check_exact=True)
    posterior.save(tmp_path / "fit")
    loaded = pt.load(tmp_path / "fit")
    assert loaded.options == posterior.options and "R-hat" in loaded.summary()
    assert "The default is gibbs, because 600 entries are few enough" in loaded.summary()
    assert "The default" not in again.summary()


@pytest.mark.parametrize(
    ("model", "cells", "method"),
    [
        (pt.CP(3), 3000, "gibbs"),
        (pt.Tucker(2, likelihood=pt.likelihoods.Probit()), 3000, "gibbs"),
        (pt.Biases(), 3000, "cmm"),
        (pt.CP(3, factors=pt.priors.Laplace()), 3000, "cmm"),
        (pt.CP(20), 60_000, "ep"),
        (pt.Tucker(8), 60_000, "cmm"),
        (pt.CP(3, likelihood=pt.likelihoods.Logistic()), 60_000, "ep"),
        (pt.CP(3, likelihood=pt.likelihoods.Poisson()), 60_000, "cmm"),
    ],
    ids=repr,
)
def test_the_choice_depends_on_neither_the_values_nor_the_machine(model, cells, method, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", None)
    rows = table(cells, (400, 300, 200))[0]
    for values in (rows["y"] > 0, rows["y"] > 8):  # the latter have heavy tails
        assert default_method(bind(model, observed(rows.assign(y=1.0 * values)))[1]).method.name == method


def test_the_check_by_fits_of_its_own_never_sees_its_cells(monkeypatch):
    train, seen = table(300)[0], []
    original = held_out.silent_fit
    monkeypatch.setattr(held_out, "silent_fit", lambda *a, **k: seen.append(len(a[2])) or original(*a, **k))
    train["y"] = np.random.default_rng(0).normal(size=300)
    check = held_out.measured(pt.CP(8), pt.infer.CMM(sweeps=3), bind(pt.CP(8), observed(train))[0])
    assert seen == [270] * 3 and check.cells == 90 and check.rmse > 0.85


def test_replicates_of_few_cells_show_the_interactions_and_are_sampled():
    train, test = table(600, replicates=5)
    posterior = pt.fit(pt.CP(3), observed(train))
    assert posterior.method == "gibbs" and error(posterior, test) < 0.3
    assert 0.85 < posterior.score(test)["coverage"] < 0.95


def quiet_default(model, data):
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(model, data)


def test_cells_that_are_too_few_predict_nearly_as_the_biases_do_and_say_so():
    train, test = table(200)
    posterior = quiet_default(pt.CP(3), observed(train))
    biases = error(pt.fit(pt.Biases(), observed(train)), test)
    assert error(posterior, test) < 1.15 * biases  # chains of 4,500 sweeps have 1.08
    assert posterior.score(test)["coverage"] > 0.85 and "nothing beyond the offsets" in posterior.summary()


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("seed", [1054, 1118])
def test_no_single_draw_sets_the_mean_of_a_count(seed):
    recipe, rank, _ = varied(rng := np.random.default_rng([14, seed]), 30_000)
    rows, model = recipe(rng), pt.CP(rank, likelihood=pt.likelihoods.Poisson())
    largest = quiet_default(model, rows.train).predict(rows.test)["mean"].max()
    assert largest < 10 * rows.test["truth"].max()  # from two to seven times, by the fit's seed


@pytest.mark.long
def test_counts_in_few_repeated_cells_find_the_optimum():
    recipe, rank, _ = varied(rng := np.random.default_rng([14, 3230]), 30_000)
    rows = recipe(rng)
    posterior = quiet_default(pt.CP(rank, likelihood=pt.likelihoods.Poisson()), rows.train)
    assert rmse(posterior.predict(rows.test)["mean"], rows.test["truth"]) < 0.6 * rows.test["truth"].std()


def test_many_cells_with_no_interactions_are_not_called_few():
    with pytest.warns(pt.FitWarning, match="collapsed: the other terms explain all"):
        pt.fit(pt.CP(1), observed(table(1000, (12, 10, 20), signal=0.0)[0]), "cmm")


@pytest.mark.parametrize("method", [None, "ep", "adf"])
def test_large_offsets_hide_no_interaction(method):
    train, test = table(3000, offsets=100.0)
    posterior = pt.fit(pt.CP(3), observed(train), method)
    within = 0.2 if method == "adf" else 0.13  # a stream has from 0.11 to 0.18, by the table
    assert error(posterior, test) < within and posterior.predict(test)["std"].mean() < 0.23 + within


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", ["ep", "adf"])
@pytest.mark.parametrize("bias", [True, False])
def test_a_constant_is_predicted_tightly(method, bias):
    ones = pt.Observations.from_dense(np.ones((8, 7, 6)))
    predictions = quick_fit(pt.CP(3, bias=bias), ones, method).predict(ones)
    assert abs(predictions["mean"] - 1).max() < 0.01 and predictions["std"].max() < 0.1


def test_a_constant_series_among_large_ones_is_predicted_tightly():
    train, test = (
        own.assign(y=np.where(own[0] == 0, 5, 1000 + 100 * own["y"])) for own in table(900, (10, 200), rank=1)
    )
    model = pt.CP(1, likelihood=pt.likelihoods.Gaussian(by=0))
    predictions = quick_fit(model, observed(train)).predict(test[test[0] == 0])
    assert abs(predictions[["lower", "upper"]] - 5).max(axis=None) < 0.01


@pytest.mark.long
def test_a_young_stream_ends_as_one_fit_does_and_survives_a_file(tmp_path):
    train, test = table(5000)
    posterior = quick_fit(pt.CP(3), observed(train[:300]))
    posterior.save(tmp_path / "young")
    for stream in (posterior, pt.load(tmp_path / "young")):
        stream.update(train[300:4000])
        stream.update(train[4000:])
        assert error(stream, test) < 1.2 * error(pt.fit(pt.CP(3), observed(train)), test)


def trend(entries=1200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({0: rng.integers(8, size=entries), 1: rng.integers(6, size=entries)})
    frame["t"] = np.arange(entries)
    frame["f"] = rng.normal(size=8)[frame[0]] * rng.normal(size=6)[frame[1]] + frame["t"] / 400
    return frame.assign(y=frame["f"] + 0.3 * rng.normal(size=entries))


@pytest.mark.long
def test_a_young_stream_keeps_up_with_a_trend():
    frame, model = trend(), pt.CP(1, bias=pt.priors.Matern())
    posterior = pt.fit(model, observed(frame[:200], "t"))
    with warnings.catch_warnings(action="ignore"):
        for start in range(200, len(frame), 100):
            posterior.update(frame[start : start + 100])
    assert error(posterior, frame[-300:]) < 2 * error(pt.fit(model, observed(frame, "t")), frame[-300:])


def test_a_stream_that_falls_behind_says_so_once():
    train, test = table(3000)
    posterior = pt.fit(pt.CP(3), observed(train), "adf")
    posterior.update(test[:300])
    assert posterior.diagnostics()["coverage"] > 0.85
    with pytest.warns(pt.FitWarning, match="latest rows.*forget="):
        posterior.update(test[300:700].assign(y=test["y"][300:700] + 2))
    posterior.update(test[700:].assign(y=test["y"][700:] + 2))
    assert posterior.diagnostics()["coverage"] < 0.7


def test_a_likelihood_that_is_too_narrow_is_named():
    train = table(3000, rank=1)[0]
    train["y"] = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(4 + train["f"] / 4)))
    with pytest.warns(pt.FitWarning) as warned:
        pt.fit(pt.Biases(likelihood=pt.likelihoods.Poisson()), observed(train))
    assert "scatter more than the likelihood allows" in str(warned[-1].message)
    pt.fit(pt.Biases(likelihood=pt.likelihoods.NegativeBinomial()), observed(train))


@pytest.mark.sampled(every=6)
@pytest.mark.parametrize(
    "method", ["cmm", "ep", "adf", pt.infer.SVI(steps=100), pt.infer.Gibbs(warmup=10, draws=40)], ids=str
)
def test_each_method_knows_its_error_on_other_cells(method, tmp_path):
    train, test = table(4000)
    posterior = quick_fit(pt.CP(3), observed(train), method)
    figures, scores = posterior.diagnostics(), posterior.score(test)
    assert figures["rmse"] == pytest.approx(scores["rmse"], rel=0.1)
    assert figures["coverage"] == pytest.approx(scores["coverage"], abs=0.04)
    assert figures["biases_rmse"] == pytest.approx(test["y"].std(), rel=0.2)
    posterior.save(tmp_path / "fit")
    pd.testing.assert_series_equal(pt.load(tmp_path / "fit").diagnostics(), figures)


@pytest.mark.long
def test_a_fit_that_is_bent_to_its_cells_is_measured_on_others():
    train, test = table(300, replicates=5)
    posterior = quick_fit(pt.CP(3), observed(train), "cmm")
    assert posterior.score(train)["rmse"] < 0.5 * posterior.score(test)["rmse"]
    assert posterior.diagnostics()["rmse"] > 0.7 * posterior.score(test)["rmse"]


def test_held_out_offsets_never_see_their_own_entries():
    torch.manual_seed(0)
    labels, chosen = torch.randint(20, (600,)), torch.arange(60)
    offsets = 5 * torch.randn(20).double()[labels]
    values = offsets + 0.1 * torch.randn(600)
    values[:60] += 3
    predicted = held_out_offsets(values, [(labels, 20)], chosen, 0 * chosen, 1)
    assert (predicted - offsets[:60]).abs().max() < 0.1


@pytest.mark.long
def test_converged_means_that_collinear_components_have_stopped():
    rng = np.random.default_rng(0)
    factors = [1 + 0.35 * rng.normal(size=(size, 3)) for size in (30, 12, 10)]
    data = pt.Observations.from_dense(np.einsum("ir,jr,kr->ijk", *factors) + rng.normal(0, 0.2, (30, 12, 10)))
    posterior = pt.fit(pt.CP(3, bias=False), data, "cmm")
    longer = quick_fit(pt.CP(3, bias=False), data, pt.infer.CMM(sweeps=1000))
    np.testing.assert_allclose(posterior.core().mean, longer.core().mean, rtol=0.05)


def test_r_hat_sees_a_narrow_chain_as_arviz_does():
    arviz = pytest.importorskip("arviz")
    draws = np.random.default_rng(0).normal(size=(4, 500)) * np.array([[1], [1], [1], [0.1]])
    assert mixing(draws[..., None])["r_hat"][0] == pytest.approx(float(arviz.rhat(draws)), abs=0.002)
    assert arviz.rhat(draws) > 1.2


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_a_slice_of_the_battery(seed):
    row = battery.judged(seed)
    assert row["passed"], row
