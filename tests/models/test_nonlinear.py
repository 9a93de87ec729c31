"""`Neural` and `NeuralKernel`."""

import math

import numpy as np
import pandas as pd
import pyro
import pyro.contrib.gp as gp
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import Predictive, Trace_ELBO
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.models import networks
from pyrotensor.zoo import CTGP, DDTGP, DTGP, POND, SBDT
from tests.helpers import MODES, bent, losses_of_pyros_elbos, planted, quick_fit, rmse, simulated

TABLE = bent(3000)
TRAIN, TEST = TABLE[:2500], TABLE[2500:]
PLAIN, PROBIT, BRIEF = pt.priors.Gaussian(), pt.likelihoods.Probit(), pt.infer.SVI(steps=3)
FITS = {
    "SBDT": (SBDT(1), pt.infer.ADF(batch_size=250)),
    "Neural, ep": (pt.Neural(1, widths=(20, 20), activation="tanh"), pt.infer.EP(sweeps=15)),
    "Neural, svi": (
        pt.Neural(1, widths=(20,), activation="tanh", factors=PLAIN),
        pt.infer.SVI(steps=100, batch_size=500),
    ),
    "POND": (POND(1, inducing=16), pt.infer.SVI(steps=300, batch_size=250)),
}


def observed(rows, value="y", modes=MODES, time=None):
    return pt.Observations.from_frame(rows, modes, value, time)


@pytest.fixture(scope="module", params=FITS)
def fitted(request):
    model, method = FITS[request.param]
    return quick_fit(model, observed(TRAIN), method)


@pytest.fixture(scope="module")
def cp_error():
    return rmse(quick_fit(pt.CP(1), observed(TRAIN), "cmm").predict(TEST)["mean"], TEST["f"])


@pytest.mark.long
def test_it_clearly_beats_cp_of_the_same_rank(fitted, cp_error):
    predicted = fitted.predict(TEST)
    assert rmse(predicted["mean"], TEST["f"]) < cp_error / 2
    assert fitted.score(TEST)["coverage"] > 0.85
    assert predicted["std"].median() < 1.1 * cp_error


def test_a_rows_answer_depends_on_that_row_alone(fitted):
    rows = pd.concat(
        [TEST[:9], TEST[:3].assign(user=["new", "newer", 1], day=[0, 0, "new"])], ignore_index=True
    )
    together, back = fitted.predict(rows), fitted.predict(rows[:0:-1])
    assert_allclose(back, together[:0:-1], rtol=1e-6)
    assert together["mean_std"][9] > together["mean_std"][0]


@pytest.mark.parametrize(
    ("model", "method"),
    [(SBDT(1, widths=(3,)), "adf"), (pt.NeuralKernel(1, network=None, inducing=3), BRIEF)],
    ids=["by its tangent", "by draws"],
)
def test_more_rows_than_go_through_a_function_together_get_the_same_answers(model, method):
    posterior, copies = quick_fit(model, observed(TRAIN[:100]), method), 1400
    rows = pd.concat([TEST[:9], TEST[:3].assign(user=["new", "newer", 1], day=[0, 0, "new"])])
    many = posterior.predict(rows.iloc[[*range(12)] * copies])
    assert_allclose(many, np.tile(posterior.predict(rows), (copies, 1)), rtol=1e-6)


def test_draws_have_the_predicted_moments(fitted):
    rows = TEST.iloc[[*range(20), 0]]
    draws, predicted = fitted.sample(rows, 400, of="mean"), fitted.predict(rows)
    assert (abs(draws.mean(0) - predicted["mean"]) < 0.3 * predicted["mean_std"]).all()
    assert np.median(draws.std(0) / predicted["mean_std"]) == pytest.approx(1, abs=0.2)
    assert_allclose(draws[:, 0], draws[:, -1])


def test_it_is_saved_whole(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    assert loaded.model == fitted.model
    assert loaded.predict(TEST[:9]).equals(fitted.predict(TEST[:9]))
    assert_allclose(loaded.weights()[0].std, fitted.weights()[0].std)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (SBDT(2, widths=(20,), likelihood=PROBIT), "adf"),
        (
            pt.NeuralKernel(2, inducing=16, factors=PLAIN, likelihood=PROBIT),
            pt.infer.SVI(steps=50, batch_size=500),
        ),
    ],
    ids=["SBDT", "NeuralKernel"],
)
def test_yes_no_values(model, method):
    assert quick_fit(model, observed(TRAIN, "hit"), method).score(TEST)["auc"] > 0.93


def test_the_network_is_the_textbook_one_and_weights_gives_its_layers():
    posterior = quick_fit(SBDT(2, widths=(7, 5), activation="tanh"), observed(TRAIN[:300]), "adf")
    layers, h = posterior.weights(), np.hstack([posterior.factor(m).mean.loc[TEST[m]] for m in MODES])
    assert [layer.selected.shape for layer in layers] == [(7, 7), (5, 8), (1, 6)]
    for k, layer in enumerate(layers):
        h = np.c_[np.tanh(h) if k else h, np.ones(len(h))] @ layer.mean.T / math.sqrt(layer.mean.shape[1])
    assert_allclose(posterior.predict(TEST)["mean"], h[:, 0] * posterior._fitted.units.common_scale)


def test_ponds_network_is_three_convolutions(float64):
    rows, layers = torch.randn(3, 4), networks.convolutional_layers(3, 4)
    weights = [torch.randn(out, size + 1) for size, out in layers]
    h = torch.nn.functional.pad(rows, (0, 1, 0, 1))[None]
    for matrix, window in zip(weights, [(2, 2), (1, 4), (3, 1)], strict=True):
        kernel = matrix[:, :-1].unflatten(1, (*window, -1)).permute(0, 3, 1, 2)
        h = (torch.conv2d(h, kernel, matrix[:, -1]) / math.sqrt(matrix.shape[1])).tanh()
    assert_close(networks.convolutional(weights, rows), h.flatten())


def test_with_an_inducing_point_at_every_input_the_process_is_exact(float64):
    cells, y, noise = torch.cartesian_prod(torch.arange(4), torch.arange(4)), torch.randn(12), 0.09
    y, cells = y / y.square().mean().sqrt(), cells[torch.randperm(16)]
    train, new = (pt.Observations.from_coo(own, y[: len(own)], (4, 4)) for own in (cells[:12], cells[12:]))
    u, v, lengthscale, std = torch.randn(4, 2), torch.randn(4, 2), torch.rand(4) + 0.5, torch.tensor(1.3)
    x = torch.cat([u[cells[:, 0]], v[cells[:, 1]]], 1)
    kernel = gp.kernels.RBF(4, std**2, lengthscale)
    with torch.no_grad():
        gram = kernel(x[:12])
        mean, variance = gp.models.GPRegression(x[:12], y, kernel, torch.tensor(noise), jitter=0)(x[12:])
    evidence = dist.MultivariateNormal(torch.zeros(12), gram + noise * torch.eye(12)).log_prob(y)

    fixed = {"factor_mode0": u, "factor_mode1": v, "inducing.inputs": x[:12]}
    fixed |= {"kernel.lengthscale": lengthscale, "kernel.std": std}
    likelihood = pt.likelihoods.Gaussian(1 / noise)
    m = pt.NeuralKernel(
        2, network=None, inducing=12, bias=False, factors=pt.priors.Gaussian(), likelihood=likelihood
    )
    model = pyro.poutine.block(pyro.condition(m.model, fixed), hide=list(fixed))
    root = torch.linalg.cholesky(gram)
    covariance = (torch.eye(12) + root.T @ root / noise).inverse()

    def optimal(data):
        pyro.sample("inducing", dist.MultivariateNormal(covariance @ root.T @ y / noise, covariance))
        pyro.sample("residual", dist.Normal(torch.zeros(len(data)), 1.0).to_event(1))

    # Under the exact posterior, every draw's ELBO is the evidence.
    assert -Trace_ELBO(num_particles=20).loss(model, optimal, train) == pytest.approx(
        float(evidence), abs=0.02
    )

    def f(whitened, residual):
        given = pyro.condition(model, {"inducing": whitened, "residual": residual})
        return pyro.poutine.trace(given).get_trace(new).nodes["y"]["fn"].loc

    at = covariance @ root.T @ y / noise, torch.zeros(4)
    in_inducing, in_residual = torch.autograd.functional.jacobian(f, at)
    assert_close(f(*at), mean, atol=1e-4, rtol=0)
    spread = in_inducing @ covariance @ in_inducing.T + in_residual**2
    assert_close(spread.diag(), variance, atol=1e-4, rtol=0)


@pytest.mark.parametrize("m", [pt.Neural(2, widths=(40,)), POND(2, inducing=8)], ids=repr)
def test_the_pair_works_with_pyros_own_tools(m):
    data = observed(TRAIN[:100])
    losses = losses_of_pyros_elbos(m, data, 12)
    assert max(losses) < 1.1 * min(losses)
    assert Predictive(m.model, guide=m.guide, num_samples=3)(data)["y"].shape == (3, 100)


@pytest.mark.parametrize("modes", [MODES[:2], [*MODES, "place"]], ids=len)
@pytest.mark.parametrize(
    ("model", "method"), [(SBDT(2, widths=(5,)), "adf"), (POND(2, inducing=8), BRIEF)], ids=repr
)
def test_any_number_of_modes(modes, model, method):
    rows = planted((4, 4, 3, 3), entries=100)
    posterior = quick_fit(model, observed(rows, modes=modes), method)
    assert posterior.to_dense().std.shape == (4, 4, 3, 3)[: len(modes)]
    assert np.isfinite(posterior.predict(rows)).all(axis=None)


@pytest.mark.sampled(every=9)
@pytest.mark.parametrize(
    ("prior", "method"),
    [
        (pt.priors.ARD(), pt.infer.SVI(steps=20)),
        (pt.priors.Hierarchical(), "adf"),
        (pt.priors.Spline(2), "adf"),
        (pt.priors.Spline(2), pt.infer.SVI(steps=20)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_any_prior_goes_on_the_weights(prior, method):
    rows = TRAIN[:800].assign(t=np.arange(800))
    posterior = quick_fit(pt.Neural(2, widths=(6,), weights=prior), observed(rows, time="t"), method)
    assert rmse(posterior.predict(rows)["mean"], rows["f"]) < 0.85 * rows["f"].std()
    assert [layer.mean.shape for layer in posterior.weights()] == [(6, 7), (1, 7)]


def test_a_network_goes_on_with_new_rows_and_new_labels():
    unusual = TRAIN.groupby("user")["f"].mean().idxmin()
    late = TRAIN["user"] == unusual
    posterior = quick_fit(SBDT(2, widths=(20,)), observed(TRAIN[~late]), pt.infer.ADF(batch_size=1200))
    theirs, others = TEST[TEST["user"] == unusual], TEST[TEST["user"] != unusual]
    folded = posterior.fold_in(TRAIN[late])
    assert_allclose(folded.predict(others), posterior.predict(others))
    with pytest.warns(UserWarning, match="no label"):
        before = posterior.score(theirs)["rmse"]
    posterior.update(TRAIN[late])
    assert max(own.score(theirs)["rmse"] for own in (posterior, folded)) < 0.7 * before


@pytest.mark.parametrize(
    "model",
    [CTGP(1, inducing=20), DTGP(1, inducing=20, time_bins=8), DDTGP(1, inducing=20, time_bins=8)],
    ids=repr,
)
@pytest.mark.long
def test_the_baselines_follow_time(model):
    rows = simulated(300, size=4).assign(y=lambda own: np.sin(5 * own["t"]) + own["user"] / 4)
    posterior = quick_fit(model, observed(rows, modes=MODES[:2], time="t"), pt.infer.SVI(steps=50))
    assert posterior.score(rows)["rmse"] < 0.5 * rows["y"].std()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pt.Neural(2, widths=50), pt.DataError, "widths"),
        (lambda: pt.Neural(2, activation="rellu"), pt.DataError, "'relu', 'silu', 'tanh'"),
        (lambda: pt.Neural((2, 3)), pt.DataError, "rank"),
        (lambda: pt.NeuralKernel(2, network="conv"), pt.DataError, "'convolutional'"),
        (lambda: pt.NeuralKernel(2, inducing=10**5), pt.DataError, "GiB"),
        (lambda: pt.fit(CTGP(2), observed(TRAIN)), pt.DataError, "needs times"),
        (lambda: pt.fit(POND(2), observed(TRAIN), "adf"), pt.UnsupportedError, "'residual'.*svi can"),
        (lambda: quick_fit(pt.CP(1), observed(TEST)).weights(), pt.DataError, "no network"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
