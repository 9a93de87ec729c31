"""Plain Pyro models that are linear given a few hyperparameters, against closed forms and quadrature."""

import programs
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.reparam import LocScaleReparam
from textbook import fitted
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.ops.sparse_rows import SparseRows

pytestmark = pytest.mark.usefixtures("float64")
METHODS = pytest.mark.parametrize("method", ["cmm", "ep", "adf", "gibbs"])


def on_a_grid(log_density, *axes):
    """Each number's mean and std."""
    points = torch.cartesian_prod(*axes).reshape(-1, len(axes))
    mass = log_density(*points.T[..., None]).softmax(0)
    return list(zip(mass @ points, (mass @ (points - mass @ points) ** 2).sqrt(), strict=True))


def assert_near(found, exact, within):
    assert abs(found[0] - exact[0]) < within * exact[1] and abs(found[1] / exact[1] - 1) < within, (
        found,
        exact,
    )


@pytest.mark.parametrize("method", ["cmm", "ep", "adf"])
def test_an_intercept_and_a_slope_are_exact_however_correlated(method):
    def model(x, y):
        a, b = (pyro.sample(name, dist.Normal(0.0, 10.0)) for name in "ab")
        pyro.sample("y", dist.Normal(a + b * x, 1.0).to_event(1), obs=y)

    _, (x, y) = programs.line()
    design, found = torch.stack([x**0, x]), fitted(method, (model, (x, y)))
    covariance = (design @ design.T + torch.eye(2) / 100).inverse()
    assert_close(
        torch.tensor([*found.values()]), torch.stack([covariance @ design @ y, covariance.diag().sqrt()], 1)
    )


@METHODS
@pytest.mark.parametrize("is_centred", [True, False])
def test_eight_schools(is_centred, method):
    _, (_, std, y) = case = programs.schools(is_centred)

    def log_density(mu, tau):
        prior = dist.Normal(0.0, 5.0).log_prob(mu) + dist.HalfCauchy(5.0).log_prob(tau)
        return prior[:, 0] + dist.Normal(mu, (tau**2 + std**2).sqrt()).log_prob(y).sum(1)

    mu, tau = on_a_grid(log_density, torch.linspace(-15, 25, 81), torch.arange(0.02, 80, 0.04))
    found, within = fitted(method, case, draws=400), 0.2 if method == "gibbs" else 0.02
    assert_near(found["mu"], mu, within)
    assert_near(found["tau"], tau, within)


@pytest.mark.parametrize("seed", range(3))
def test_the_clutter_problem_needs_negative_sites(seed):
    torch.manual_seed(seed)
    _, (y,) = case = programs.clutter()

    def log_density(theta):
        each = dist.Normal(theta, 1.0).log_prob(y).logaddexp(dist.Normal(0.0, 10**0.5).log_prob(y))
        return each.sum(1) - theta[:, 0] ** 2 / 200

    assert_near(fitted("ep", case)["theta"], *on_a_grid(log_density, torch.linspace(-10, 10, 4001)), 0.005)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", ["cmm", "ep", "gibbs"])
@pytest.mark.parametrize("likelihood", [programs.logistic, programs.probit, programs.poisson])
def test_a_generalised_linear_model(likelihood, method):
    _, (x, y) = case = programs.regression(likelihood, 80, 1)

    def log_density(w, b):
        return likelihood(w * x.T + b).log_prob(y).sum(1) - (w**2 / 12.5 + b**2 / 200)[:, 0]

    w, b = on_a_grid(log_density, torch.linspace(-4, 4, 161), torch.linspace(-5, 5, 161))
    found = fitted(method, case, draws=300)
    assert_near(found["w"], w, 0.2 if method == "gibbs" else 0.05)
    assert_near(found["b"], b, 0.2 if method == "gibbs" else 0.05)


@pytest.mark.parametrize("method", ["ep", "gibbs"])
def test_trueskill_for_three_players(method):
    _, (winner, loser) = case = programs.trueskill(3, 12)

    def log_density(*skills):
        s = torch.cat(skills, 1)
        won = torch.special.log_ndtr((s[:, winner] - s[:, loser]) / (2**0.5 * 25 / 6))
        return won.sum(1) + dist.Normal(25.0, 25 / 3).log_prob(s).sum(1)

    exact, found = on_a_grid(log_density, *[torch.linspace(-15, 65, 51)] * 3), fitted(method, case, draws=300)
    for k in range(3):
        assert_near([own[k] for own in found["s"]], exact[k], 0.2 if method == "gibbs" else 0.03)


@pytest.mark.parametrize("method", ["cmm", "ep", "gibbs"])
def test_the_spread_of_intercepts_under_a_logistic_likelihood(method):
    hits, trials = dist.Binomial(10, logits=torch.randn(25)).sample(), torch.tensor(10.0)

    def model():
        spread = pyro.sample("spread", dist.HalfNormal(2.0))
        with pyro.plate("groups", 25):
            f = spread * pyro.sample("z", dist.Normal(0.0, 1.0))
            pyro.sample("hits", dist.Binomial(trials, logits=f), obs=hits)

    def log_density(spread):
        z = torch.linspace(-6, 6, 201)[:, None, None]
        each = (dist.Binomial(trials, logits=spread * z).log_prob(hits) - z**2 / 2).logsumexp(0)
        return each.sum(1) - spread[:, 0] ** 2 / 8

    exact = on_a_grid(log_density, torch.arange(0.005, 4, 0.01))
    assert_near(fitted(method, (model, ()), draws=300)["spread"], *exact, 0.2 if method == "gibbs" else 0.08)


def test_a_slope_is_as_uncertain_as_the_cut_point_that_it_trades_against():
    x = torch.randn(150) + 3
    y = dist.Bernoulli(logits=x - 3).sample()

    def model():
        f, cut = x * pyro.sample("w", dist.Normal(0.0, 3.0)), pyro.sample("cut", dist.LogNormal(1.0, 1.0))
        pyro.sample("y", dist.Bernoulli(1 / (1 + cut.exp() / f.exp())).to_event(1), obs=y)

    def log_density(w, cut):
        prior = dist.Normal(0.0, 3.0).log_prob(w) + dist.LogNormal(1.0, 1.0).log_prob(cut)
        return prior[:, 0] + dist.Bernoulli(logits=w * x - cut).log_prob(y).sum(1)

    w, _ = on_a_grid(log_density, torch.linspace(0, 3, 151), torch.linspace(0.01, 9, 151))
    assert_near(fitted("ep", (model, ()))["w"], w, 0.2)


def test_a_stream_with_a_growing_table_and_learned_scales_is_as_one_batch():
    def model(group, y):
        spread, noise = (pyro.sample(name, dist.HalfNormal(2.0)) for name in ("spread", "noise"))
        z = pyro.sample("z", dist.Normal(0.0, 1.0).expand([int(group.max()) + 1]).to_event(1))
        f = pyro.sample("mean", dist.Normal(0.0, 5.0)) + spread * z[group]
        pyro.sample("y", dist.Normal(f, noise).to_event(1), obs=y)

    group = torch.arange(96) // 6
    case = model, (group, torch.randn(16)[group] + 0.5 * torch.randn(96))
    assert_close(fitted("adf", case), fitted("ep", case), rtol=0.02, atol=0.005)


def test_other_data_start_the_sites_afresh_and_other_shapes_are_refused():
    model, (x, y) = programs.regression(programs.poisson, 40, 2)
    used, new = pt.Beliefs(), pt.Beliefs()
    pt.poutine.ep(model, used)(x, 100 * y)
    for beliefs in (used, new):
        pt.poutine.ep(model, beliefs)(x, y)
    assert_close(used["w"].mean, new["w"].mean)
    wider, arguments = programs.regression(programs.poisson, 40, 3)
    with pytest.raises(pt.DataError, match="'w' has the shape"):
        pt.poutine.ep(wider, used)(*arguments)


def test_a_sparse_design_is_its_matrix():
    parts = [(torch.randint(6, (rows, 2)), torch.randn(9, 2)) for rows in (1, 9, 9, 1)]
    design, r, root = SparseRows.of(parts, 9), torch.randn(9), torch.randn(6, 6)
    matrix = sum(torch.zeros(9, 6).scatter_add(1, columns.expand(9, 2), values) for columns, values in parts)
    assert_close((design.matrix(6), design.times(root)), (matrix, root @ matrix.T))
    assert_close((design.gram(r, 6), design.transposed(r, 6)), (matrix.T * r @ matrix, r @ matrix))
    assert_close(design.variances(root @ root.T), (matrix @ root).square().sum(1))


def test_an_index_past_a_table_does_not_read_the_next_latent():
    def model():
        a, b = (pyro.sample(name, dist.Normal(0.0, 1.0).expand([3]).to_event(1)) for name in "ab")
        pyro.sample(
            "y",
            dist.Normal(pt.contract("n->n", (a, torch.arange(1, 4))) + b, 1.0).to_event(1),
            obs=torch.ones(3),
        )

    with pytest.raises(pt.DataError, match="'a' has 3 rows, but its index spans 1 to 3"):
        pt.poutine.ep(model, pt.Beliefs())()


def test_two_curves_that_are_both_flat_at_small_values_stay_apart():
    year = torch.linspace(1900, 2000, 100)
    y = 3 * ((year - 1930) / 3).sigmoid() - 2 * ((year - 1970) / 3).sigmoid() + 0.1 * torch.randn(100)

    def model():
        heights = pyro.sample("heights", dist.Normal(0.0, 5.0).expand([20]).to_event(1))
        first, second = (pyro.sample(f"{at}", dist.Normal(at, 5.0)) for at in (1925.0, 1975.0))
        f = heights[0] * ((year - first) / 3).sigmoid() + heights[1] * ((year - second) / 3).sigmoid()
        pyro.sample("y", dist.Normal(f, 0.1).to_event(1), obs=y)

    assert_close(fitted("ep", (model, ()))["heights"][0][:2], torch.tensor([3.0, -2.0]), rtol=0, atol=0.1)


def test_a_stream_learns_the_parent_of_a_likelihoods_parameters():
    def model(group, y):
        level = pyro.sample("level", dist.Normal(0.0, 3.0))
        noise = pyro.sample("noise", dist.LogNormal(level, 0.3).expand([3]).to_event(1))
        pyro.sample("y", dist.Normal(0.0, noise[group]).to_event(1), obs=y)

    case = model, (torch.arange(240) % 3, 5 * torch.randn(240))
    assert_near(fitted("adf", case)["level"], fitted("ep", case)["level"], 0.15)


def test_moment_matching_goes_on_beside_values_that_a_likelihood_rules_out():
    x = torch.rand(30)
    y = torch.poisson(0.3 + 2 * x)

    def model():
        a, b = (pyro.sample(name, dist.Exponential(1.0)) for name in "ab")
        pyro.sample("y", dist.Poisson(a + b * x).to_event(1), obs=y)

    def log_density(a, b):
        return dist.Poisson(a + b * x).log_prob(y).sum(1) - (a + b)[:, 0]

    a, _ = on_a_grid(log_density, *[torch.arange(0.01, 6, 0.02)] * 2)
    assert_near(fitted("cmm", (model, ()))["a"], a, 0.2)


def test_reparam_leaves_the_posterior_as_it_is():
    model, arguments = programs.schools(True)
    moved = pyro.poutine.reparam(model, {"theta": LocScaleReparam(0.0)})
    assert_near(fitted("ep", (moved, arguments))["tau"], fitted("ep", (model, arguments))["tau"], 0.01)


def test_what_would_be_fitted_wrongly_is_refused():
    def subsampled(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        for k in pyro.plate("data", len(y), subsample_size=2):
            pyro.sample(f"y {k}", dist.Normal(mean, 1.0), obs=y[k])

    def level(y):
        mean, noise = pyro.sample("mean", dist.Normal(1e7, 1e3)), pyro.sample("noise", dist.HalfNormal(5.0))
        pyro.sample("y", dist.Normal(mean, noise).expand([100]).to_event(1), obs=y)

    with pytest.raises(pt.UnsupportedError, match="subsampled"):
        pt.poutine.ep(subsampled, pt.Beliefs())(torch.randn(5))
    with pytest.raises(pt.DataError, match="subtract their mean"):
        pt.poutine.ep(level, pt.Beliefs())(1e7 + torch.randn(100))
