"""Priors and likelihoods that are not conjugate, in users' own models, against importance sampling."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from tests.helpers import Train, quick_fit
from tests.user_parts import SCALARS, Noisy

pytestmark = pytest.mark.usefixtures("float64", "either_engine")


def two_widths(zero):
    chances = dist.Categorical(torch.ones(*zero.shape, 2))
    return dist.MixtureSameFamily(chances, dist.Normal(zero[..., None], torch.tensor([0.5, 2.0])))


PRIORS = SCALARS | {"a mixture": two_widths}


def fitted(method, model, *arguments, draws=500):
    """Each latent's mean and std."""
    beliefs = pt.Beliefs()
    if method == "adf":
        for batch in zip(*(own.chunk(3) for own in arguments), strict=True):
            pt.poutine.adf(model, beliefs)(*batch)
    else:
        sweeps, kept = getattr(pt.poutine, method)(None, beliefs).sweeps(model, *arguments), []
        for _ in range(draws if method == "gibbs" else 20):
            next(sweeps)
            kept.append({name: own.mean for name, own in beliefs.items()})
    if method != "gibbs":
        return {name: (own.mean, own.variance.sqrt()) for name, own in beliefs.items()}
    chains = {name: torch.stack([own[name] for own in kept[20:]]) for name in beliefs}
    return {name: (own.mean(0), own.std(0)) for name, own in chains.items()}


def weighted(draws, log_weights):
    weights = log_weights.softmax(0)
    assert 1 / weights.square().sum() > 2000
    mean = weights @ draws
    return mean, (weights @ (draws - mean) ** 2).sqrt()


def assert_near(found, exact, means=0.15, stds=0.15):
    assert ((found[0] - exact[0]).abs() < means * exact[1]).all(), (found, exact)
    assert_close(found[1], exact[1], rtol=stds, atol=0)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("method", ["cmm", "ep", "adf", "gibbs"])
@pytest.mark.parametrize("kind", PRIORS)
def test_a_regression_under_any_prior(kind, method):
    """The noise is large and two weights are near 0, so the prior's shape matters."""
    prior, x = PRIORS[kind](torch.zeros(4)), torch.randn(60, 4) + 0.3
    y = x @ torch.tensor([1.5, 0.5, 0.0, -0.1]) + 2 * torch.randn(60)

    def model(x, y):
        w = pyro.sample("w", prior.to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 2.0).to_event(1), obs=y)

    w = dist.MultivariateNormal(torch.linalg.lstsq(x, y)[0], precision_matrix=x.T @ x / 4).sample((300_000,))
    w = w[prior.support.check(w).all(1)]
    assert_near(fitted(method, model, x, y, draws=600)["w"], weighted(w, prior.log_prob(w).sum(1)))


LIKELIHOODS = {
    "a Beta gate": (
        lambda: dist.Beta(2.0, 2.0),
        lambda f, gate: dist.ZeroInflatedPoisson((f + 2).exp(), gate=gate),
    ),
    "a LogNormal scale": (lambda: dist.LogNormal(0.0, 0.5), lambda f, scale: dist.Normal(f, scale)),
    "a Gamma shape": (lambda: dist.Gamma(8.0, 2.0), lambda f, shape: dist.Gamma(shape, shape / f.exp())),
    "Normal cut points": (
        lambda: dist.Normal(torch.tensor([-1.0, 1.0]), 0.3).to_event(1),
        lambda f, cuts: dist.OrderedLogistic(2 * f, cuts),
    ),
}


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("method", ["cmm", "ep", "adf", "gibbs"])
@pytest.mark.parametrize(("prior", "likelihood"), LIKELIHOODS.values(), ids=LIKELIHOODS)
def test_a_likelihood_with_a_parameter_of_its_own(prior, likelihood, method):
    x = torch.tensor([-1.0, 1.0]).repeat(30)[:, None]
    y = likelihood(0.5 * x[:, 0], prior().mean).sample().double()

    def model(x, y):
        f = pt.contract("nd,d->n", x, pyro.sample("w", dist.Normal(0.5, 0.2).expand([1]).to_event(1)))
        pyro.sample("y", likelihood(f, pyro.sample("own", prior())).to_event(1), obs=y)

    w, own = 0.5 + 0.2 * torch.randn(40_000, 1), prior().sample((40_000,))
    with pyro.validation_enabled(False):
        log_weights = likelihood(w @ x.T, own[:, None]).log_prob(y).sum(1)
    found = fitted(method, model, x, y, draws=150)
    assert_near(found["w"], weighted(w, log_weights), 0.4, 0.2)
    assert_near(found["own"], weighted(own, log_weights), 0.4, 0.2)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", ["cmm", "ep", "adf", "gibbs"])
def test_a_mean_and_a_log_noise_that_are_both_regressions(method):
    x = torch.rand(90, 1) * 2 - 0.5
    y = dist.Normal(x[:, 0], (-x[:, 0]).exp()).sample()

    def model(x, y):
        mean, spread = (
            pt.contract("nd,d->n", x, pyro.sample(name, dist.Normal(centre, 0.2).expand([1]).to_event(1)))
            for name, centre in (("a", 1.0), ("b", -1.0))
        )
        pyro.sample("y", dist.Normal(mean, spread.exp()).to_event(1), obs=y)

    a, b = 1 + 0.2 * torch.randn(40_000, 1), 0.2 * torch.randn(40_000, 1) - 1
    log_weights, found = (
        dist.Normal(a @ x.T, (b @ x.T).exp()).log_prob(y).sum(1),
        fitted(method, model, x, y, draws=500),
    )
    for name, draws in (("a", a), ("b", b)):
        assert_near(found[name], weighted(draws, log_weights), 0.4, 0.2)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("method", ["cmm", "ep", "gibbs"])
@pytest.mark.parametrize("child", [dist.Normal, dist.Laplace])
@pytest.mark.parametrize("parent", [dist.HalfNormal(2.0), dist.Gamma(2.0, 2.0)], ids=repr)
def test_a_priors_scale_is_learned_under_any_prior_of_its_own(parent, child, method):
    """The effects are measured so closely that the scale's posterior is that given their values."""
    y = child(0.0, 0.4).sample((60,))

    def model(y):
        effect = pyro.sample("effect", child(torch.zeros(60), pyro.sample("scale", parent)).to_event(1))
        pyro.sample(
            "y", dist.Normal(pt.contract("n->n", (effect, torch.arange(60))), 0.01).to_event(1), obs=y
        )

    scale = torch.linspace(0.1, 1, 30_000)
    exact = weighted(scale, parent.log_prob(scale) + child(0.0, scale[:, None]).log_prob(y).sum(1))
    assert_near(fitted(method, model, y, draws=200)["scale"], exact, 0.35, 0.2)


def test_a_rule_by_hand_takes_the_place_of_quadrature():
    class Tight(dist.Laplace):
        def tilted(self, precision, shift):
            """That of N(0, 0.01), so that the answer shows which was used."""
            return 0 * shift, shift / (precision + 100), 1 / (precision + 100)

    def model(x, y):
        w = pyro.sample("w", Tight(torch.zeros(1), 1.0).to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 1.0).to_event(1), obs=y)

    x, y = torch.randn(30, 1), torch.randn(30)
    assert_close(fitted("ep", model, x, y)["w"][0], y @ x / (100 + x.square().sum()))


def with_noise(noise):
    def model(x, y):
        f = pt.contract("nd,d->n", x, pyro.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1)))
        pyro.sample("y", noise(f).to_event(1), obs=y)

    return model


@pytest.mark.parametrize("method", ["cmm", "ep", "adf"])
def test_a_parameter_that_acts_through_a_kink_is_narrowed_by_the_data(method):
    """The median of n values of a Laplace has the std scale / sqrt(n)."""
    model, x = (
        with_noise(lambda f: dist.Laplace(f + pyro.sample("b", dist.Normal(0.0, 10.0)), 0.3)),
        torch.randn(201, 2),
    )
    mean, std = fitted(method, model, x, dist.Laplace(x.sum(1) + 2, 0.3).sample())["b"]
    assert abs(mean - 2) < 0.08 and 0.6 < std / (0.3 / 201**0.5) < 2


@pytest.mark.parametrize("prior", [dist.Cauchy(50.0, 10.0), dist.StudentT(1.0, 50.0, 10.0)], ids=repr)
def test_a_prior_with_no_moments_keeps_its_place_and_its_width(prior):
    y = 50 + 5 * torch.randn(201)
    mean, std = fitted(
        "adf", with_noise(lambda f: dist.Normal(f + pyro.sample("b", prior), 5.0)), torch.randn(201, 2), y
    )["b"]
    assert abs(mean - y.mean()) < 0.15 and std == pytest.approx(5 / 201**0.5, rel=0.1)


@pytest.mark.parametrize("prior", [dist.HalfCauchy(25.0), dist.Uniform(0.0, 100.0)], ids=repr)
def test_a_stream_finds_a_scale_that_is_far_below_its_vague_priors(prior):
    model, x = with_noise(lambda f: dist.Normal(f, pyro.sample("s", prior))), torch.randn(150, 2)
    assert fitted("adf", model, x, x.sum(1) + 0.2 * torch.randn(150))["s"][0] == pytest.approx(0.2, rel=0.2)


def test_a_clamped_precision_is_not_taken_for_a_conjugate_one():
    model = with_noise(
        lambda f: dist.Normal(f, pyro.sample("tau", dist.Gamma(1.0, 0.01)).rsqrt().clamp(min=0.3))
    )
    x = torch.randn(200, 2)
    assert fitted("cmm", model, x, x.sum(1) + 0.03 * torch.randn(200))["w"][1].min() > 0.25 / 200**0.5


def test_a_latent_lends_its_type_freely_but_cannot_fill_a_tensor():
    x, y = torch.randn(100, 2), 0.2 * torch.randn(100)
    typed = with_noise(lambda f: dist.Normal(f, pyro.sample("s", dist.HalfNormal(torch.tensor(1.0).to(f)))))
    assert fitted("cmm", typed, x, y)["s"][0] == pytest.approx(0.2, rel=0.2)
    filled = with_noise(lambda f: dist.Normal(f, torch.full_like(f, pyro.sample("s", dist.HalfNormal(1.0)))))
    with pytest.raises(pt.UnsupportedError, match="'s': its value is read into Python, by full_like"):
        fitted("cmm", filled, x, y)


@pytest.mark.parametrize("method", ["cmm", "gibbs"])
def test_a_simplex_of_two_shares(method):
    model = with_noise(
        lambda f: dist.ZeroInflatedPoisson(
            (f + 3).exp(), gate=pyro.sample("p", dist.Dirichlet(torch.ones(2)))[0]
        )
    )
    y = torch.poisson(torch.full((100,), 20.0)) * (torch.arange(100) >= 30)
    assert_close(
        fitted(method, model, torch.randn(100, 2), y, draws=60)["p"][0],
        torch.tensor([0.3, 0.7]),
        atol=0.03,
        rtol=0,
    )


class Heavy(pt.priors.Prior):
    def sample(self, name, shape, data):
        return pyro.sample(name, dist.StudentT(3.0, data.values.new_zeros(shape), 0.5).to_event(len(shape)))


class Spiky(Noisy):
    def distribution(self, predictor, spread):
        return dist.Laplace(predictor, spread.exp())


def test_ep_recovers_when_its_sites_swing_in_a_likelihoods_tails():
    flights = pt.datasets.flights().query("carrier == 'UA' and flights >= 10").eval("delay = delay / 60")
    train, test = pt.Observations.from_frame(flights, ["dest", "month", "hour"], "delay").split()
    model = Train(2, factors=Heavy(), likelihood=Spiky())
    assert quick_fit(model, train, pt.infer.EP(sweeps=25), seed=3).score(test)["rmse"] < test.values.std()
