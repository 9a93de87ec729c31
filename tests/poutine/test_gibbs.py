"""Geweke's test: a sweep, and then new data from its draw, must leave the prior as it is.

One model holds many independent copies of a small one, so their last draws are an independent sample.
"""

import pyro
import pyro.distributions as dist
import pytest
import scipy.stats
import torch

import pyrotensor as pt
from pyrotensor.distributions import Probit
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.random import Random

COPIES, STEPS = 8000, 12
COPY = torch.arange(COPIES).repeat_interleave(4)  # each copy has four entries
FIRST, SECOND = (2 * COPY + torch.tensor(own).repeat(COPIES) for own in ([0, 0, 1, 1], [0, 1, 0, 1]))
OWNER = torch.arange(COPIES).repeat_interleave(2)


def conjugate(y, kind):
    """Hierarchical rows, an ARD factor and biases: a CP with Gaussian noise, or a probit Tucker."""
    mean = pyro.sample("mean", dist.Normal(0.0, 0.7).expand([COPIES, 2]).to_event(2))
    shape = pyro.sample("shape", Wishart(torch.full((COPIES,), 6.0), torch.eye(2) / 3).to_event(1))
    u, w = (pyro.sample(n, dist.MultivariateNormal(mean, precision_matrix=shape).to_event(1)) for n in "uw")
    relevance = pyro.sample("relevance", dist.Gamma(4.0, 2.0).expand([COPIES, 2]).to_event(2))
    v = pyro.sample("v", dist.Normal(0.0, relevance[OWNER].rsqrt()).to_event(2))
    bias = pyro.sample("bias", dist.Normal(0.0, 0.5).expand([2 * COPIES]).to_event(1))
    if kind == "cp":
        f = pt.contract("nr,nr,nr->n", (u, COPY), (v, SECOND), (w, COPY)) + pt.contract("n->n", (bias, FIRST))
        noise = pyro.sample("noise", dist.Gamma(3.0, 6.0).expand([COPIES]).to_event(1))
        return pyro.sample("y", dist.Normal(f, noise[COPY].rsqrt()).to_event(1), obs=y)
    core = pyro.sample("core", dist.Normal(0.0, 1.0).expand([COPIES, 2, 2]).to_event(3))
    f = pt.contract("na,nab,nb->n", (u, COPY), (core, COPY), (v, SECOND))
    return pyro.sample("y", Probit(f + pt.contract("n->n", (bias, FIRST))).to_event(1), obs=y)


def unconjugate(y, kind):
    """Rows under priors that are not Gaussian, with parents that are not conjugate, and counts."""

    def each(name, fn):
        return pyro.sample(name, fn.expand([COPIES, 2]).to_event(2))

    mean, shape = each("mean", dist.Uniform(-0.5, 0.5)), each("shape", dist.Gamma(6.0, 12.0))
    u = each("u", dist.Laplace(mean, shape))
    v, w = each("v", dist.Beta(2.0, 2.0)), each("w", dist.Normal(0.5, 0.5))
    f = pt.contract(
        "nr,nr,nr,nr->n", (u, COPY), (v, COPY), (w, COPY), torch.tensor([[1.0, 2], [2, -1]])[SECOND % 2]
    )
    return pyro.sample("y", dist.Poisson(2 * f.tanh().exp()).to_event(1), obs=y)


def statistics(values):
    """For each copy: the first and the last number of each latent, and some products of two."""
    flat = {name: own.reshape(COPIES, -1) for name, own in values.items()}
    products = [flat["u"][:, 0] * flat[name][:, k] for name, k in (("u", 1), ("w", 0), ("mean", 0), ("v", 0))]
    return [own[:, k] for _, own in sorted(flat.items()) for k in (0, -1)] + products + [flat["shape"][:, 1]]


def least_p_value(kind, steps):
    model = unconjugate if kind == "slices" else conjugate
    trace = pyro.poutine.trace(model).get_trace(None, kind)
    prior = {name: trace.nodes[name]["value"] for name in trace.stochastic_nodes}
    beliefs, y = pt.Beliefs(seed=0), prior.pop("y")
    known = beliefs._state.beliefs  # the chain starts at the prior's draw, so it needs no steps to get there
    for name, latent in latents_of(read_model(model, y, kind)).items():
        known[name] = latent.prior(known).drawn(prior[name])
    for _ in range(steps):
        pt.poutine.gibbs(model, beliefs)(y, kind)
        y = pyro.condition(model, {name: own.mean for name, own in beliefs.items()})(None, kind)
    pairs = zip(statistics(prior), statistics({name: own.mean for name, own in beliefs.items()}), strict=True)
    return min(scipy.stats.ks_2samp(*pair).pvalue for pair in pairs)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("kind", ["cp", "tucker", "slices"])
def test_the_sampler_keeps_the_joint_distribution(kind, float64):
    assert least_p_value(kind, steps=4 if kind == "slices" else STEPS) > 1e-3


@pytest.mark.parametrize(
    ("kind", "owner", "name", "broken"),
    [
        ("cp", Message, "draw", lambda draw: lambda self, noise, *prior: draw(self, 0.8 * noise, *prior)),
        ("cp", Random, "gamma", lambda gamma: lambda self, shape: gamma(self, shape + 0.5)),
        ("tucker", Random, "positive_normal", lambda draw: lambda self, mean: 1.2 * draw(self, mean)),
        ("slices", Random, "uniform", lambda draw: lambda self, like: draw(self, like) ** 0.5),
    ],
    ids=["narrow rows", "half a count too many", "a stretched hidden value", "a slice that is too high"],
)
def test_a_broken_conditional_is_found_out(kind, owner, name, broken, monkeypatch, float64):
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    assert least_p_value(kind, steps=2 if kind == "slices" else STEPS) < 1e-5


def test_a_truncated_normal_has_its_distribution_far_into_the_tail():
    for mean in (-25.0, -2.0, 0.0, 6.0):
        draws = Random(0, torch.device("cpu")).positive_normal(torch.full((4000,), mean, dtype=torch.float64))
        assert scipy.stats.kstest(draws, scipy.stats.truncnorm(-mean, torch.inf, mean).cdf).pvalue > 1e-3
