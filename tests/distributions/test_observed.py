"""The distributions behind the likelihoods, against SciPy, their own draws and quadrature."""

import math

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from pyrotensor.distributions import cumulative, gated
from pyrotensor.distributions.censored import CensoredNormal
from pyrotensor.distributions.ordered import OrderedProbit
from pyrotensor.distributions.pieces import pieces_of
from pyrotensor.distributions.rescaled import Exponentiated, Rescaled
from pyrotensor.likelihoods.predictive import Mixture
from pyrotensor.ops import intervals
from pyrotensor.ops.random import Random

pytestmark = pytest.mark.usefixtures("float64")


def t(*values):
    return torch.tensor(values, dtype=torch.float64).squeeze()


def ordered(f):
    return OrderedProbit(f, t(-1, 0.2, 1.5), t(0.5, 1, 2, 5))


def censored(f):
    return CensoredNormal(f, t(0.7), 9.0, 13.0, offset=10.0, unit=2.0)


KINDS = {
    "ordered": ordered,
    "censored": censored,
    "censored above": lambda f: CensoredNormal(f, t(0.7), -math.inf, 0.5),
    "log normal": lambda f: Exponentiated(Rescaled(dist.Normal(f, t(0.2)), t(1), t(2))),
    "hurdle": lambda f: gated.Hurdle(Rescaled(dist.Normal(f, t(0.5)), t(1), t(2)), f / 2),
    "hurdle with no cdf": lambda f: gated.Hurdle(dist.Beta(2 + f.exp(), t(3)), f / 2),
    "hurdle of counts": lambda f: gated.Hurdle(cumulative.Poisson((2 * f).exp()), f / 2),
    "zero inflated": lambda f: gated.ZeroInflated(cumulative.Poisson(3 * f.exp()), f / 2),
    "binomial": lambda f: cumulative.Binomial(t(7), logits=f),
}


@pytest.mark.parametrize("kind", KINDS)
def test_moments_quantiles_and_ranks_are_those_of_the_draws(kind):
    f = t(-2, 0.3, 1)
    fn = KINDS[kind](f)
    draws, mixture = fn.sample((20_000,)), Mixture(KINDS[kind](f[None]), torch.ones(1))
    assert ((draws.mean(0) - fn.mean).abs() < 0.03 * fn.variance.sqrt()).all()
    assert_allclose(draws.std(0), fn.variance.sqrt(), rtol=0.15)
    for probability in (0.05, 0.4, 0.95):
        quantile = mixture.quantile(probability)
        below, through = (draws < quantile).double().mean(0), (draws <= quantile).double().mean(0)
        assert (below < probability + 0.012).all() and (through > probability - 0.012).all()
        assert_allclose(torch.stack(mixture.ranks(quantile)), torch.stack([below, through]), atol=0.012)


def test_log_densities_are_scipys():
    f, gate = t(0.4), stats.norm.cdf(0.2)
    normal, poisson = stats.norm(10.8, 1.4), stats.poisson(np.exp(0.8))
    expected = {
        "ordered": (
            [0.5, 2, 5],
            np.log(np.diff(stats.norm(0.4).cdf([-np.inf, -1, 0.2, 1.5, np.inf]))[[0, 2, 3]]),
        ),
        "censored": ([9, 11, 13], [normal.logcdf(9), normal.logpdf(11), normal.logsf(13)]),
        "log normal": ([1, 7], stats.lognorm(0.4, scale=np.exp(1.8)).logpdf([1, 7])),
        "hurdle": ([0, -1], np.log([gate, (1 - gate) * stats.norm(1.8, 1).pdf(-1)])),
        "hurdle of counts": ([0, 3], np.log([gate, (1 - gate) * poisson.pmf(3) / poisson.sf(0)])),
        "zero inflated": (
            [0, 3],
            np.log([gate, 0] + (1 - gate) * stats.poisson(3 * np.exp(0.4)).pmf([0, 3])),
        ),
    }
    for kind, (values, log_prob) in expected.items():
        assert_allclose(KINDS[kind](f).log_prob(t(*values)), log_prob, rtol=1e-9, err_msg=kind)


@pytest.mark.parametrize(("make", "values"), [(ordered, (0.5, 1, 2, 5)), (censored, (9, 10.3, 12, 13))])
def test_a_closed_tilt_is_the_integral(make, values):
    y, mean, variance, f = (
        t(*values),
        t(2, -1, 0.3, -3),
        t(0.5, 2, 0.1, 1),
        torch.linspace(-14, 14, 8001)[:, None],
    )
    mass = (make(f).log_prob(y) + dist.Normal(mean, variance.sqrt()).log_prob(f)).exp() * (f[1] - f[0])
    ((fn, value, _, constant),) = pieces_of(make(mean), y)
    first, tilt = (mass * f).sum(0) / mass.sum(0), fn.tilt(value, mean, variance)
    assert_allclose(tilt.log_evidence + constant, mass.sum(0).log(), rtol=1e-6)
    expected = first, (mass * (f - first) ** 2).sum(0) / mass.sum(0)
    assert_allclose(list(tilt.moments(mean, variance)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("low", "high"), [(-1, 0.5), (8, 9), (-25, -24.9), (3, intervals.FAR), (-intervals.FAR, 6)]
)
def test_a_draw_between_bounds_has_its_distribution(low, high):
    draws = intervals.draw_between(t(low).expand(4000), t(high).expand(4000), Random(0, torch.device("cpu")))
    assert stats.kstest(draws, stats.truncnorm(low, high).cdf).pvalue > 1e-3


def test_far_in_the_tail_a_mass_and_its_slope_stay_finite():
    low = t(19, 21, 200).requires_grad_()
    log_mass = intervals.log_between(low, t(intervals.FAR))
    assert_allclose(log_mass.detach(), stats.norm.logsf([19, 21, 200]), rtol=1e-3)
    assert_allclose(torch.autograd.grad(log_mass.sum(), low)[0], -low.detach(), rtol=0.01)
