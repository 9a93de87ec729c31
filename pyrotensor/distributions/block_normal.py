"""A Gaussian over matrices or higher arrays."""

import pyro.distributions as dist
import torch
from torch import Tensor


class BlockNormal(dist.TransformedDistribution):
    """`flat`, a multivariate normal, with each draw reshaped to `shape`."""

    def __init__(self, flat: dist.MultivariateNormal, shape: torch.Size) -> None:
        super().__init__(flat, [torch.distributions.ReshapeTransform(flat.event_shape, shape)])

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "BlockNormal":
        return BlockNormal(self.base_dist.expand(batch_shape), self.event_shape)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean.reshape(self.shape())

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance.reshape(self.shape())

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance of the flattened block."""
        return self.base_dist.covariance_matrix

    def entropy(self) -> Tensor:
        return self.base_dist.entropy()
