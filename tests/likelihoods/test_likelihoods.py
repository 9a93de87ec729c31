from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyrotensor as pt
from pyrotensor.distributions import Probit
from pyrotensor.likelihoods.predictive import OverPredictor
from tests.helpers import MODES, Logistic, planted, quick_fit, rmse

METHODS = {"cmm": pt.infer.CMM(sweeps=10), "ep": pt.infer.EP(sweeps=10)}


class Counts(pt.likelihoods.Likelihood):
    def distribution(self, predictor):
        return dist.Poisson(predictor.exp())


@dataclass(frozen=True)
class Heavy(pt.likelihoods.Likelihood):
    df: float = 3.0

    def distribution(self, predictor):
        return dist.StudentT(self.df, predictor, pyro.sample("precision", dist.Gamma(1.0, 0.1)).rsqrt())


def predict(frame, values, model):
    data = pt.Observations.from_frame(frame.assign(y=values), MODES, "y")
    return quick_fit(model, data).predict(frame)


@pytest.mark.parametrize("likelihood", [pt.likelihoods.Probit(), Logistic()], ids=repr)
def test_each_spelling_of_yes_and_no_gives_the_same_fit(frame, likelihood):
    frame = frame[:200]
    model, hit = pt.models.Biases(likelihood=likelihood), frame["hit"]
    expected = predict(frame, hit, model)
    for spelt in (2 * hit - 1, hit == 1, (hit == 1).astype("boolean")):
        pd.testing.assert_frame_equal(predict(frame, spelt, model), expected)


@pytest.mark.parametrize(
    ("likelihood", "bad"),
    [(pt.likelihoods.Probit(), 2), (pt.likelihoods.Probit(), -1), (Counts(), -1), (Counts(), 0.5)],
)
def test_a_value_outside_the_support_is_named(frame, likelihood, bad):
    with pytest.raises(pt.DataError, match=f"column 'y', row 17: {bad} is not"):
        predict(frame, frame["hit"].mask(frame.index == 17, bad), pt.CP(2, likelihood=likelihood))


@pytest.mark.parametrize(("scale", "offset", "bias"), [(1e-9, 0, True), (1e3, 1e9, True), (1e12, 0, False)])
def test_other_units_give_the_same_predictions_in_those_units(frame, scale, offset, bias):
    model = pt.CP(2, bias=bias)
    scaled = predict(frame, scale * frame["y"] + offset, model)
    back = (scaled - [offset, 0, offset, offset, 0]) / scale
    np.testing.assert_allclose(back, predict(frame, frame["y"], model), atol=1e-6)


@pytest.mark.parametrize(
    "given",
    [
        lambda f: dist.Normal(f, 0.5),
        lambda f: dist.Poisson(f.exp()),
        lambda f: dist.StudentT(4.0, f, 0.5),
        lambda f: dist.Gamma(3.0, 3.0 / f.exp()),
        lambda f: dist.Binomial(20, logits=f),
    ],
    ids=["normal", "poisson", "student", "gamma", "binomial"],
)
def test_a_predictive_mixture_agrees_with_monte_carlo(given, float64):
    mean, variance = torch.tensor([-1.0, 0.5, 4.0]), torch.tensor([0.01, 0.3, 0.1])
    with pyro.validation_enabled(False):
        mixture = OverPredictor(given, mean, variance)
        quantiles = {p: mixture.quantile(p) for p in (0.05, 0.95)}
    parts = given(mean + variance.sqrt() * torch.randn(200_000, 3))
    draws = parts.sample()
    torch.testing.assert_close(mixture.mean, draws.mean(0), rtol=0.02, atol=0.01)
    torch.testing.assert_close(mixture.variance, draws.var(0), rtol=0.05, atol=0)
    torch.testing.assert_close(mixture.mean_variance, parts.mean.var(0), rtol=0.05, atol=0)
    for p, quantile in quantiles.items():
        assert ((draws <= quantile).double().mean(0) > p - 0.003).all()
        assert ((draws < quantile).double().mean(0) < p + 0.003).all()


def test_the_probits_predictions_equal_the_mixtures(float64):
    mean, variance = torch.tensor([-1.0, 0.5, 2.0]), torch.tensor([0.01, 0.3, 2.0])
    exact, mixture = (
        pt.likelihoods.Probit().predictive([(mean, variance)], {}, None),
        OverPredictor(Probit, mean, variance),
    )
    for name in ("mean", "variance", "mean_variance"):
        torch.testing.assert_close(getattr(exact, name), getattr(mixture, name))


@pytest.mark.parametrize("method", ["cmm", "ep"])
def test_a_users_count_likelihood_recovers_the_rates(method):
    frame = planted(signal=0.5, bias=0.3)
    rate = np.exp(frame["f"] + 2)
    data = pt.Observations.from_frame(frame.assign(y=np.random.default_rng(0).poisson(rate)), MODES, "y")
    predictions = quick_fit(pt.CP(2, likelihood=Counts()), data, METHODS[method]).predict(frame[:200])
    assert rmse(np.log(predictions["mean"]), np.log(rate[:200])) < 0.15
    assert (predictions[["lower", "upper"]] % 1 == 0).all(axis=None)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", ["cmm", "ep"])
def test_a_users_likelihood_learns_its_own_precision(frame, method):
    y = frame["f"] + 0.25 * np.random.default_rng(0).standard_t(3, len(frame))
    data = pt.Observations.from_frame(frame.assign(y=y), MODES, "y")
    posterior = quick_fit(pt.CP(2, likelihood=Heavy()), data, METHODS[method])
    assert float(posterior.beliefs["precision"].mean) ** -0.5 == pytest.approx(0.25, rel=0.12)
    assert rmse(posterior.predict(frame[:200])["mean"], frame["f"][:200]) < 0.13
