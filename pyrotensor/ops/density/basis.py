"""Orthonormal bases on one axis, where the bounds are at t = -1 and 1 and lengths are measured by dt / 2."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops.quadrature import gauss_legendre


def legendre(t: Tensor, size: int) -> Tensor:
    degrees = torch.arange(size).to(t)
    return torch.special.legendre_polynomial_p(t[..., None], degrees) * (2 * degrees + 1).sqrt()


def cosine(t: Tensor, size: int) -> Tensor:
    degrees = torch.arange(size).to(t)
    heights = torch.where(degrees > 0, degrees.new_tensor(2**0.5), 1.0)
    return heights * (math.pi * degrees * (t[..., None] + 1) / 2).cos()


def hermite(t: Tensor, size: int) -> Tensor:
    """Hermite functions, stretched so that the last one oscillates between the bounds, and then fades."""
    stretch = math.sqrt(2 * size + 1)
    x = stretch * t
    values = [torch.zeros_like(x), (-(x**2) / 2).exp() * math.sqrt(2 * stretch) / math.pi**0.25]
    for n in range(size - 1):
        values.append(math.sqrt(2 / (n + 1)) * x * values[-1] - math.sqrt(n / (n + 1)) * values[-2])
    return torch.stack(values[1:], -1)


class Basis(NamedTuple):
    """`functions(t, size)` has a last axis of `size`. All are taken as 0 where |t| is beyond `reach`."""

    functions: Callable[[Tensor, int], Tensor]
    reach: float

    def __call__(self, t: Tensor, size: int) -> Tensor:
        return self.functions(t.clamp(-self.reach, self.reach), size) * (t.abs() <= self.reach)[..., None]


BASES = {"legendre": Basis(legendre, 1.0), "cosine": Basis(cosine, 1.0), "hermite": Basis(hermite, 3.5)}


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def integrals(basis: Basis, size: int) -> Tensor:
    """Those of each function times 1, t and t^2, (3, size), by Gauss-Legendre quadrature."""
    nodes, weights = gauss_legendre(8 * size + 64, torch.float64, "cpu")
    t = basis.reach * (2 * nodes - 1)
    return (basis.reach * weights * t ** torch.arange(3)[:, None]) @ basis(t, size)
