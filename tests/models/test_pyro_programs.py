"""`model` and `guide` are ordinary Pyro programs."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO

import pyrotensor as pt
from tests.helpers import MODES, NOISE, Train, losses_of_pyros_elbos, planted, rmse

MODELS = [
    pt.CP(2),
    pt.CP(2, factors=pt.priors.ARD(), core=pt.priors.Gaussian(), bias=pt.priors.Hierarchical()),
    pt.Tucker((2, 3, 2), core=pt.priors.ARD(), bias=False),
    Train(2),
]
EACH = pytest.mark.parametrize("m", MODELS, ids=repr)


def sites(program, *arguments):
    return pyro.poutine.trace(program).get_trace(*arguments).nodes


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("m", [pt.CP(2), pt.Tucker(2, factors=pt.priors.Gaussian())], ids=repr)
def test_plain_svi_trains_the_pair(m, data, frame):
    svi = SVI(m.model, m.guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.98}), Trace_ELBO())
    for _ in range(90):
        svi.step(data)
    replayed = pyro.poutine.replay(m.model, pyro.poutine.trace(m.guide).get_trace(data))
    f = sites(replayed, data)["y"]["fn"].loc.detach() * data.values.std() + data.values.mean()
    assert rmse(f, frame["f"]) < 1.25 * NOISE  # of one draw


def test_the_predictors_are_the_textbook_sums(data):
    rows = [data.index[mode] for mode in MODES]
    for m, equation in ((pt.CP(2, core=pt.priors.Gaussian()), "r,nr,nr,nr"), (pt.Tucker(2), "abc,na,nb,nc")):
        trace = sites(m.model, data)
        factors = [trace[f"factor_{mode}"]["value"][i] for mode, i in zip(MODES, rows, strict=True)]
        biases = sum(trace[f"bias_{mode}"]["value"][i] for mode, i in zip(MODES, rows, strict=True))
        f = torch.einsum(equation + "->n", trace["core"]["value"], *factors) + biases
        torch.testing.assert_close(trace["y"]["fn"].loc, f + trace["offset"]["value"])


@EACH
def test_pyros_elbos_agree_on_the_pair(m):
    data = pt.Observations.from_frame(planted(entries=100), MODES, "y")  # one draw's loss varies by 4%
    losses = losses_of_pyros_elbos(m, data, 12)
    assert max(losses) < 1.1 * min(losses)


@EACH
def test_predictive_draws_every_site(m, data):
    draws = Predictive(m.model, guide=m.guide, num_samples=3)(data)
    assert draws["factor_user"].shape[0] == 3
    assert draws["y"].shape == (3, len(data))


def test_nuts_runs_on_the_model():
    data = pt.Observations.from_frame(planted(shape=(3, 3), entries=20), MODES[:2], "y")
    mcmc = MCMC(NUTS(pt.CP(2).model, max_tree_depth=3), num_samples=5, warmup_steps=10, disable_progbar=True)
    mcmc.run(data)
    assert mcmc.get_samples()["factor_user"].std(0).min() > 0
    assert (torch.linalg.eigvalsh(mcmc.get_samples()["factor_user.precision"]) > 0).all()


def test_pyro_finds_the_graph_that_render_model_draws(data):
    parents = pyro.infer.inspect.get_model_relations(pt.CP(2).model, (data,))["sample_sample"]
    assert set(parents["factor_user"]) == {"factor_user.mean", "factor_user.precision"}
    assert {"factor_user", "bias_day", "offset", "noise_precision"} <= set(parents["y"])


def test_minibatches_are_scaled_to_the_whole(data):
    m = pt.CP(2)
    latents = pyro.poutine.trace(m.guide).get_trace(data)

    def log_likelihood(batch):
        y = sites(pyro.poutine.replay(m.model, latents), data, batch)["y"]
        return y["scale"] * y["fn"].log_prob(y["value"]).sum()

    batches = torch.randperm(len(data)).chunk(4)
    torch.testing.assert_close(sum(map(log_likelihood, batches)) / 4, log_likelihood(None))


def test_the_guide_has_a_full_covariance_for_each_row(data):
    row = sites(pt.CP(3).guide, data)["factor_item"]["fn"].base_dist
    assert isinstance(row, dist.MultivariateNormal)
    assert row.covariance_matrix.shape == (data.size["item"], 3, 3)
