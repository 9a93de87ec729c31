"""Rounding to powers of two, and the whole numbers that such a table consists of.

A rounded table is an ordinary one of floats. It shows its own steps, so nothing has to remember them.
"""

import numpy as np
import torch
from torch import Tensor

FEWEST = 64  # numbers in a tensor that is worth rounding and packing
ROOT_STEPS = 64  # for each std that a number has, given the others of its block


def rounded(table: Tensor, step: Tensor) -> Tensor:
    """To multiples of the largest power of two within `step`. A number with a step of 0 stays."""
    power = step.log2().floor_().exp2_().to(table)
    counts = (table / power).round_()
    return torch.where(power > 1e-30, counts.mul_(power).add_(0.0), table)


def rounded_gaussians(mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """(rows, d) and (rows, d, d), whose Cholesky factor is rounded, so that it stays positive definite."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed.any():
        return mean, covariance
    step = conditional_stds(root) / ROOT_STEPS
    root = rounded(root, step[..., None])
    return rounded(mean, step), root @ root.mT


def exact_root(covariance: Tensor) -> Tensor | None:
    """The factor that `rounded_gaussians` left, if that made these."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed.any():
        return None
    root = rounded(root, conditional_stds(root)[..., None] / (4 * ROOT_STEPS))
    return root if torch.equal(root @ root.mT, covariance) else None


def conditional_stds(root: Tensor) -> Tensor:
    """Each number's, given the others, from the Cholesky factor of their covariance."""
    identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
    return 1 / torch.linalg.vector_norm(torch.linalg.solve_triangular(root, identity, upper=False), dim=-2)


def as_whole(table: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Integers below 2^24, and an exponent of 2 for each row, that give a matrix exactly, if any do."""
    if not np.isfinite(largest := np.maximum(table.max(1), -table.min(1))).all():
        return None
    exponents = np.frexp(largest)[1] - 24
    if not (abs(exponents) < 120).all():
        return None
    scaled = table * np.ldexp(np.ones(1, table.dtype), -exponents)[:, None]
    if not np.array_equal(counts := scaled.astype(np.int32), scaled):
        return None
    bits = np.bitwise_or.reduce(counts, 1)
    spare = (np.frexp(bits & -bits)[1] - 1).clip(min=0)
    counts >>= spare[:, None]
    return counts, exponents + spare
