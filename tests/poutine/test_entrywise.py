"""`pt.entrywise` in users' own models."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.distributions import Probit
from pyrotensor.guide.local_draws import LocalDraws
from tests.helpers import rmse

pytestmark = pytest.mark.usefixtures("float64")
HANDLERS = pytest.mark.parametrize("handler", [pt.poutine.cmm, pt.poutine.ep, pt.poutine.adf])
N = 200
EACH = torch.arange(N)


def run(handler, predictor, y, shapes, noise=lambda f: dist.Normal(f, 0.5), sweeps=10):
    def model():
        latents = [
            pyro.sample(n, dist.Normal(0.0, 1.0).expand(s).to_event(len(s))) for n, s in shapes.items()
        ]
        f = predictor(*latents)
        with pyro.plate("data", len(y)):
            pyro.sample("y", noise(f), obs=y)

    beliefs = pt.Beliefs(seed=0)
    for _ in range(1 if handler is pt.poutine.adf else sweeps):
        handler(model, beliefs)()
    return beliefs


def test_it_maps_a_function_over_gathered_rows():
    u, w, i, j = torch.randn(5, 2), torch.randn(2, dtype=torch.float32), *torch.randint(5, (2, 9))
    f = pt.entrywise(lambda a, b, w: torch.dot(w, (a - b).tanh()), (u, i), (u, j), w)
    assert_close(f, (u[i] - u[j]).tanh() @ w.double())


@HANDLERS
@pytest.mark.parametrize("yes_no", [False, True])
@pytest.mark.parametrize("mixed", [False, True], ids=["alone", "beside a contraction"])
@pytest.mark.parametrize("either_engine", ["in blocks"], indirect=True)
def test_a_linear_function_gives_contracts_posterior(handler, yes_no, mixed, either_engine):
    x, z, i, y = torch.randn(N, 3), torch.randn(N, 2), torch.randint(6, (N,)), torch.randn(N)
    options = {"y": (y > 0).double(), "noise": Probit} if yes_no else {"y": y}

    def contracted(u, w):
        return 2 * (pt.contract("nr,nr->n", (u, i), z) - pt.contract("nd,d->n", x, w)) + 1

    def mapped(u, w):
        share = 0.5 if mixed else 1
        f = pt.entrywise(lambda u, z, x, w: share * u @ z - x @ w, (u, i), (z, EACH), (x, EACH), w)
        return 2 * f + 1 + (pt.contract("nr,nr->n", (u, i), z) if mixed else 0)

    shapes = {"u": (6, 2), "w": (3,)}
    expected, found = (run(handler, own, shapes=shapes, **options) for own in (contracted, mapped))
    close = {"atol": 2e-4, "rtol": 0} if yes_no and mixed else {}  # those two take other paths from the start
    for name in shapes:
        assert_close(found[name].mean, expected[name].mean, **close)
        assert_close(found[name].covariance_matrix, expected[name].covariance_matrix, **close)


@pytest.mark.parametrize("handler", [pt.poutine.cmm, pt.poutine.ep])
def test_many_shared_numbers_get_the_exact_mean_though_the_entries_are_correlated(handler):
    left, right = torch.randn(N, 12) + 0.5, torch.randn(N, 12) / 12
    x, y = (left[:, :, None] * right[:, None]).flatten(1), torch.randn(N)

    def predictor(w):
        return pt.entrywise(lambda a, b, w: a @ (w @ b), (left, EACH), (right, EACH), w)

    belief = run(handler, predictor, y, {"w": (12, 12)}, sweeps=60)["w"]
    covariance = (torch.eye(144) + 4 * x.T @ x).inverse()
    assert_close(belief.mean.flatten(), covariance @ (4 * x.T @ y), atol=0.01, rtol=0)
    assert_close(belief.variance.flatten(), 1 / (1 + 4 * x.square().sum(0)))


@pytest.mark.parametrize("handler", [pt.poutine.ep, pt.poutine.adf])
def test_a_bent_regression_is_close_to_brute_force(handler):
    x = torch.randn(N, 2)
    y = (x[:, 0] - x[:, 1] / 2).tanh() + 0.5 * torch.randn(N)
    belief = run(handler, lambda w: pt.entrywise(lambda x, w: (x @ w).tanh(), (x, EACH), w), y, {"w": (2,)})[
        "w"
    ]
    axis = torch.linspace(-3, 3, 151)
    w = torch.cartesian_prod(axis, axis)
    mass = (-2 * ((w @ x.T).tanh() - y).square().sum(1) - w.square().sum(1) / 2).softmax(0)
    std = (mass @ (w - mass @ w) ** 2).sqrt()
    assert ((belief.mean - mass @ w).abs() < 0.5 * std).all()
    assert_close(belief.stddev, std, rtol=0.25, atol=0)


@HANDLERS
def test_a_distance_model_leaves_its_saddle(handler):
    (u, v), (i, j) = 0.7 * torch.randn(2, 12, 2), torch.randint(12, (2, 1500))

    def predictor(u, v):
        return pt.entrywise(lambda a, b: 3 * (-(a - b).square().sum() / 2).exp(), (u, i), (v, j))

    f = predictor(u, v)
    y, shapes = f + 0.2 * torch.randn(1500), {"u": (12, 3), "v": (12, 3)}
    beliefs = run(handler, predictor, y, shapes, lambda f: dist.Normal(f, 0.2), sweeps=20)
    assert rmse(predictor(beliefs["u"].mean, beliefs["v"].mean), f) < 0.3 * f.std()


REFUSED = {
    "not an operand": (
        lambda u, w, i: pt.entrywise(lambda a: a @ w, (u, i)),
        pt.UnsupportedError,
        "'w'.*operand",
    ),
    "transformed": (
        lambda u, w, i: pt.entrywise(torch.dot, (u, i), w.exp()),
        pt.UnsupportedError,
        "'w'.*svi",
    ),
    "two indexes": (
        lambda u, w, i: pt.entrywise(torch.dot, (u, i), (u, -i)),
        pt.UnsupportedError,
        "'u'.*svi",
    ),
    "not a number": (
        lambda u, w, i: pt.entrywise(lambda a: a.sqrt().sum(), (u, i)),
        pt.DataError,
        "'u'.*finite",
    ),
    "a vector": (lambda u, w, i: pt.entrywise(torch.mul, (u, i), w), pt.DataError, "one number"),
    "no index": (lambda u, w, i: pt.entrywise(torch.mv, torch.ones(N, 2), w), pt.DataError, "torch.arange"),
    "two lengths": (lambda u, w, i: pt.entrywise(torch.dot, (u, i), (u, i[1:])), pt.DataError, "199"),
}


@pytest.mark.parametrize(("predictor", "error", "message"), REFUSED.values(), ids=REFUSED)
def test_a_misuse_is_refused(predictor, error, message):
    i = torch.randint(4, (N,))
    with pytest.raises(error, match=message):
        run(pt.poutine.ep, lambda u, w: predictor(u, w, i), torch.randn(N), {"u": (4, 2), "w": (2,)})


def test_local_draws_keep_the_elbo_and_remove_most_of_its_noise():
    x, y = torch.randn(N, 3) + 1, torch.randn(N) + 5

    def model():
        w = pyro.sample("w", dist.MultivariateNormal(torch.zeros(3), 4 * torch.eye(3)))
        pyro.sample("y", dist.Normal(pt.entrywise(torch.dot, (x, EACH), w), 1.0).to_event(1), obs=y)

    def guide():
        pyro.sample("w", dist.MultivariateNormal(torch.ones(3), torch.eye(3) / 4))

    def losses():
        return torch.tensor([pyro.infer.Trace_ELBO().loss(model, guide) for _ in range(200)])

    plain = losses()
    with LocalDraws():
        shared = losses()
    assert abs(shared.mean() - plain.mean()) < 4 * plain.std() / 200**0.5
    assert shared.std() < plain.std() / 4


@HANDLERS
def test_a_model_in_float32_may_hold_constants_and_index_by_data(handler):
    torch.set_default_dtype(torch.float32)
    x, mixing, k, y = torch.randn(N, 15), torch.randn(15, 15) / 4, torch.randint(10, (N,)), torch.randn(N)

    def mapped(w):
        return pt.entrywise(lambda x, k, w: (w @ (mixing @ x)).gather(0, k[None]), (x, EACH), (k, EACH), w)

    found = run(handler, mapped, y, {"w": (10, 15)}, sweeps=40)["w"].mean
    expected = run(
        pt.poutine.cmm, lambda w: pt.contract("nd,nd->n", x @ mixing.T, (w, k)), y, {"w": (10, 15)}
    )["w"].mean
    assert rmse(found, expected) < (0.5 if handler is pt.poutine.adf else 0.05) * expected.std()
