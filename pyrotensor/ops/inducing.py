"""A Gaussian process with the kernel exp(-|x - x'|^2 / 2), through its values at a few inducing inputs."""

import torch
from torch import Tensor

JITTER = 1e-6


def rbf(left: Tensor, right: Tensor) -> Tensor:
    """The kernel between each row of `left` and each of `right`."""
    return (left @ right.T - left.square().sum(1)[:, None] / 2 - right.square().sum(1) / 2).exp()


def sparse_process(x: Tensor, inputs: Tensor, whitened: Tensor, noise: Tensor) -> Tensor:
    """The process at one point `x`, where its values at `inputs` are L `whitened`, with L L' their kernel.

    That is a.whitened + sqrt(1 - a.a) `noise`, with a = L^-1 k(inputs, x). Standard normal `whitened` and
    `noise` give a draw from the prior.
    """
    identity = torch.eye(len(inputs), dtype=x.dtype, device=x.device)
    root = torch.linalg.cholesky(rbf(inputs, inputs) + JITTER * identity)
    # Under vmap, one inverse and a matrix product are far faster than a solve for each point.
    a = rbf(x[None], inputs)[0] @ torch.linalg.solve_triangular(root, identity, upper=False).T
    return a @ whitened + (1 - a.square().sum()).clamp(min=1e-12).sqrt() * noise
