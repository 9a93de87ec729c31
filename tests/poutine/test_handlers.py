"""How the handlers behave as Pyro messengers, and what they refuse."""

import pyro
import pyro.distributions as dist
import pytest
import torch
import tutorials

import pyrotensor as pt
from pyrotensor.engine.heuristics.momentum import Momentum
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.sweep_messenger import SweepMessenger

HANDLERS = pytest.mark.parametrize("handler", [pt.poutine.cmm, pt.poutine.ep])


def factorisation(i, j, y):
    u = pyro.sample("u", dist.Normal(0.0, 1.0).expand([20, 3]).to_event(2))
    v = pyro.sample("v", dist.Normal(0.0, 1.0).expand([15, 3]).to_event(2))
    tau = pyro.sample("tau", dist.Gamma(1.0, 1.0))
    f = pt.contract("nr,nr->n", (u, i), (v, j))
    with pyro.plate("data", len(y)):
        pyro.sample("y", dist.Normal(f, tau.rsqrt()), obs=y)
    return f


@pytest.fixture
def matrix():
    truth = torch.randn(20, 3) @ torch.randn(3, 15)
    i, j = torch.randint(20, (900,)), torch.randint(15, (900,))
    return truth, (i, j, truth[i, j] + 0.3 * torch.randn(900))


@HANDLERS
def test_a_users_factorisation_is_recovered_with_its_noise(handler, matrix):
    truth, entries = matrix
    beliefs = pt.Beliefs(seed=0)
    sweep = handler(factorisation, beliefs)
    for _ in range(30):
        f = sweep(*entries)
    product = beliefs["u"].mean @ beliefs["v"].mean.T
    assert (product - truth).square().mean().sqrt() < 0.16
    assert float(beliefs["tau"].mean) ** -0.5 == pytest.approx(0.3, rel=0.1)
    assert beliefs["u"].covariance_matrix.shape == (20, 3, 3)
    assert beliefs["u"].mean.dtype == torch.float32
    torch.testing.assert_close(f.float(), product[entries[:2]])


@HANDLERS
def test_a_handler_is_a_messenger_and_leaves_the_global_state_alone(handler, matrix):
    wrapped, entered, state = pt.Beliefs(seed=3), pt.Beliefs(seed=3), torch.get_rng_state()
    handler(factorisation, wrapped)(*matrix[1])
    with handler(None, entered) as messenger:
        factorisation(*matrix[1])
    assert isinstance(messenger, pyro.poutine.messenger.Messenger)
    assert torch.equal(wrapped["u"].mean, entered["u"].mean)
    assert torch.equal(state, torch.get_rng_state())
    assert not list(pyro.get_param_store())


@HANDLERS
def test_a_conditioned_latent_is_data(handler, matrix):
    v, (i, j, y) = torch.randn(15, 3), matrix[1]
    beliefs = pt.Beliefs()
    handler(pyro.condition(factorisation, {"v": v, "tau": torch.tensor(2.0)}), beliefs)(i, j, y)
    x = v[j[i == 0]]
    assert list(beliefs) == ["u"]
    torch.testing.assert_close(
        beliefs["u"].mean[0], torch.linalg.solve(torch.eye(3) + 2 * x.T @ x, 2 * x.T @ y[i == 0])
    )


def test_contract_is_einsum_with_gathered_tables():
    u, g, x, i = torch.randn(5, 2), torch.randn(2, 3), torch.randn(7, 3), torch.randint(5, (7,))
    torch.testing.assert_close(pt.contract("na,ab,nb->n", (u, i), g, x), ((u[i] @ g) * x).sum(1))
    torch.testing.assert_close(pt.contract("na, na -> n", (u, i), (u, -i)), (u[i] * u[-i]).sum(1))
    torch.testing.assert_close(pt.contract("na,ab->nb", (u, i), g), u[i] @ g)


REFUSED = {
    "transformed": lambda u, v, i, j: pt.contract("nr,nr->n", (u.exp(), i), (v, j)),
    "a function of each row": lambda u, v, i, j: (u[i].tanh() * v[j]).sum(1),
    "twice in a term": lambda u, v, i, j: (u[i] * u[i] * v[j]).sum(1),
    "a row with itself": lambda u, v, i, j: pt.contract("nr,nr->n", (u, i), (u, j)),
    "a product of sums": lambda u, v, i, j: pt.contract("nr->n", (u, i)) * pt.contract("nr->n", (v, j)),
    "across entries": lambda u, v, i, j: pt.contract("nr,nr->n", (u, i), (v, j)).cumsum(0),
    "read into python": lambda u, v, i, j: pt.contract("nr->n", (v, j)) + u.sum().item(),
    "a branch": lambda u, v, i, j: pt.contract("nr->n", (v, j)) * (1 if u.sum() > 0 else -1),
}


@HANDLERS
@pytest.mark.parametrize("kind", REFUSED)
def test_any_other_use_of_a_latent_is_refused_by_name_and_by_line(handler, kind):
    def model(i, j, y):
        u = pyro.sample("u", dist.Normal(0.0, 1.0).expand([10, 2]).to_event(2))
        v = pyro.sample("v", dist.Normal(0.0, 1.0).expand([10, 2]).to_event(2))
        with pyro.plate("data", len(y)):
            pyro.sample("y", dist.Normal(REFUSED[kind](u, v, i, j), 1.0), obs=y)

    beliefs, line = pt.Beliefs(), rf'\n  test_handlers.py, line \d+: "{kind}": lambda'
    with pytest.raises(pt.UnsupportedError, match=f"'[uv]'.*svi.*{line}"):
        handler(model, beliefs)(torch.arange(30) % 10, torch.arange(30) // 3, torch.randn(30))
    assert not beliefs
    assert not pyro.poutine.runtime._PYRO_STACK


PRIORS = {
    "discrete": lambda: dist.Normal(pyro.sample("bad", dist.Poisson(1.0)), 1.0).expand([20]).to_event(1),
    "a bound that is a latent": lambda: dist.Uniform(0.0, pyro.sample("top", dist.Gamma(1.0, 1.0))).expand(
        [20]
    ),
    "numbers that are tied": lambda: dist.MultivariateStudentT(3.0, torch.zeros(20), torch.eye(20)),
}


@HANDLERS
@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_a_prior_with_no_message_rule_is_refused_by_name(handler, prior):
    def model(x, y):
        w = pyro.sample("w", prior().to_event())
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 1.0).to_event(1), obs=y)

    with pytest.raises(pt.UnsupportedError, match="^site '(bad|w)'.*\n.*line .*pyro.sample"):
        handler(model, pt.Beliefs())(torch.randn(9, 20), torch.randn(9))


@HANDLERS
def test_a_latent_in_two_predictors_of_one_site_is_refused(handler):
    def model(x, y):
        w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([20]).to_event(1))
        mean, spread = (pt.contract("nd,d->n", own, w) for own in (x, x.square()))
        pyro.sample("y", dist.Normal(mean, spread.exp()).to_event(1), obs=y)

    with pytest.raises(pt.UnsupportedError, match="'w': it is in two predictors of 'y'.*; svi and nuts can"):
        handler(model, pt.Beliefs())(torch.randn(9, 20), torch.randn(9))


@HANDLERS
def test_a_factor_on_a_latent_is_not_ignored(handler, matrix):
    def model(*entries):
        pyro.factor("penalty", -factorisation(*entries).square().sum())

    with pytest.raises(pt.UnsupportedError, match="'penalty'"):
        handler(model, pt.Beliefs())(*matrix[1])


@HANDLERS
def test_bad_entries_are_named(handler, matrix):
    i, j, y = matrix[1]
    with pytest.raises(pt.DataError, match="'y', entry 4: nan"):
        handler(factorisation, pt.Beliefs())(i, j, y.index_fill(0, torch.tensor(4), torch.nan))
    with pytest.raises(pt.DataError, match="'u' has 20 rows"):
        handler(factorisation, pt.Beliefs())(i + 1, j, y)


class Tempered(ConditionalMoments):
    """A user's rule, in which the likelihood has the power 1/4."""

    def message(self, link, name):
        return super().message(link, name) * 0.25


class TemperedMessenger(SweepMessenger):
    method, score, trial = "tempered", "elbo", ConditionalMoments

    def rule(self, graph):
        return Tempered()

    def wrapped(self, rule):
        return Momentum(rule)


def regression(x, y):
    w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([3]).to_event(1))
    pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 1.0).to_event(1), obs=y)


def test_a_users_rule_and_handler_take_over_from_ours_with_the_same_hooks():
    x, y, beliefs = torch.randn(20, 3), torch.randn(20), pt.Beliefs()
    for handler, power in ((pt.poutine.cmm(None, beliefs), 1.0), (TemperedMessenger(beliefs), 0.25)) * 2:
        handler(regression)(x, y)
        exact = torch.linalg.solve(torch.eye(3) + power * x.T @ x, power * x.T @ y)
        torch.testing.assert_close(beliefs["w"].mean, exact)
        assert list(beliefs.diagnostics) == ["elbo"]


def test_the_sites_outlast_a_handler(matrix):
    one, many = pt.Beliefs(), pt.Beliefs()
    sweep = pt.poutine.ep(factorisation, one)
    for _ in range(3):
        sweep(*matrix[1])
        pt.poutine.ep(factorisation, many)(*matrix[1])
    assert torch.equal(one["u"].mean, many["u"].mean)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("name", tutorials.MODELS)
def test_the_manual_says_which_tutorials_run(name, pytestconfig):
    row = f"| {name} | {tutorials.able(tutorials.MODELS[name], 0)['runs under']} |"
    assert row in (pytestconfig.rootpath / "docs/reference/handlers.md").read_text()
