"""The chain against the dense Gaussian process."""

import pytest
import torch
from torch.testing import assert_close

from pyrotensor.distributions.chain import KernelChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace.knots import Knots
from tests.helpers import matern_kernel

pytestmark = pytest.mark.usefixtures("float64")
EACH_NU = pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])


def knots_at(times, trajectories=1):
    return Knots(torch.randint(trajectories, (len(times), 1)), times).distinct()[0]


def random_chain(knots, d, nu, lengthscale=0.7, std=1.3):
    """Some of its sites are singular, and some are absent."""
    roots = torch.randn(len(knots), d, 2) * (torch.rand(len(knots), 1, 2) < 0.7)
    sites = Message(roots @ roots.mT, (roots @ torch.randn(len(knots), 2, 1))[..., 0])
    return SmoothedChain(
        KernelChain(knots, (d,), ("matern", nu), (torch.tensor(lengthscale), torch.tensor(std))), sites
    )


def dense_prior(prior):
    knots = prior.knots
    kernel = matern_kernel(knots.times, knots.times, prior.form[1], *prior.parameters)
    return torch.kron(kernel * (knots.labels == knots.labels.T), torch.eye(prior.d))


def dense(chain):
    """The mean, the whole covariance and the log evidence, with no inverse of the kernel."""
    kernel, shift = dense_prior(chain.prior), chain.sites.shift.flatten()
    spread = torch.eye(len(kernel)) + kernel @ torch.block_diag(*chain.sites.precision)
    covariance = torch.linalg.solve(spread, kernel)
    return covariance @ shift, covariance, (shift @ covariance @ shift - spread.logdet()) / 2


def assert_equals_dense(chain):
    mean, covariance, evidence = dense(chain)
    count, d = chain.event_shape
    blocks = covariance.reshape(count, d, count, d).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    found = chain.mean.flatten(), chain.covariance_matrix, chain.log_evidence
    assert_close(found, (mean, blocks, evidence), rtol=0, atol=1e-8)


@EACH_NU
@pytest.mark.parametrize(("count", "d", "trajectories"), [(1, 2, 1), (12, 1, 1), (13, 3, 2), (150, 2, 4)])
def test_means_covariances_and_evidence_are_the_dense_ones(nu, count, d, trajectories):
    assert_equals_dense(random_chain(knots_at(5 * torch.rand(count), trajectories), d, nu))


@EACH_NU
@pytest.mark.parametrize("lengthscale", [1.0, 86_400.0, 3e8])
def test_gaps_from_a_microsecond_to_a_year(nu, lengthscale):
    gaps = 10 ** torch.empty(80).uniform_(-6, 7.5)
    assert_equals_dense(random_chain(knots_at(gaps.cumsum(0)), 2, nu, lengthscale))


@EACH_NU
def test_new_times_and_trajectories_get_the_dense_marginals(nu):
    chain = random_chain(knots_at(torch.rand(30), 3), 2, nu)
    asked = knots_at(4 * torch.rand(20) - 1.5, 4)
    extended, rows = chain.reaching(asked)
    assert_equals_dense(extended)
    assert_close(extended.times[rows], asked.times)


@EACH_NU
def test_the_slope_is_the_dense_evidences(nu):
    chain = random_chain(knots_at(5 * torch.rand(40), 2), 2, nu)
    logs = torch.tensor([0.7, 1.3]).log().requires_grad_()
    evidence = dense(
        SmoothedChain(KernelChain(chain.prior.knots, (2,), ("matern", nu), (*logs.exp(),)), chain.sites)
    )[2]
    assert_close(chain.slope(), torch.autograd.grad(evidence, logs)[0])


@EACH_NU
def test_draws_and_densities_are_the_dense_ones(nu):
    chain = random_chain(knots_at(torch.arange(16) / 4 + torch.rand(16) / 8, 2), 2, nu)
    mean, covariance, _ = dense(chain)
    for own, moments in ((chain.prior, (0 * mean, dense_prior(chain.prior))), (chain, (mean, covariance))):
        draws = own.rsample((20_000,))
        assert_close((draws.flatten(1).mean(0), draws.flatten(1).T.cov()), moments, rtol=0, atol=0.07)
        expected = torch.distributions.MultivariateNormal(moments[0], (moments[1] + moments[1].T) / 2)
        assert_close(own.log_prob(draws[:5]), expected.log_prob(draws[:5].flatten(1)), rtol=0, atol=1e-6)


def test_a_batch_of_kernels_gives_each_its_own_density():
    knots, lengthscales = knots_at(torch.rand(5)), torch.tensor([0.1, 2.0])
    batch = KernelChain(
        knots,
        (2,),
        ("matern", 1.5),
        (
            lengthscales,
            torch.ones(()),
        ),
    )
    draws = batch.rsample((3,))
    alone = KernelChain(
        knots,
        (2,),
        ("matern", 1.5),
        (
            lengthscales[1],
            torch.ones(()),
        ),
    )
    assert_close(batch.log_prob(draws)[:, 1], alone.log_prob(draws[:, 1]))


@EACH_NU
def test_a_long_chain_with_little_noise_stays_positive_definite(nu):
    times = (10 ** torch.empty(100_000).uniform_(-6, 0)).cumsum(0)
    prior = KernelChain(
        knots_at(times),
        (2,),
        ("matern", nu),
        (
            torch.tensor(300.0),
            torch.ones(()),
        ),
    )
    precision, values = 1e10 * torch.tensor([[1.0, 0.5], [0.5, 1.0]]), prior.sample()
    chain = SmoothedChain(prior, Message(precision.expand(len(values), 2, 2), values @ precision))
    assert torch.linalg.eigvalsh(chain.covariance_matrix).min() > 0
    assert_close(chain.mean, values, rtol=0, atol=1e-4)
