"""A low-rank fit to the mean of the samples' rank-1 tensors, which is never formed.

`design` is (columns, samples, size): each basis function at each sample. `factors` is (columns, size, rank).
"""

import warnings

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

SWEEPS, TOLERANCE = 200, 1e-6  # of alternating least squares
CLUSTERINGS, CLUSTERED = 5, 5000  # tried, and the samples in each


def expansion(design: Tensor, factors: Tensor) -> Tensor:
    """The sum over components of the product over columns, at each sample.

    Its mean is the inner product of the factors' tensor with the samples' mean tensor.
    """
    return _product((design @ factors).unbind(-3)).sum(-1)


def squared_norm(factors: Tensor) -> Tensor:
    return _product((factors.mT @ factors).unbind(-3)).sum((-1, -2))


def _product(parts: tuple[Tensor, ...]) -> Tensor:
    """Its gradient is far faster than `prod`'s."""
    return parts[0] * _product(parts[1:]) if len(parts) > 1 else parts[0]


def others_gram(factors: Tensor, k: int) -> Tensor:
    """The Hessian of half the squared norm in each row of column k's factor."""
    others = torch.cat([factors[:k], factors[k + 1 :]])
    return (others.mT @ others).prod(0)


def least_squares(points: Tensor, design: Tensor, rank: int, ridge: float) -> Tensor:
    """Factors, by alternating least squares from k-means clusters of the `points`."""
    count, members = len(points), _clusters(points, rank)
    shares = members.mean(0).clamp(min=1 / count)
    factors = design.mT @ members / (count * shares) * shares ** (1 / len(design))
    values, identity, loss = design @ factors, torch.eye(rank).to(design), torch.inf
    for _ in range(SWEEPS):
        for k in range(len(design)):
            target = design[k].T @ torch.cat([values[:k], values[k + 1 :]]).prod(0) / count
            factors[k] = torch.linalg.solve(others_gram(factors, k) + ridge * identity, target.T).T
            values[k] = design[k] @ factors[k]
        last, loss = loss, float(squared_norm(factors) - 2 * values.prod(0).sum(1).mean())
        if last - loss < TOLERANCE * abs(loss):
            break
    norms = factors.norm(dim=1, keepdim=True).clamp(min=1e-30)
    return factors / norms * norms.log().mean(0).exp()


def _clusters(points: Tensor, rank: int) -> Tensor:
    """(samples, rank) of 0 and 1. The same points always give the same clusters."""
    scaled = (points - points.mean(0)) / points.std(0, correction=0).clamp(min=1e-12)
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0), device="cpu")
    some = scaled.cpu()[order[:CLUSTERED]].numpy()
    with warnings.catch_warnings(action="ignore"):  # a cluster may end up empty
        tried = [kmeans2(some, rank, iter=20, minit="++", seed=seed) for seed in range(CLUSTERINGS)]
    centres, _ = min(tried, key=lambda own: float(((some - own[0][own[1]]) ** 2).sum()))
    return torch.nn.functional.one_hot(torch.cdist(scaled, scaled.new_tensor(centres)).argmin(1), rank).to(
        points
    )
