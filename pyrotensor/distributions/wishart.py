"""A Wishart distribution that works under SVI and NUTS."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints


class _PositiveDefinite(type(constraints.positive_definite)):  # type: ignore[misc]
    """Our own constraint, so that registering a transform for it changes nobody else's."""


class Wishart(dist.Wishart):
    """Pyro's Wishart, with a bijection for its support, and a sampler that never needs a second try."""

    support = _PositiveDefinite()

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """Bartlett's decomposition."""
        shape, scale_tril = self._extended_shape(sample_shape), self.scale_tril
        lost = torch.arange(shape[-1]).to(scale_tril)
        chi = dist.Chi2(self.df[..., None] - lost).rsample(sample_shape).sqrt()
        root = scale_tril @ (scale_tril.new_empty(shape).normal_().tril(-1) + chi.diag_embed())
        return root @ root.mT


class _LogCholesky(torch.distributions.Transform):
    """A vector fills a lower triangle L, whose diagonal is exponentiated. The result is L L'."""

    domain = constraints.real_vector
    codomain = Wishart.support
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        root = x.new_zeros(self.forward_shape(x.shape))
        size = root.shape[-1]
        row, column = torch.tril_indices(size, size, -1)
        root[..., row, column] = x[..., size:]
        root = root + x[..., :size].exp().diag_embed()
        return root @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        root = torch.linalg.cholesky(y)
        row, column = torch.tril_indices(y.shape[-1], y.shape[-1], -1)
        return torch.cat([root.diagonal(dim1=-2, dim2=-1).log(), root[..., row, column]], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        return size * math.log(2) + x[..., :size] @ torch.arange(size + 1, 1, -1).to(x)

    def forward_shape(self, shape: torch.Size) -> torch.Size:
        size = math.isqrt(2 * shape[-1])
        return torch.Size([*shape[:-1], size, size])

    def inverse_shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size([*shape[:-2], shape[-1] * (shape[-1] + 1) // 2])


biject_to.register(_PositiveDefinite, lambda _: _LogCholesky())
torch.distributions.transform_to.register(_PositiveDefinite, lambda _: _LogCholesky())
