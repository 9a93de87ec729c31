"""A likelihood's field that holds a decomposition."""

import typing

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, planted, quick_fit
from tests.user_parts import Noisy

FRAME = planted(entries=1500).assign(std=lambda own: np.exp(0.5 * own["day"].str[3:].astype(int) - 2.5))
FRAME["y"] = np.random.default_rng(0).normal(FRAME["f"], FRAME["std"])
DATA = pt.Observations.from_frame(FRAME, MODES, "y")


@pytest.fixture(scope="module")
def noisy():
    return quick_fit(pt.CP(2, likelihood=Noisy()), DATA)


def test_each_rows_interval_has_its_own_noise(noisy):
    rows = FRAME[:300]
    predictions = noisy.predict(rows)
    assert np.median(abs(np.log(predictions["std"] / rows["std"]))) < 0.1
    best = -scipy.stats.norm.logpdf(rows["y"], rows["f"], rows["std"]).mean()
    assert noisy.score(rows)["nll"] == pytest.approx(best, abs=0.06)


def test_intervals_and_the_log_score_are_those_of_the_draws_where_both_predictors_are_vague(noisy):
    row = FRAME[:1].assign(day="new")
    with pytest.warns(match="no label in column 'day'"):
        predictions, draws, score = noisy.predict(row), noisy.sample(row, 4000)[:, 0], noisy.score(row)
    assert_allclose(
        [(draws < predictions[end].item()).mean() for end in ("lower", "upper")], [0.05, 0.95], atol=0.015
    )
    assert score["nll"] == pytest.approx(
        -scipy.stats.gaussian_kde(draws, 0.1).logpdf(row["y"]).item(), abs=0.15
    )


def test_the_part_is_read_as_a_posterior_is(noisy):
    offsets = noisy["spread"].bias("day").mean
    assert_allclose(offsets - offsets.mean(), 0.5 * (np.arange(6) - 2.5), atol=0.15)
    with pytest.raises(pt.DataError, match="no factor"):
        noisy["spread"].factor("day")
    with pytest.raises(pt.DataError, match="'sprd'; choose from 'spread'"):
        noisy["sprd"]


def test_a_part_with_factors_has_its_own():
    model = pt.CP(2, likelihood=Noisy(pt.Tucker(1, bias=False)))
    posterior = quick_fit(model, DATA, pt.infer.CMM(sweeps=1))
    assert posterior["spread"].core().mean.shape == (1, 1, 1)
    assert isinstance(posterior["spread"].factor("user").mean, pd.DataFrame)
    assert (posterior.factor("user").mean.shape, posterior["spread"].factor("user").mean.shape) == (
        (14, 2),
        (14, 1),
    )
    assert pt.Decomposition.from_dict(model.to_dict(), [Noisy]) == model


@pytest.mark.parametrize(
    "part", [pt.Biases(likelihood=pt.likelihoods.Poisson()), pt.LatentClass(2)], ids=repr
)
def test_a_part_has_no_likelihood_of_its_own(part):
    with pytest.raises(pt.DataError, match="spread must be a decomposition with a predictor"):
        pt.CP(2, likelihood=Noisy(part))


def test_fit_and_load_say_what_they_return():
    assert all(typing.get_type_hints(own)["return"] is pt.Posterior for own in (pt.fit, pt.load))


def test_arviz_gets_the_parts_sites_with_their_labels(noisy):
    offsets = noisy.to_arviz(draws=200).posterior["spread.bias_day"].mean(("chain", "draw")).to_series()
    assert_allclose(offsets, noisy["spread"].bias("day").mean[offsets.index], atol=0.02)


def test_a_label_whose_values_are_all_the_same_does_not_start_without_noise():
    frame = planted(entries=1500)
    frame["y"] = frame["y"].where(frame["day"] != "day0", 0.0)
    data = pt.Observations.from_frame(frame, MODES, "y")
    posterior = quick_fit(pt.CP(2, likelihood=Noisy()), data, pt.infer.CMM(sweeps=2))
    assert posterior.score(data)["rmse"] < frame["y"].std()
    assert posterior["spread"].bias("day").mean.min() > -10
