"""Changes of basis that leave a contraction as it is, and bring its factors close to a reference's.

A factor is (..., rows, rank), with any axes of draws in front. Its reference is (rows, rank).
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

RIDGE = 1e-6  # of a Gram matrix's mean eigenvalue


def cosines(factor: Tensor, reference: Tensor) -> Tensor:
    """Between each column of the reference and each of the factor, (..., reference's, factor's)."""
    return (reference.T @ factor) / (_norms(reference)[:, None] * _norms(factor)[..., None, :])


def best_order(scores: Tensor) -> Tensor:
    """For each row of a square matrix of scores, a column of its own, such that their sum is highest."""
    flat = scores.reshape(-1, *scores.shape[-2:]).nan_to_num(0.0).cpu().numpy()
    orders = np.stack([scipy.optimize.linear_sum_assignment(square, maximize=True)[1] for square in flat])
    return torch.from_numpy(orders).to(scores.device).reshape(scores.shape[:-1])


def even_signs(matched: Tensor) -> Tensor:
    """Signs that make the cosines, (factors, ...), positive. The least stays negative, if one has to."""
    signs = torch.where(matched < 0, -1.0, 1.0).to(matched)
    weakest = matched.abs().argmin(0, keepdim=True)
    return signs.scatter(0, weakest, signs.gather(0, weakest) * signs.prod(0, keepdim=True))


def reordering(factors: Sequence[Tensor], references: Sequence[Tensor]) -> list[Tensor]:
    """A matrix for each factor of a CP, which changes the order, the signs and the scales of its columns."""
    each = torch.stack([cosines(*pair) for pair in zip(factors, references, strict=True)])
    chosen = torch.nn.functional.one_hot(best_order(each.prod(0)), each.shape[-1]).to(each)
    lengths = torch.stack([(chosen * _norms(factor)[..., None, :]).sum(-1) for factor in factors])
    wanted = torch.stack([_norms(reference).expand_as(lengths[0]) for reference in references])
    growth = (wanted / lengths).log()
    scales = even_signs((each * chosen).sum(-1)) * (growth - growth.mean(0)).exp()
    return list((chosen * scales[..., None]).mT)


def rotation(factor: Tensor, reference: Tensor) -> list[Tensor]:
    """A matrix A for the factor, and A'^-1 for the only other operand that has its columns' axis.

    The factor takes on the reference's Gram matrix, and is then turned toward it, as Procrustes would.
    """
    whitening, colouring = _gram_power(factor, -0.5), _gram_power(reference, 0.5)
    left, _, right = torch.linalg.svd(whitening @ (factor.mT @ reference) @ colouring)
    matrix = whitening @ left @ right @ colouring
    return [matrix, torch.linalg.inv(matrix).mT]


def _gram_power(factor: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(factor.mT @ factor)
    values = values.clamp(min=0) + RIDGE * values.mean(-1, keepdim=True) + math.ulp(0.0) ** 0.5
    return (vectors * values[..., None, :] ** power) @ vectors.mT


def _norms(factor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(factor, dim=-2).clamp(min=1e-100)
