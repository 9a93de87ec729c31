"""Weights and exposures, from the table to the predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EP, NUTS, SVI, Gibbs
from pyrotensor.likelihoods import Binomial, NegativeBinomial, Poisson, Probit
from pyrotensor.models.biases import Mean
from tests.helpers import MODES, planted, quick_fit, rmse

RNG = np.random.default_rng(0)
FRAME = planted(entries=900).assign(w=RNG.integers(4, size=900), days=RNG.integers(1, 30, size=900))
FRAME["count"] = RNG.poisson(FRAME["days"] * np.exp(FRAME["f"] / 3))
REPEATED = FRAME.loc[FRAME.index.repeat(FRAME["w"])]


def table(frame, value="y", **columns):
    return pt.Observations.from_frame(frame, MODES, value, **columns)


@pytest.mark.parametrize(
    ("value", "likelihood"), [("y", pt.likelihoods.Gaussian(1.0)), ("hit", Probit()), ("count", Poisson())]
)
def test_without_a_learned_noise_a_weight_of_two_is_the_row_twice(value, likelihood):
    model = pt.Biases(likelihood=likelihood)
    weighted = quick_fit(model, table(FRAME, value, weight="w"), CMM(sweeps=25))
    repeated = quick_fit(model, table(REPEATED, value), CMM(sweeps=25))
    moments = (each.predict(FRAME[MODES])[["mean", "std", "mean_std"]] for each in (weighted, repeated))
    assert_allclose(*moments, rtol=0.01, atol=0.002)
    assert weighted.score(FRAME) == pytest.approx(weighted.score(REPEATED.drop(columns="w")))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "method",
    [
        None,
        CMM(),
        EP(sweeps=15),
        ADF(),
        SVI(steps=100),
        Gibbs(warmup=5, draws=30),
        NUTS(warmup=15, draws=15, chains=1),
    ],
    ids=lambda method: getattr(method, "_name", "default"),
)
@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_every_method_follows_the_heavier_rows(method):
    """Each cell has a 0 of weight 1 and a 1 of weight 3."""
    frame = pd.concat([FRAME[:400].assign(y=0.0, w=1), FRAME[:400].assign(y=1.0, w=3)])
    posterior = pt.fit(pt.Biases(), table(frame, weight="w"), method)
    assert posterior.predict(FRAME[:60])["mean"].mean() == pytest.approx(0.75, abs=0.06)


def test_an_update_reads_the_weights_and_a_saved_fit_remembers_their_column(tmp_path):
    quick_fit(pt.Biases(likelihood=pt.likelihoods.Gaussian(1.0)), table(FRAME, weight="w"), "adf").save(
        tmp_path / "model"
    )
    weighted, repeated = pt.load(tmp_path / "model"), pt.load(tmp_path / "model")
    new = FRAME[:200].assign(y=FRAME["y"] + 0.5)
    weighted.update(new)
    repeated.update(new.loc[new.index.repeat(new["w"])].drop(columns="w"))
    assert_allclose(weighted.predict(FRAME[MODES])["mean"], repeated.predict(FRAME[MODES])["mean"], atol=0.02)


def test_means_of_groups_get_error_bars_for_their_size():
    frame = planted(entries=2000, noise=0.0).assign(n=np.random.default_rng(1).choice([1, 4, 50], 2000))
    frame["y"] += np.random.default_rng(2).normal(size=2000) / np.sqrt(frame["n"])
    train, test = frame[:800].drop_duplicates(MODES), frame[800:]
    posterior = pt.fit(pt.CP(2), table(train, weight="n"), "cmm")
    predictions = posterior.predict(test)
    inside = (predictions["lower"] <= test["y"]) & (test["y"] <= predictions["upper"])
    assert inside.groupby(test["n"]).mean().between(0.84, 0.96).all()
    assert posterior.predict(test[MODES])["std"].mean() == pytest.approx(1, abs=0.15)
    assert rmse(predictions["mean"], test["f"]) < 0.6 * rmse(
        quick_fit(pt.CP(2), table(train), "cmm").predict(test)["mean"], test["f"]
    )


@pytest.mark.parametrize("column", ["weight", "exposure"])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_a_bad_amount_is_refused_with_its_row(column, bad):
    with pytest.raises(pt.DataError, match="'days', row 7"):
        table(FRAME.assign(days=FRAME["days"].mask(FRAME.index == 7, bad)), "count", **{column: "days"})


def test_a_row_of_weight_zero_is_absent_and_a_split_keeps_the_rest():
    data = table(FRAME, weight="w")
    assert len(data) == (FRAME["w"] > 0).sum()
    both = pd.concat([part.to_frame() for part in data.split()]).sort_index()
    assert_allclose(both["w"], FRAME["w"][FRAME["w"] > 0])


@pytest.mark.parametrize("likelihood", [Poisson(), NegativeBinomial()])
def test_an_exposure_multiplies_the_rate(likelihood):
    posterior = quick_fit(
        pt.CP(2, likelihood=likelihood), table(FRAME, "count", exposure="days"), CMM(sweeps=15)
    )
    rates = posterior.predict(FRAME[MODES])["mean"]
    assert rmse(rates, np.exp(FRAME["f"] / 3)) < 0.15
    assert_allclose(posterior.predict(FRAME)["mean"], rates * FRAME["days"], rtol=1e-6)
    assert (posterior.predict(FRAME[:3].assign(days=0))["upper"] == 0).all()
    for needs_it in (posterior.score, posterior.update):
        with pytest.raises(pt.DataError, match="exposures, in column 'days'"):
            needs_it(FRAME.drop(columns="days"))


@pytest.mark.parametrize(
    ("likelihood", "frame", "exposure", "message"),
    [
        (pt.likelihoods.Gaussian(), FRAME, "days", "takes no exposure"),
        (Binomial(), FRAME, None, "name the column of trials"),
        (Binomial(), FRAME, "days", "more successes than the row has trials"),
        (Binomial(), FRAME.assign(days=999.5), "days", "'days', row 0: 999.5 is not a whole number"),
    ],
)
def test_an_exposure_that_does_not_suit_is_refused(likelihood, frame, exposure, message):
    with pytest.raises(pt.DataError, match=message):
        pt.fit(pt.Biases(likelihood=likelihood), table(frame, "count", exposure=exposure))


def test_compare_scores_by_the_weights():
    train, test = table(FRAME, weight="w").split()
    scores = pt.compare({"cp": pt.CP(1)}, (train, test), "cmm").set_index("model")
    mean = float(pt.fit(Mean(), train, "cmm").predict(FRAME[:1])["mean"].iloc[0])
    expected = np.average((test.values - mean) ** 2, weights=test.to_frame()["w"]) ** 0.5
    assert scores.loc["mean", "rmse"] == pytest.approx(expected, rel=1e-4)
