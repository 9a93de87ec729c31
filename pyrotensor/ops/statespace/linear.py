"""Any stationary linear SDE as a Markov chain.

In the time t / lengthscale, the state follows dx = F x dt + dw, where w gains the covariance D in a unit of
time. F is the drift and D the diffusion. The value is the state's first number, scaled to have a given std.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrotensor.errors import DataError

TERMS = 32  # of the series of Q, which is exact to rounding within one time constant of the fastest mode
FAR = 200.0  # time constants of the slowest mode, after which states are independent

Matrix = tuple[tuple[float, ...], ...]


class System(NamedTuple):
    """P is `stationary`, with P[0, 0] = 1. Up to a step h of `near`, Q = sum_m (h / near)^(m+1) series[m]."""

    drift: Tensor
    stationary: Tensor
    series: Tensor
    near: float
    far: float

    def steps(self, gaps: Tensor, lengthscale: Tensor, std: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A = exp(F h), Q and P over each finite gap, (gaps, p, p). Q = P - A P A' cancels at small gaps."""
        drift, stationary, series = (table.to(gaps) for table in self[:3])
        h = (gaps / lengthscale).clamp(1e-30, self.far)[:, None, None]
        transition = torch.linalg.matrix_exp(h * drift)
        powers = (h[:, 0] / self.near).clamp(max=1) ** torch.arange(1, TERMS + 1).to(gaps)
        lost = stationary - transition @ stationary @ transition.mT
        noise = torch.where(h < self.near, torch.tensordot(powers, series, 1), (lost + lost.mT) / 2)
        variance = std[..., None, None] ** 2
        return transition, variance * noise, variance * stationary.expand_as(noise)


def system(drift: Any, diffusion: Any) -> System:
    """From two square matrices, as nested sequences or arrays."""
    try:
        matrices = [tuple(tuple(map(float, row)) for row in matrix) for matrix in (drift, diffusion)]
    except (TypeError, ValueError):
        matrices = [(), ()]
    sizes = {len(part) for matrix in matrices for part in (matrix, *matrix)}
    if len(sizes) > 1 or 0 in sizes:
        raise DataError("a linear kernel's drift and diffusion must be square matrices of one size")
    return _solved(*matrices)


@lru_cache
@torch.inference_mode(False)
def _solved(*matrices: Matrix) -> System:
    drift, diffusion = both = torch.tensor(matrices, dtype=torch.float64, device="cpu")
    if not both.isfinite().all():
        raise DataError("a linear kernel's drift and diffusion must be finite")
    rates, rounding = torch.linalg.eigvals(drift), 1e-12 * diffusion.abs().max()
    slowest, fastest = float(-rates.real.max()), float(rates.abs().max())
    if slowest <= 1e-12 * fastest:
        raise DataError(
            "a linear kernel must be stationary, so each eigenvalue of its drift needs a negative real part"
        )
    if (diffusion - diffusion.T).abs().max() > rounding or torch.linalg.eigvalsh(diffusion)[0] < -rounding:
        raise DataError("a linear kernel's diffusion is a covariance: symmetric, with no negative eigenvalue")
    # The Lyapunov equation, F P + P F' + D = 0, for the flattened P.
    identity = torch.eye(len(drift), dtype=torch.float64, device="cpu")
    lyapunov = drift.kron(identity) + identity.kron(drift)
    stationary = torch.linalg.solve(lyapunov, -diffusion.flatten()).view_as(drift)
    if torch.linalg.cholesky_ex(stationary).info:
        raise DataError("a linear kernel's diffusion must reach every number of its state, through the drift")
    terms = [diffusion.flatten() / stationary[0, 0] / fastest]
    for m in range(2, TERMS + 1):
        terms.append(lyapunov @ terms[-1] / (m * fastest))
    series = torch.stack(terms).view(-1, *drift.shape)
    stationary = (stationary + stationary.T) / (2 * stationary[0, 0])
    return System(drift, stationary, series, 1 / fastest, FAR / slowest)
