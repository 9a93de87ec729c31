import pyro.distributions as dist
import pytest
import torch

from pyrotensor.distributions import Probit
from pyrotensor.ops import probit, quadrature


@pytest.mark.parametrize(
    "log_density",
    [
        lambda f: dist.Bernoulli(logits=f).log_prob(torch.tensor(1.0)),
        lambda f: dist.Poisson(f.exp()).log_prob(torch.tensor(5000.0)),  # narrow, and beyond the nodes
        lambda f: dist.Normal(f, 0.01).log_prob(torch.tensor(-0.7)),
    ],
    ids=["logistic", "large count", "sharp"],
)
def test_the_tilted_moments_equal_those_on_a_fine_grid(log_density, float64):
    mean, variance = torch.tensor([-1.0, 0.0, 2.0]), torch.tensor([0.3, 1.0, 4.0])
    grid = torch.linspace(-20, 20, 400_001)[:, None]
    log_mass = log_density(grid) + dist.Normal(mean, variance.sqrt()).log_prob(grid)
    first = (log_mass.softmax(0) * grid).sum(0)
    second = (log_mass.softmax(0) * (grid - first) ** 2).sum(0)
    tilt = quadrature.tilt(log_density, mean, variance)
    torch.testing.assert_close(tuple(tilt.moments(mean, variance)), (first, second), rtol=1e-5, atol=1e-8)
    torch.testing.assert_close(
        tilt.log_evidence, log_mass.logsumexp(0) + torch.tensor(1e-4).log(), rtol=0, atol=1e-6
    )


def test_the_probits_closed_form_equals_quadrature(float64):
    y, mean, variance = torch.tensor([[1.0, 0.0, 1.0, 0.0], [0.5, 0.5, -12.0, 3.0], [1.0, 2.0, 0.5, 0.1]])
    numerical = quadrature.tilt(lambda f: Probit(f).log_prob(y), mean, variance)
    torch.testing.assert_close(tuple(Probit.tilt(y, mean, variance)), tuple(numerical), rtol=1e-6, atol=1e-8)


def test_expected_derivatives_of_a_poisson_have_their_closed_form(float64):
    mean, variance = torch.tensor([0.0, 1.0]), torch.tensor([0.5, 0.1])
    rate = (mean + variance / 2).exp()
    found = quadrature.expected_derivatives(lambda f: 3 * f - f.exp(), mean, variance)
    torch.testing.assert_close(found, (3 * mean - rate, 3 - rate, rate))


def test_the_probits_loops_agree_with_log_phi_far_into_its_tails(float64):
    mean, y = torch.linspace(-70, 70, 701), torch.arange(701.0) % 2
    variance = torch.rand(701) * 2 + 0.01
    assert probit.suits(y, mean, variance)
    plain = Probit.tilt(y[None], mean[None], variance[None])
    torch.testing.assert_close(
        torch.stack(probit.tilt(y, mean, variance)), torch.cat(plain), rtol=1e-8, atol=1e-10
    )
    plain = quadrature.expected_derivatives(lambda f: torch.special.log_ndtr((2 * y - 1) * f), mean, variance)
    torch.testing.assert_close(probit.expected_derivatives(y, mean, variance), plain, rtol=1e-8, atol=1e-9)
