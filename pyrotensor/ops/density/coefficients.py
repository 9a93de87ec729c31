"""A low-rank fit to the mean of the samples' rank-1 tensors, which is never formed.

`design` is (columns, samples, size): each basis function at each sample. `factors` is (columns, size, rank).
"""

import warnings
from functools import reduce
from operator import mul
from typing import NamedTuple

import scipy
import torch
from torch import Tensor

from pyrotensor.ops.gaussian import invert, matvec

SWEEPS, TOLERANCE = 200, 1e-6  # of alternating least squares
LEARNING = 10  # further sweeps, which learn the priors
VAGUE = 0.1  # the least precision of a coefficient; a uniform density's first is 1
CLUSTERINGS, CLUSTERED = 5, 5000  # tried, and the samples in each


def expansion(design: Tensor, factors: Tensor) -> Tensor:
    """The sum over components of the product over columns, at each sample.

    Its mean is the inner product of the factors' tensor with the samples' mean tensor.
    """
    return reduce(mul, (design @ factors).unbind(-3)).sum(-1)  # `prod`'s gradient is far slower


def squared_norm(factors: Tensor) -> Tensor:
    return reduce(mul, (factors.mT @ factors).unbind(-3)).sum((-1, -2))


class Fit(NamedTuple):
    """The posterior's mode under the squared error times `weight` / 2, and a Gaussian prior on each row.

    `precisions` (columns, size) are those priors'. `covariances` are the rows', each given the other columns.
    """

    factors: Tensor
    weight: float
    precisions: Tensor
    covariances: Tensor


def least_squares(points: Tensor, design: Tensor, rank: int) -> Fit:
    """Alternating least squares from k-means clusters of the `points`, and then again with learned priors.

    The samples' noise grows with the density p, for which a typical value stands: E[p^2] / E[p].
    """
    count, members, identity = len(points), _clusters(points, rank), torch.eye(rank).to(design)
    shares = members.mean(0).clamp(min=1 / count)
    factors = design.mT @ members / (count * shares) * shares ** (1 / len(design))
    precisions, covariances = torch.full_like(factors[..., 0], VAGUE), factors.new_empty(*factors.shape, rank)

    def sweep(weight: float) -> Tensor:
        values = design @ factors
        for k in range(len(design)):
            target = design[k].T @ torch.cat([values[:k], values[k + 1 :]]).prod(0) / count
            others = torch.cat([factors[:k], factors[k + 1 :]])
            gram = (others.mT @ others).prod(0)
            covariances[k] = invert(weight * gram + precisions[k, :, None, None] * identity)
            factors[k] = matvec(covariances[k], weight * target)
            values[k] = design[k] @ factors[k]
        norms = factors.norm(dim=1, keepdim=True).clamp(min=1e-30)
        factors.mul_(norms.log().mean(0).exp() / norms)
        return values.prod(0).sum(1)

    loss = torch.inf
    for _ in range(SWEEPS):
        density = sweep(count)
        last, loss = loss, float(squared_norm(factors) - 2 * density.mean())
        if last - loss < TOLERANCE * abs(loss):
            break
    weight = float(density.sum() / density.square().mean())
    for _ in range(LEARNING):  # MacKay's rule switches off a basis function that holds only noise
        sweep(weight)
        determined = rank - precisions * covariances.diagonal(dim1=-2, dim2=-1).sum(-1)
        precisions = (determined / factors.square().sum(-1)).nan_to_num(VAGUE).clamp(VAGUE, 1e3 * count)
    sweep(weight)
    return Fit(factors, weight, precisions, covariances)


def _clusters(points: Tensor, rank: int) -> Tensor:
    """(samples, rank) of 0 and 1. The same points always give the same clusters."""
    scaled = (points - points.mean(0)) / points.std(0, correction=0).clamp(min=1e-12)
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0), device="cpu")
    some = scaled.cpu()[order[:CLUSTERED]].numpy()
    with warnings.catch_warnings(action="ignore"):  # a cluster may end up empty
        kmeans = scipy.cluster.vq.kmeans2
        tried = [kmeans(some, rank, iter=20, minit="++", seed=seed) for seed in range(CLUSTERINGS)]
    centres, _ = min(tried, key=lambda clustering: float(((some - clustering[0][clustering[1]]) ** 2).sum()))
    nearest = torch.cdist(scaled, scaled.new_tensor(centres)).argmin(1)
    return torch.nn.functional.one_hot(nearest, rank).to(points)
