"""Stretches and shared errors, against Gaussians and log-normals, for which they have closed forms."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose

from pyrotensor.distributions.gated import Hurdle
from pyrotensor.evaluation import calibration
from pyrotensor.evaluation.scores import Outcomes
from pyrotensor.likelihoods.predictive import Mixture
from pyrotensor.ops.coupling import coupled
from pyrotensor.predict.combined import Stretched

SPREADS = torch.tensor([0.7, 1.0, 2.0], dtype=torch.float64)


def predictive(fn):
    return Mixture(fn, torch.ones(1))


def outcomes(values):
    standard = predictive(dist.Normal(torch.zeros(1, len(values)), 1.0))
    return Outcomes.of(standard, torch.tensor(values), torch.ones(len(values)))


@pytest.mark.parametrize("family", [dist.Normal, dist.LogNormal])
def test_a_stretch_multiplies_the_scale(family, float64):
    inner, exact = family(torch.ones(1, 3), 0.4), family(torch.ones(3), 0.4 * SPREADS)
    ours, values = Stretched(predictive(inner), SPREADS, -np.inf), torch.tensor([0.9, 1.5, 2.5])
    assert_allclose(ours.log_prob(values), exact.log_prob(values), atol=1e-4)
    assert_allclose(ours.ranks(values)[1], exact.cdf(values), atol=1e-5)
    for level in (0.05, 0.5, 0.95):
        assert_allclose(ours.quantile(level), exact.icdf(torch.tensor(level)), rtol=1e-3, atol=1e-3)
    levels = torch.tensor([[0.02], [0.3], [0.9]])
    assert_allclose(ours.moved(inner.icdf(levels), True), exact.icdf(levels), rtol=0.04, atol=0.01)
    held_out = calibration.stretched(Outcomes.of(predictive(inner), values, torch.ones(3)), SPREADS.numpy())
    assert_allclose(held_out.log_prob, ours.log_prob(values))


@pytest.mark.parametrize("spread", [0.5, 3.0])
def test_stretched_draws_keep_their_tails(spread, float64):
    scores = torch.tensor([[-3.5], [0.3], [3.5]])
    ours = Stretched(predictive(dist.Normal(torch.zeros(1, 1), 1.0)), torch.tensor([spread]), -np.inf)
    assert_allclose(ours.moved(scores, True), spread * scores, rtol=0.02)


def test_large_counts_stay_whole_and_small_ones_are_not_stretched(float64):
    inner = dist.Poisson(torch.tensor([[1.0, 400.0]]))
    ours, draws = Stretched(predictive(inner), torch.full((2,), 2.0), -np.inf), inner.sample((4000,))[:, 0]
    moved = ours.moved(draws, True)
    assert torch.equal(moved[:, 0], draws[:, 0]) and not (moved % 1).any()
    assert float(moved[:, 1].std()) == pytest.approx(40, rel=0.05) and ours.quantile(0.95)[0] == 3


@pytest.mark.parametrize("std", [0.6, 1.0, 2.0])
def test_the_spread_is_that_of_the_values(std, float64):
    values = np.random.default_rng(0).normal(0, std, 5000)
    assert calibration.spread_of(outcomes(values), np.arange(5000)) == pytest.approx(std, rel=0.06)


def test_many_zeros_do_not_narrow_honest_intervals(float64):
    fn = Hurdle(dist.LogNormal(torch.zeros(1, 4000), 0.5), torch.zeros(1, 4000))
    found = Outcomes.of(predictive(fn), fn.sample()[0], torch.ones(4000))
    assert found.inside().mean() > 0.94
    assert calibration.spread_of(found, np.arange(4000)) == pytest.approx(1, abs=0.07)


def test_a_few_calm_groups_do_not_narrow_the_intervals(float64):
    rng, groups = np.random.default_rng(0), np.arange(5).repeat(200)
    found = outcomes(np.array([-0.6, -0.3, 0, 0.3, 0.6])[groups] + rng.normal(0, 0.05, 1000))
    assert calibration.spread_of(found, groups) == 1 and calibration.spread_of(found, np.arange(1000)) < 0.6


def test_the_shared_part_of_a_groups_errors_is_found_and_put_into_draws():
    rng, groups = np.random.default_rng(0), np.arange(2000).repeat(5)
    scores = 0.4**0.5 * rng.normal(size=2000)[groups] + 0.6**0.5 * rng.normal(size=10_000)
    shared = calibration.shared_of(calibration.means_by(groups, scores), np.full(2000, 1 / 5), 2000)
    assert shared == pytest.approx(0.4, abs=0.04)
    draws = rng.lognormal(size=(5000, 10))
    together = coupled(draws, np.full((10, 1), 0.4**0.5), groups[:10], rng)
    assert_allclose(np.sort(together, 0), np.sort(draws, 0))
    expected = 0.4 * (groups[:10, None] == groups[:10]) + 0.6 * np.eye(10)
    assert_allclose(np.corrcoef(np.log(together).T), expected, atol=0.06)
