"""A multivariate normal for tables of many short rows."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor


class RowNormal(dist.MultivariateNormal):
    """It remembers the noise of its last draw, whose density then needs no solve for each row."""

    _last: tuple[Tensor, Tensor] | None = None

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        if sample_shape:
            return super().rsample(sample_shape)
        # A draw in float32 is several times faster.
        noise = self.loc.new_empty(self.shape(), dtype=torch.float32).normal_().to(self.loc)
        self._last = self.loc + (self._unbroadcasted_scale_tril * noise[..., None, :]).sum(-1), noise
        return self._last[0]

    def log_prob(self, value: Tensor) -> Tensor:
        if self._last is None or value is not self._last[0]:
            return super().log_prob(value)
        scales = self._unbroadcasted_scale_tril.diagonal(dim1=-2, dim2=-1)
        return -(scales.log() + (self._last[1].square() + math.log(2 * math.pi)) / 2).sum(-1)
