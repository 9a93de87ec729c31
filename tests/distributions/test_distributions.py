import pyro.distributions as dist
import scipy.stats
import torch

from pyrotensor.distributions import Probit
from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.distributions.wishart import Wishart


def test_probit_stays_exact_in_the_tails(float64):
    f = torch.tensor([-30.0, -1.0, 0.0, 30.0])
    torch.testing.assert_close(Probit(f).log_prob(torch.ones(4)), torch.tensor(scipy.stats.norm.logcdf(f)))
    torch.testing.assert_close(Probit(f).log_prob(torch.zeros(4)), torch.tensor(scipy.stats.norm.logsf(f)))
    torch.testing.assert_close(Probit(f).sample((20_000,)).mean(0), Probit(f).mean, rtol=0, atol=0.015)


def test_wisharts_draws_have_its_moments(float64):
    wishart = Wishart(torch.tensor(4.0), covariance_matrix=torch.tensor([[2.0, 0.5], [0.5, 1.0]]))
    draws = wishart.rsample((100_000,))
    torch.testing.assert_close(draws.mean(0), wishart.mean, rtol=0.03, atol=0)
    torch.testing.assert_close(draws.var(0), wishart.variance, rtol=0.05, atol=0)


def test_wisharts_bijection_has_the_jacobian_that_autograd_finds(float64):
    transform, x = torch.distributions.biject_to(Wishart.support), torch.randn(6)
    row, column = torch.tril_indices(3, 3)
    jacobian = torch.autograd.functional.jacobian(lambda x: transform(x)[row, column], x)
    torch.testing.assert_close(transform.log_abs_det_jacobian(x, transform(x)), jacobian.slogdet()[1])
    torch.testing.assert_close(transform.inv(transform(x)), x)


def test_a_block_normal_has_the_density_of_its_flattened_block():
    flat = dist.MultivariateNormal(torch.randn(4, 6), torch.eye(6) + 0.3)
    block = BlockNormal(flat, torch.Size([2, 3]))
    x = block.sample()
    assert x.shape == (4, 2, 3)
    torch.testing.assert_close(block.log_prob(x), flat.log_prob(x.flatten(1)))
