"""`NonNegative`, `Laplace` and `Horseshoe`."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.distributions.half_line import HalfNormal, Laplace, half_line
from pyrotensor.distributions.horseshoe import Horseshoe
from tests.helpers import SHORT, quick_fit, rmse

ONE = torch.ones((), dtype=torch.float64)
KINDS = [HalfNormal(0.7 * ONE), Laplace(0.3 * ONE, 0.7 * ONE), Horseshoe(0.3 * ONE, 2 * ONE)]


@pytest.mark.parametrize("fn", KINDS, ids=lambda fn: type(fn).__name__)
@pytest.mark.parametrize(("precision", "shift"), [(0.5, 0.0), (1.0, 3.0), (40.0, -30.0), (9.0, -150.0)])
def test_the_product_with_a_gaussian_is_that_of_a_dense_sum(fn, precision, shift):
    w = (torch.arange(0 if isinstance(fn, HalfNormal) else -300_000, 300_000).double() + 0.5) * 1e-4
    mass = fn.log_prob(w) + shift * w - precision * w**2 / 2
    mean = mass.softmax(0) @ w
    dense = mass.logsumexp(0) + np.log(1e-4), mean, mass.softmax(0) @ (w - mean) ** 2
    assert_allclose(fn.tilted(precision * ONE, shift * ONE), dense, rtol=1e-3, atol=1e-5)


def test_far_below_zero_a_half_line_is_an_exponential():
    assert_allclose(half_line(1e-12 * ONE, -2 * ONE), [np.log(0.5), 0.5, 0.25], rtol=1e-9)


def test_the_horseshoe_has_its_std_and_most_of_its_mass_far_within_it():
    torch.manual_seed(0)
    draws = KINDS[2].sample((400_000,)) - 0.3
    assert draws.std() == pytest.approx(2, rel=0.05) and draws.abs().median() < 0.2


def non_negative():
    rng = np.random.default_rng(0)
    truth = [rng.exponential(size=(n, 3)) * (rng.random((n, 3)) < 0.7) for n in (14, 12, 10)]
    f = np.einsum("ir,jr,kr->ijk", *truth)
    y = np.where(rng.random(f.shape) < 0.5, f + 0.1 * f.std() * rng.normal(size=f.shape), np.nan)
    return pt.Observations.from_dense(y), truth


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", [SHORT["cmm"], SHORT["ep"], pt.infer.Gibbs(warmup=10, draws=20, chains=1)])
def test_non_negative_factors_are_found_and_no_mean_is_below_zero(method):
    data, truth = non_negative()
    posterior = quick_fit(pt.CP(3, factors=pt.priors.NonNegative(), bias=False), data, method)
    assert data.values.min() < 0 <= posterior.to_dense().mean.min()
    assert all((posterior.factor(mode).mean >= 0).all(axis=None) for mode in data.modes)
    assert posterior.predict(data.to_frame()[:5].assign(mode0=[0, 1, 2, 3, 99]))["mean"].min() >= 0
    assert pt.align(posterior, dict(zip(data.modes, truth, strict=True))).score > 0.95


def test_heavy_tails_gain_where_few_offsets_are_large_whatever_their_scale():
    rng = np.random.default_rng(0)
    truth = 50 * rng.normal(size=400) * (rng.random(400) < 0.1)
    rows = pd.DataFrame({"gene": np.arange(400).repeat(3), "run": np.tile(np.arange(3), 400)})
    data = pt.Observations.from_frame(
        rows.assign(y=truth[rows["gene"]] + 10 * rng.normal(size=1200)), ["gene", "run"], "y"
    )
    gaussian, laplace, horseshoe = (
        rmse(quick_fit(pt.Biases(bias=prior), data, SHORT["cmm"]).bias("gene").mean, truth)
        for prior in (pt.priors.ARD(), pt.priors.Laplace(), pt.priors.Horseshoe())
    )
    assert horseshoe < 0.8 * laplace and laplace < 0.95 * gaussian


def test_rows_that_meet_one_column_each_keep_their_scale():
    rng = np.random.default_rng(0)
    broods = rng.integers(100, size=300)
    rates = rng.lognormal(0, 2, 100)[broods] * np.array([1, 5, 0.2])[broods % 3]
    rows = pd.DataFrame({"brood": broods, "year": broods % 3, "y": rng.poisson(rates)})
    model = pt.CP(3, factors=pt.priors.NonNegative(), likelihood=pt.likelihoods.Poisson())
    posterior = quick_fit(model, pt.Observations.from_frame(rows, ["brood", "year"], "y"), SHORT["cmm"])
    assert posterior.history["elbo"].max() < 0 and posterior.beliefs["factor_brood"].mean.max() < 10
    assert rmse(posterior.predict(rows)["mean"], rates) < 0.1 * rates.std()
