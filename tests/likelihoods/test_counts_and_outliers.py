import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

import pyrotensor as pt
from pyrotensor.likelihoods import NegativeBinomial, Poisson, StudentT
from pyrotensor.likelihoods.predictive import OverPredictor
from tests.helpers import MODES, planted, quick_fit, rmse

RNG, TABLE = np.random.default_rng(0), planted((10, 8, 4), rank=1, entries=1500, signal=0.6, bias=0.3)
RATE = np.exp(TABLE["f"] + 2)
GROSS = (RNG.random(1500) < 0.05) * RNG.choice([-1, 1], 1500) * RNG.uniform(10, 30, 1500)
VALUES = {
    Poisson(): (RNG.poisson(RATE), RATE),
    NegativeBinomial(): (RNG.negative_binomial(6, 6 / (6 + RATE)), RATE),
    StudentT(): (TABLE["y"] + GROSS, TABLE["f"]),
}
RUNS = [
    *((likelihood, pt.Tucker(1), pt.infer.EP(sweeps=10)) for likelihood in VALUES),
    (StudentT(), pt.Neural(1, widths=(12, 12)), "adf"),
    (
        NegativeBinomial(),
        pt.NeuralKernel(1, inducing=12, network=None, factors=pt.priors.Gaussian()),
        pt.infer.SVI(steps=120),
    ),
]


def fit(model, likelihood, method, values=None):
    data = pt.Observations.from_frame(
        TABLE.assign(y=VALUES[likelihood][0] if values is None else values), MODES, "y"
    )
    return quick_fit(type(model)(**vars(model) | {"likelihood": likelihood}), data, method), data


@pytest.mark.parametrize(("likelihood", "model", "method"), RUNS, ids=lambda part: type(part).__name__)
@pytest.mark.long
def test_each_model_and_method_finds_the_means(likelihood, model, method):
    posterior, data = fit(model, likelihood, method)
    predicted, (values, means) = posterior.predict(data.to_frame()[:300]), VALUES[likelihood]
    found, true = np.arcsinh(predicted["mean"]), np.arcsinh(means)  # or the few largest rates decide
    assert rmse(found, true[:300]) < 0.55 * true.std()
    assert 0.83 < ((predicted["lower"] <= values[:300]) & (values[:300] <= predicted["upper"])).mean() < 0.995
    assert (predicted[["lower", "upper"]] % 1 == 0).all(axis=None) == (likelihood != StudentT())


def test_student_recovers_a_tensor_with_gross_outliers_far_better_than_gaussian():
    values, means = VALUES[StudentT()]
    robust, plain = (
        rmse(fit(pt.CP(1), own, pt.infer.EP(sweeps=8), values)[0].predict(TABLE[:200])["mean"], means[:200])
        for own in (StudentT(), pt.likelihoods.Gaussian())
    )
    assert robust < plain / 5


def test_their_own_parameters_are_learned():
    method = pt.infer.EP(sweeps=14)
    counts = fit(pt.CP(1), NegativeBinomial(), method)[0]
    assert float(counts.beliefs["noise_concentration"].mean) == pytest.approx(6, rel=0.2)
    heavy = fit(pt.CP(1), StudentT(), method, TABLE["f"] + 0.2 * RNG.standard_t(4, 1500))[0]
    assert 2 + float(heavy.beliefs["noise_df"].mean) == pytest.approx(4, rel=0.25)


@pytest.mark.parametrize(
    ("likelihood", "cdf"),
    [
        (Poisson(), lambda y, f: scipy.stats.poisson.cdf(y, np.exp(f))),
        (NegativeBinomial(3), lambda y, f: scipy.stats.nbinom.cdf(y, 3, 3 / (3 + np.exp(f)))),
        (StudentT(3, 4), lambda y, f: scipy.stats.t.cdf(y, 3, f, 0.5)),
    ],
    ids=["poisson", "negative binomial", "student"],
)
@pytest.mark.parametrize("probability", [0.05, 0.95])
def test_intervals_are_the_predictive_distributions(likelihood, cdf, probability, float64):
    mean, variance = torch.tensor([-30.0, -1.0, 0.5, 4.0, 9.0]), torch.tensor([1, 0.01, 0.3, 0.1, 1.0])
    with pt.engine.tracing.isolation.Isolated(0, mean.device):
        bound = OverPredictor(likelihood.distribution, mean, variance).quantile(probability).numpy()
    f = mean.numpy() + variance.sqrt().numpy() * scipy.stats.norm.ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    assert (cdf(bound, f).mean(0) > probability - 1e-3).all()
    assert (cdf(bound - 1e-6, f).mean(0) < probability + 1e-3).all()


def test_student_gives_the_same_predictions_in_other_units():
    values, method = VALUES[StudentT()][0], pt.infer.CMM(sweeps=3)
    plain, scaled = (
        fit(pt.CP(1), StudentT(), method, own)[0].predict(TABLE[:9]) for own in (values, 50 * values + 1e4)
    )
    pd.testing.assert_frame_equal((scaled - [1e4, 0, 1e4, 1e4, 0]) / 50, plain, atol=1e-5)


@pytest.mark.parametrize("likelihood", [Poisson(), NegativeBinomial()], ids=repr)
@pytest.mark.parametrize("bad", [-1, 0.5])
def test_a_value_that_is_no_count_is_named(likelihood, bad):
    with pytest.raises(pt.DataError, match=f"row 17: {bad} is not"):
        fit(pt.CP(1), likelihood, None, TABLE["hit"].mask(TABLE.index == 17, bad))


@pytest.mark.long
def test_large_counts_with_no_structure_give_their_mean():
    data = pt.Observations.from_frame(
        TABLE[:200].assign(y=np.random.default_rng(0).poisson(1000, 200)), MODES, "y"
    )
    with pytest.warns(pt.FitWarning, match="collapsed"):
        posterior = pt.fit(pt.CP(2, likelihood=NegativeBinomial()), data)
    assert posterior.predict(TABLE[:50])["mean"].mean() == pytest.approx(1000, rel=0.02)


def test_the_start_does_not_overshoot_on_overdispersed_counts():
    table = planted(entries=1600, signal=0.7, bias=0.3)
    counts = np.random.default_rng(0).negative_binomial(4, 4 / (4 + np.exp(table["f"] + 1.5)))
    posterior = quick_fit(
        pt.CP(2, likelihood=NegativeBinomial()),
        pt.Observations.from_frame(table.assign(y=counts), MODES, "y"),
    )
    assert rmse(np.log(posterior.predict(table[:300])["mean"]), table["f"][:300] + 1.5) < 0.2


@pytest.mark.long
def test_a_sweep_that_runs_away_is_taken_again(benchmarks):
    """From this seed, the second sweep meets rates whose variances are huge."""
    model = pt.CP(4, time_bins=11, likelihood=pt.likelihoods.Hurdle(pt.likelihoods.Poisson()))
    train = pt.datasets.load("dblp-temporal")[0]
    elbo = pt.fit(model, train, pt.infer.CMM(sweeps=6), seed=14).history["elbo"]
    assert elbo.is_monotonic_increasing and elbo.iloc[-1] > -0.2 * len(train)
