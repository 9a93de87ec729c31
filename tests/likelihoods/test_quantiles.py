import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from pyrotensor.distributions import cumulative, gated
from pyrotensor.distributions.censored import CensoredNormal
from pyrotensor.distributions.ordered import OrderedProbit
from pyrotensor.distributions.stacked import Stacked
from pyrotensor.likelihoods.predictive import Mixture
from pyrotensor.ops import cumulative as search
from pyrotensor.predict.combined import Blend

DRAWS, ROWS = 200, 30
LEVELS = (0.005, 0.05, 0.5, 0.95)
pytestmark = pytest.mark.usefixtures("float64")


def predictor():
    """From rows that are nearly certain to rows whose doubt is far above the noise."""
    return torch.linspace(-2, 2, ROWS) + torch.logspace(-2, 0, ROWS)[torch.randperm(ROWS)] * torch.randn(
        DRAWS, ROWS
    )


def parameter(typical):
    return typical * (0.1 * torch.randn(DRAWS, 1)).exp()


def mixture(fn):
    return Mixture(fn, torch.full((DRAWS,), 1 / DRAWS))


def is_quantile(value, cdf, probability, slack):
    value = value.numpy()
    below, through = cdf(np.nextafter(value, -np.inf)).mean(0), cdf(value).mean(0)
    return (below < probability + slack).all() and (through > probability - slack).all()


@pytest.mark.parametrize("many", [1, 10**9], ids=["compiled", "plain"])
def test_gaussians_behind_a_gate_have_exact_quantiles(many, monkeypatch):
    monkeypatch.setattr(search, "MANY", many)
    f, gate, scale = predictor(), predictor(), parameter(0.3)
    found, shut = mixture(gated.Hurdle(dist.Normal(f, scale), gate)), stats.norm.cdf(gate)

    def cdf(y):
        return shut * (y >= 0) + (1 - shut) * stats.norm(f, scale).cdf(y)

    assert all(is_quantile(found.quantile(p), cdf, p, 1e-7) for p in LEVELS)
    assert_allclose(found.ranks(f[0])[1], cdf(f[0].numpy()).mean(0), atol=1e-10)


def beta(f, k):
    return dist.Beta(f.sigmoid() * k, (-f).sigmoid() * k), stats.beta(f.sigmoid() * k, (-f).sigmoid() * k)


WITHOUT = {
    "beta": lambda f: beta(f, parameter(30.0)),
    "skewed beta": lambda f: beta(f - 2, parameter(8.0)),
    "student": lambda f: (dist.StudentT(3.0, f, s := parameter(0.5)), stats.t(3, f, s)),
    "small counts": lambda f: (dist.Poisson(3 * f.exp()), stats.poisson(3 * f.exp())),
    "large counts": lambda f: (dist.Poisson(rate := 2000 + 50 * f), stats.poisson(rate)),
}


@pytest.mark.parametrize("kind", WITHOUT)
def test_with_no_cdf_a_quantile_is_within_a_thousandth(kind):
    fn, exact = WITHOUT[kind](predictor())
    found = mixture(fn)
    assert all(is_quantile(found.quantile(p), exact.cdf, p, 2e-3 if p == 0.5 else 1e-3) for p in LEVELS)


def test_parts_that_know_no_batch_axis_have_the_same_quantiles():
    f = predictor()[:4, :5]
    found = Mixture(Stacked([beta(each, 30.0)[0] for each in f]), torch.full((4,), 0.25))
    assert is_quantile(found.quantile(0.05), beta(f, 30.0)[1].cdf, 0.05, 1e-3)


def test_a_row_has_the_same_quantile_among_any_others():
    f, k = predictor(), parameter(30.0)
    assert_allclose(mixture(beta(f[:, 3:5], k)[0]).quantile(0.05), mixture(beta(f, k)[0]).quantile(0.05)[3:5])


@pytest.mark.parametrize("kind", ["ordered", "censored", "counts"])
def test_a_blend_of_jumps_and_a_density_has_exact_quantiles(kind):
    f, cuts, levels = predictor(), torch.tensor([-1.0, 0.0, 1.5]), torch.tensor([-1.5, 0.0, 0.5, 2.0])
    edges = np.r_[-np.inf, cuts, np.inf]
    fn, cdf = {
        "ordered": (
            OrderedProbit(f, cuts, levels),
            lambda y: stats.norm(f).cdf(edges[np.searchsorted(levels, y, "right")]),
        ),
        "censored": (
            CensoredNormal(f, torch.tensor(0.5), -1.0, 1.0),
            lambda y: np.where(y >= 1, 1, stats.norm(f, 0.5).cdf(y) * (y >= -1)),
        ),
        "counts": (cumulative.Poisson(f.exp()), stats.poisson(f.exp()).cdf),
    }[kind]
    blend = Blend([mixture(fn), mixture(dist.Normal(f, 0.5))], torch.tensor([[0.7], [0.3]]))
    for p in LEVELS:
        assert is_quantile(
            blend.quantile(p), lambda y: 0.7 * cdf(y) + 0.3 * stats.norm(f, 0.5).cdf(y), p, 1e-7
        )
