"""One-dimensional Gaussian integrals of a log likelihood, for all entries at once.

`log_density` maps one value of f per entry to log p(y | f) per entry. No derivative of it is needed.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.compiled.dispatch import GPU_CHUNK, known_true
from pyrotensor.ops.sites import Tilt

LogDensity = Callable[[Tensor], Tensor]
AT_ONCE = 2**16  # values of f
FEW = 1000  # entries
EXPECTED_NODES = 8  # for an expected log density, where the entries are not few
MOVES = 40  # of the nodes, at most
STEP = 1e-3  # of a difference
MIN_VARIANCE = 1e-8  # the formulas below divide by the variance


@lru_cache
@torch.inference_mode(False)
def gauss_hermite(
    count: int, dtype: torch.dtype = torch.float64, device: Any = "cpu"
) -> tuple[Tensor, Tensor]:
    """Nodes z and weights w, with sum w g(z) close to E[g(z)] for a standard normal z."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    weights /= weights.sum()
    return torch.from_numpy(nodes).to(device, dtype), torch.from_numpy(weights).to(device, dtype)


@lru_cache
@torch.inference_mode(False)
def gauss_legendre(count: int, dtype: torch.dtype, device: Any) -> tuple[Tensor, Tensor]:
    """The same for z uniform between 0 and 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    nodes, weights = (nodes + 1) / 2, weights / 2
    return torch.from_numpy(nodes).to(device, dtype), torch.from_numpy(weights).to(device, dtype)


def grid(normals: Sequence[tuple[Tensor, Tensor]], count: int, like: Tensor) -> tuple[list[Tensor], Tensor]:
    """Nodes of independent `normals`, each a mean and a std: (nodes, entries) for each, and the weights.

    One normal gets `count` nodes, and each of several gets three.
    """
    if not normals:
        return [], like.new_ones(1)
    rule = gauss_hermite(count if len(normals) == 1 else 3, like.dtype, like.device)
    nodes, weights = (torch.cartesian_prod(*[part] * len(normals)).reshape(-1, len(normals)) for part in rule)
    values = [mean + std * node[:, None] for (mean, std), node in zip(normals, nodes.T, strict=True)]
    return values, weights.prod(1)


def rule_for(like: Tensor, count: int = 20) -> tuple[Tensor, Tensor]:
    """Few entries leave wide beliefs, which need many nodes and can afford them. Many get `count`."""
    return gauss_hermite(96 if len(like) <= FEW else count, like.dtype, like.device)


def expected_derivatives(
    log_density: LogDensity, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """E[g], E[g'] and -E[g''] for g = log p(y | f) and f ~ N(mean, variance), by Stein's identities."""
    nodes, weights = rule_for(mean, EXPECTED_NODES)
    std = variance.clamp(min=MIN_VARIANCE).sqrt()
    values = at_each(log_density, mean + std * nodes[:, None])
    if not known_true(values.sum().isfinite()):  # a density that underflows far out must not decide the sum
        least = values.nan_to_num(torch.inf, torch.inf, torch.inf).amin(0)
        values = values.where(values.isfinite(), least.where(least.isfinite(), -torch.inf))
    values = _floored(values)
    return weights @ values, (weights * nodes) @ values / std, (weights * (1 - nodes**2)) @ values / std**2


def derivatives(log_density: LogDensity, f: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """g, g' and -g'' at f, by central differences."""
    low, here, high = _floored(at_each(log_density, f + STEP * f.new_tensor([[-1], [0], [1]])))
    return here, (high - low) / (2 * STEP), (2 * here - low - high) / STEP**2


def tilt(log_density: LogDensity, mean: Tensor, variance: Tensor, evaluate: Any = None) -> Tilt:
    """The moments of p(y | f) N(f | mean, variance).

    A sharp likelihood, such as a large count's, can fall between the nodes or beyond them. So the
    nodes move to the moments that they find, until they cover the tilted distribution. `evaluate` takes the
    place of `at_each`.
    """
    nodes, weights = rule_for(mean)
    variance = variance.clamp(min=MIN_VARIANCE)
    centre, std = mean, variance.sqrt()
    for _ in range(MOVES if mean.is_cpu else MOVES // 3):
        offsets = (centre - mean) + std * nodes[:, None]
        log_mass = (evaluate or at_each)(log_density, centre + std * nodes[:, None])
        log_mass = log_mass.nan_to_num_(nan=-1e300, neginf=-1e300) - offsets.square_().div_(2 * variance)
        log_mass += (weights.log() + nodes**2 / 2)[:, None]
        mass = log_mass.softmax(0)
        shift = nodes @ mass
        spread = (nodes**2 @ mass - shift**2).clamp(min=0)
        log_evidence = log_mass.logsumexp(0) + std.log() - variance.log() / 2
        centre, tilted_variance = centre + std * shift, std**2 * spread
        if known_true((shift.abs() < 2) & (spread > 0.3) & (spread < 2)):
            break
        beyond = shift.abs() > nodes[-2]
        std = std * torch.where(beyond, 2.0, spread.sqrt().clamp(min=0.25))
    return Tilt(log_evidence, (centre - mean) / variance, (variance - tilted_variance) / variance**2)


def at_each(log_density: LogDensity, values: Tensor) -> Tensor:
    """`log_density` of each row of `values`, (nodes, entries)."""
    with warnings.catch_warnings():  # vmap loops over the nodes for a few functions, and says so
        warnings.filterwarnings("ignore", "There is a performance drop")
        return torch.vmap(log_density, chunk_size=nodes_at_once(values[0]))(values).contiguous()


def nodes_at_once(like: Tensor) -> int:
    return max((AT_ONCE if like.is_cpu else GPU_CHUNK) // max(like.numel(), 1), 1)


def _floored(logs: Tensor) -> Tensor:
    """Finite enough for their differences to be."""
    return logs.nan_to_num_(nan=-1e100).clamp(min=-1e100)
