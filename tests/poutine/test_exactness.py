"""The handlers on users' own models, against closed forms and brute force."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.distributions import Probit

pytestmark = pytest.mark.usefixtures("float64", "either_engine")
HANDLERS = pytest.mark.parametrize("handler", [pt.poutine.cmm, pt.poutine.ep])
LINKS = pytest.mark.parametrize(
    "link",
    [Probit, lambda f: dist.Bernoulli(logits=f), lambda f: dist.Bernoulli(dist.Normal(0, 1).cdf(f))],
    ids=["probit", "logistic", "probit by hand"],
)


def run(handler, model, *arguments, sweeps=30):
    beliefs = pt.Beliefs(seed=0)
    sweep = handler(model, beliefs)
    for _ in range(sweeps):
        sweep(*arguments)
    return beliefs


def regression(noise, mean=0.0, std=1.0):
    def model(x, y):
        w = pyro.sample("w", dist.Normal(mean, std).expand([x.shape[1]]).to_event(1))
        with pyro.plate("data", len(y)):
            pyro.sample("y", noise(pt.contract("nd,d->n", x, w)), obs=y)

    return model


def closed_form(x, y, precision, mean=0.0, std=1.0):
    covariance = (torch.eye(x.shape[1]) / std**2 + (x.T * precision) @ x).inverse()
    return covariance @ (mean / std**2 + x.T @ (precision * y)), covariance


def brute_force(link, x, y):
    axis = torch.linspace(-7, 7, 351)
    w = torch.cartesian_prod(axis, axis)
    mass = (link(w @ x.T).log_prob(y).sum(1) - w.square().sum(1) / 2).softmax(0)
    return mass @ w, w.T.cov(correction=0, aweights=mass)


def moments(belief):
    return belief.mean, belief.covariance_matrix


@HANDLERS
@pytest.mark.parametrize("sweeps", [1, 5])
def test_a_linear_regression_is_exact(handler, sweeps):
    x, y = torch.randn(50, 4), torch.randn(50)
    model = regression(lambda f: dist.Normal(f, 0.5), mean=0.3, std=2.0)
    beliefs = run(handler, model, x, y, sweeps=sweeps)
    assert_close(moments(beliefs["w"]), closed_form(x, y, 4.0, 0.3, 2.0), rtol=0, atol=1e-6)


@HANDLERS
def test_offsets_coefficients_and_a_noise_for_each_entry_are_read_from_the_record(handler):
    x, y, offset, std = torch.randn(30, 3), torch.randn(30), torch.randn(30), torch.rand(30) + 0.5
    beliefs = run(handler, regression(lambda f: dist.Normal(offset - 3 * f / 2, std)), x, y)
    assert_close(moments(beliefs["w"]), closed_form(-1.5 * x, y - offset, std**-2), rtol=0, atol=1e-6)


@HANDLERS
def test_a_mask_leaves_entries_out_and_a_scale_repeats_them(handler):
    x, y, mask = torch.randn(30, 3), torch.randn(30), torch.rand(30) < 0.6

    def model():
        w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
        with pyro.plate("data", 30), pyro.poutine.mask(mask=mask), pyro.poutine.scale(scale=2.0):
            pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 1.0), obs=y.where(mask, torch.nan))

    assert_close(moments(run(handler, model)["w"]), closed_form(x[mask], y[mask], 2.0), rtol=0, atol=1e-6)


@HANDLERS
def test_two_observed_sites_share_a_latent(handler):
    x, y = torch.randn(20, 3), torch.randn(20)

    def model():
        w = pyro.sample("w", dist.MultivariateNormal(torch.zeros(3), torch.eye(3)))
        for name, rows in (("first", slice(0, 8)), ("second", slice(8, 20))):
            f = pt.contract("nd,d->n", x[rows], w)
            pyro.sample(name, dist.Normal(f, 1.0).to_event(1), obs=y[rows])

    assert_close(moments(run(handler, model)["w"]), closed_form(x, y, 1.0), rtol=0, atol=1e-6)


@HANDLERS
def test_a_table_is_a_regression_for_each_row_and_takes_negative_indices(handler):
    x, y, group = torch.randn(40, 2), torch.randn(40), torch.randint(3, (40,))

    def model():
        with pyro.plate("groups", 4):
            w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        with pyro.plate("data", 40):
            pyro.sample("y", dist.Normal(pt.contract("nd,nd->n", x, (w, group - 4)), 1.0), obs=y)

    mean, covariance = moments(run(handler, model)["w"])
    for row in range(4):  # the last has no entries
        assert_close((mean[row], covariance[row]), closed_form(x[group == row], y[group == row], 1.0))


@HANDLERS
def test_a_hierarchy_of_gaussians_has_the_exact_means(handler):
    group, y = torch.randint(5, (40,)), 3 + torch.randn(40)

    def model():
        centre = pyro.sample("centre", dist.Normal(0.0, 2.0))
        effect = pyro.sample("effect", dist.Normal(centre, 1.0).expand([5]).to_event(1))
        with pyro.plate("data", 40):
            pyro.sample("y", dist.Normal(pt.contract("n->n", (effect, group)), 1.0), obs=y)

    design, prior = torch.eye(5)[group], torch.eye(5) + 4
    weights = (design @ prior @ design.T + torch.eye(40)).inverse() @ y
    beliefs = run(handler, model)
    assert_close(beliefs["effect"].mean, prior @ design.T @ weights)
    assert_close(beliefs["centre"].mean, 4 * weights.sum())


@HANDLERS
def test_a_noise_precision_alone_has_its_conjugate_posterior(handler, either_engine):
    y = torch.randn(25)

    def model():
        tau = pyro.sample("tau", dist.Gamma(2.0, 3.0))
        with pyro.plate("data", 25):
            pyro.sample("y", dist.Normal(1.0, 1 / tau.sqrt()), obs=y)

    tau = run(handler, model, sweeps=1)["tau"]
    exact, within = (
        (torch.tensor(14.5), 3 + (y - 1).square().sum() / 2),
        0.005 if either_engine == "jointly" else 1e-7,
    )
    assert_close((tau.concentration, tau.rate), exact, rtol=within, atol=0)


def test_the_elbo_and_the_leave_one_out_score_of_a_regression_are_exact():
    x, y = torch.randn(12, 3), torch.randn(12)
    model = regression(lambda f: dist.Normal(f, 0.5))
    marginal = dist.MultivariateNormal(torch.zeros(12), x @ x.T + torch.eye(12) / 4)
    precision = marginal.precision_matrix
    loo = dist.Normal(0.0, precision.diag().rsqrt()).log_prob(precision @ y / precision.diag()).sum()
    assert run(pt.poutine.cmm, model, x, y).diagnostics["elbo"] == pytest.approx(float(marginal.log_prob(y)))
    assert run(pt.poutine.ep, model, x, y).diagnostics["log_loo"] == pytest.approx(float(loo))


@LINKS
def test_ep_is_exact_for_one_yes_or_no(link):
    x, y = torch.tensor([[0.6, -0.4]]), torch.ones(1)
    beliefs = run(pt.poutine.ep, regression(link), x, y)
    assert_close(moments(beliefs["w"]), brute_force(link, x, y), rtol=0, atol=1e-6)


@LINKS
def test_ep_is_close_for_many(link):
    x = torch.randn(40, 2) + 0.5
    y = link(x @ torch.tensor([1.0, -0.7])).sample()
    (mean, covariance), belief = brute_force(link, x, y), run(pt.poutine.ep, regression(link), x, y)["w"]
    assert ((belief.mean - mean).abs() < 0.05 * covariance.diag().sqrt()).all()
    assert_close(belief.covariance_matrix, covariance, rtol=0.15, atol=0)


@HANDLERS
@pytest.mark.parametrize("intercept", [0.0, 5.0])
def test_a_poisson_regression_is_close_to_brute_force(handler, intercept):
    x = torch.stack([torch.ones(60), torch.randn(60)], dim=1)
    y = dist.Poisson((x @ torch.tensor([intercept, 0.5])).exp()).sample()
    belief = run(handler, regression(lambda f: dist.Poisson(f.exp())), x, y, sweeps=60)["w"]
    steps = torch.linspace(-10, 10, 201)
    w = belief.mean + torch.cartesian_prod(steps, steps) * belief.variance.sqrt()
    mass = (dist.Poisson((w @ x.T).exp()).log_prob(y).sum(1) - w.square().sum(1) / 2).softmax(0)
    covariance = w.T.cov(correction=0, aweights=mass)
    assert ((belief.mean - mass @ w).abs() < 0.05 * covariance.diag().sqrt()).all()
    assert_close(belief.covariance_matrix, covariance, rtol=0.1, atol=0)


def streamed(model, x, y, sizes, **options):
    beliefs = pt.Beliefs(seed=0)
    take_in = pt.poutine.adf(model, beliefs, **options)
    for batch in zip(x.split(sizes), y.split(sizes), strict=True):
        take_in(*batch)
    return beliefs


@pytest.mark.parametrize("inner", ["ep", "cmm"])
@pytest.mark.parametrize("sizes", [1, 7, 50, [1, 46, 3]], ids=str)
def test_a_stream_is_exact_on_a_linear_regression_in_any_batching(inner, sizes):
    x, y = torch.randn(50, 4), torch.randn(50)
    beliefs = streamed(regression(lambda f: dist.Normal(f, 0.5), mean=0.3, std=2.0), x, y, sizes, inner=inner)
    assert_close(moments(beliefs["w"]), closed_form(x, y, 4.0, 0.3, 2.0), rtol=0, atol=1e-6)


def test_forgetting_discounts_each_earlier_batch_and_never_the_prior():
    x, y = torch.randn(50, 4), torch.randn(50)
    beliefs = streamed(regression(lambda f: dist.Normal(f, 0.5)), x, y, 10, forget=0.3)
    age = (4 - torch.arange(50) // 10).double()
    assert_close(moments(beliefs["w"]), closed_form(x, y, 4.0 * 0.7**age), rtol=0, atol=1e-6)


def test_a_stream_goes_on_exactly_from_the_beliefs_of_another_handler():
    x, y, model = torch.randn(50, 4), torch.randn(50), regression(lambda f: dist.Normal(f, 0.5))
    beliefs = run(pt.poutine.cmm, model, x[:20], y[:20], sweeps=1)
    pt.poutine.adf(model, beliefs)(x[20:], y[20:])
    assert_close(moments(beliefs["w"]), closed_form(x, y, 4.0), rtol=0, atol=1e-6)


def test_a_stream_of_one_probit_observation_equals_brute_force():
    x, y = torch.tensor([[1.5, -0.7]]), torch.ones(1)
    beliefs = streamed(regression(Probit), x, y, 1)
    assert_close(moments(beliefs["w"]), brute_force(Probit, x, y), rtol=0, atol=1e-6)


def test_a_stream_learns_the_noise():
    def noise(f):
        return dist.Normal(f, pyro.sample("tau", dist.Gamma(1.0, 1.0).expand([1])).rsqrt())

    def model(x, y):
        f = pt.contract("nd,d->n", x, pyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1)))
        pyro.sample("y", noise(f).to_event(1), obs=y)

    x = torch.randn(3000, 3)
    beliefs = streamed(model, x, x.sum(1) + 0.5 * torch.randn(3000), 100)
    assert float(beliefs["tau"].mean) == pytest.approx(4, rel=0.1)


def every_subset(x, y, noise, probability):
    """Each weight's probability of not being 0, and its mean, with slabs of variance 1."""
    subsets = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * x.shape[1])
    kept = x * subsets[:, None]
    marginal = dist.MultivariateNormal(0 * y, kept @ kept.mT + noise**2 * torch.eye(len(y)))
    mass = (marginal.log_prob(y) + dist.Bernoulli(probability).log_prob(subsets).sum(1)).softmax(0)
    return mass @ subsets, mass @ (kept.mT @ marginal.precision_matrix @ y)


@pytest.mark.parametrize("how", ["ep", "cmm", "adf"])
@pytest.mark.parametrize(("seed", "probability"), [(0, 0.5), (1, 0.5), (2, 0.2)])
def test_spike_and_slab_is_close_to_enumerating_all_1024_subsets(how, seed, probability):
    def model(x, y):
        w = pyro.sample("w", pt.distributions.SpikeAndSlab(probability, 1.0).expand([10]).to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 1.0).to_event(1), obs=y)

    torch.manual_seed(seed)
    x = torch.randn(40, 10)
    y = x[:, :4] @ torch.tensor([1.5, -0.8, 0.4, 0.25]) + torch.randn(40)
    beliefs = streamed(model, x, y, 5) if how == "adf" else run(getattr(pt.poutine, how), model, x, y)
    selected, mean = every_subset(x, y, 1.0, probability)
    assert selected.min() < 0.2 and selected.max() > 0.99
    assert_close(beliefs["w"].probability, selected, rtol=0, atol=0.06)
    assert_close(beliefs["w"].mean, mean, rtol=0, atol=0.04)
