"""A Matern process as a Markov chain.

For nu = p - 1/2, the state is the value and p - 1 derivatives. In the time k t, where k = sqrt(2 nu) /
lengthscale, it follows dx/dt = F x + white noise in the last derivative, and F + I is nilpotent.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

FAR = 45.0  # in units of 1 / k. States this far apart are independent, to rounding


def transitions(gaps: Tensor, nu: float, lengthscale: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """A and Q of x' = A x + N(0, Q) over each gap, (gaps, p, p). An infinite gap starts a new chain.

    Q = P - A P A' would cancel at small gaps, so it is integrated in closed form.
    """
    powers, integrals = (table.to(gaps) for table in _coefficients(round(nu + 0.5)))
    rate = math.sqrt(2 * nu) / lengthscale
    x = (gaps.nan_to_num(posinf=0.0) * rate).masked_fill(gaps.isinf(), FAR).clamp(1e-30, FAR)[:, None]
    orders = torch.arange(len(integrals)).to(gaps)
    decay = (-x).exp() * (x < FAR) * x ** orders[: len(powers)]
    covered = torch.special.gammainc(orders + 1, 2 * x)
    return torch.tensordot(decay, powers, 1), std[..., None, None] ** 2 * torch.tensordot(
        covered, integrals, 1
    )


def stationary(nu: float) -> Tensor:
    """The state's covariance, for a std of 1."""
    return _coefficients(round(nu + 0.5))[1].sum(0)


@lru_cache
@torch.inference_mode(False)
def _coefficients(p: int) -> tuple[Tensor, Tensor]:
    """A = exp(-x) sum_j x^j powers[j], and Q = sum_m gammainc(m + 1, 2 x) integrals[m]."""
    identity = torch.eye(p, dtype=torch.float64, device="cpu")
    drift = identity.roll(1, 1)
    drift[-1] = -identity.new_tensor([math.comb(p, j) for j in range(p)])
    powers = torch.stack([(drift + identity).matrix_power(j) / math.factorial(j) for j in range(p)])
    integrals = identity.new_zeros(2 * p - 1, p, p)
    for i in range(p):
        for j in range(p):
            outer = powers[i, :, -1].outer(powers[j, :, -1])
            integrals[i + j] += outer * math.factorial(i + j) / 2 ** (i + j)
    return powers, integrals / integrals[:, 0, 0].sum()
