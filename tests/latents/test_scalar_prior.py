"""The quadrature of a prior times a Gaussian, and the Gaussians that are carried between bounds."""

import numpy as np
import pyro.distributions as dist
import pytest
import scipy.stats
import torch
from torch.testing import assert_close

from pyrotensor.distributions.bounds import Bounds
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.scalar_prior import ScalarPrior

pytestmark = pytest.mark.usefixtures("float64")

# Each with the error, in standard deviations, that it is held to. A pole at a bound is the hardest.
PRIORS = {
    "a kink": (lambda: dist.Laplace(0.0, 1.0), scipy.stats.laplace(), 0.001),
    "no icdf": (lambda: dist.StudentT(3.0, 0.0, 1.0), scipy.stats.t(3), 0.001),
    "no moments": (lambda: dist.Cauchy(0.0, 1.0), scipy.stats.cauchy(), 0.001),
    "a bound": (lambda: dist.HalfNormal(1.0), scipy.stats.halfnorm(), 0.01),
    "two bounds": (lambda: dist.Uniform(-1.0, 2.0), scipy.stats.uniform(-1, 3), 0.01),
    "a pole": (lambda: dist.Gamma(0.5, 1.0), scipy.stats.gamma(0.5), 0.05),
}


def dense(prior, mean, std, around, width):
    """By Chebyshev's nodes, which crowd toward the ends."""
    low, high = np.clip([around - 40 * width, around + 40 * width], *prior.support())
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(20_000) + 0.5) / 20_000)) / 2
    log = prior.logpdf(x) - (x - mean) ** 2 / (2 * std**2)
    weights = np.sqrt((x - low) * (high - x)) * np.exp(log - log.max())
    first = np.average(x, weights=weights)
    return first, np.average((x - first) ** 2, weights=weights) ** 0.5


@pytest.mark.parametrize(("make", "reference", "error"), PRIORS.values(), ids=PRIORS)
def test_the_moments_are_a_dense_sums_however_far_and_sharp_the_cavity(make, reference, error):
    mean, std = torch.cartesian_prod(torch.tensor([-30, -0.5, 0, 1, 4.0]), torch.tensor([0.001, 0.3, 5])).T
    fn = make()
    fn._validate_args = False
    prior = ScalarPrior(fn, Bounds.of(fn.support, mean))
    _, found, variance = prior.tilted(std**-2, mean / std**2, GaussianBelief.independent(mean, std**2, 0))
    for *cavity, around, width in torch.stack([mean, std, found, variance.sqrt()], 1).tolist():
        first, second = dense(reference, *cavity, around, width)
        assert abs(around - first) < error * second and abs(width - second) < error * second


def test_a_gaussian_prior_gives_the_closed_form():
    precision, shift = torch.tensor([0.0, 2.0, 50.0]), torch.tensor([0.0, -3.0, 400.0])
    prior = ScalarPrior(dist.Normal(0.0, 1.0), Bounds.of(dist.constraints.real, shift))
    found = prior.tilted(precision, shift, GaussianBelief.independent(0 * shift, 0 * shift + 1, 0))
    variance = 1 / (1 + precision)
    assert_close(
        found, ((variance.log() + shift**2 * variance) / 2, shift * variance, variance), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("ends", [(1.0, np.inf), (-np.inf, 2.0), (-1.0, 3.0)])
def test_the_image_of_a_gaussian_has_the_moments_of_its_draws_and_they_give_it_back(ends):
    loc, variance = torch.tensor([-2.0, 0.0, 1.0]), torch.tensor([1e-4, 0.2, 0.5])
    bounds = Bounds(*(torch.full((3,), end) for end in ends))
    draws, moments = bounds(loc + variance.sqrt() * torch.randn(200_000, 3)), bounds.moments(loc, variance)
    assert bounds.contains(draws).all()
    assert_close((draws.mean(0), draws.var(0)), moments, rtol=0.03, atol=0)
    assert_close(bounds.matching(*moments), (loc, variance), rtol=1e-6, atol=1e-9)
