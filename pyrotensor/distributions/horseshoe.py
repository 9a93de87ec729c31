"""The horseshoe (Carvalho, Polson and Scott, 2010), as a finite mixture of Gaussians."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions.utils import broadcast_all

with torch.inference_mode(False):  # the import may be within it
    LOG_SCALES = torch.linspace(-4.5, 4.5, 19, dtype=torch.float64)  # of a number's own scale, a half-Cauchy
    LOG_WEIGHTS = (-LOG_SCALES.cosh().log()).log_softmax(0)
    VARIANCES = (2 * LOG_SCALES - (2 * LOG_SCALES + LOG_WEIGHTS).logsumexp(0)).exp()  # whose mean is 1


class Horseshoe(dist.TorchDistribution):
    """A number's own scale stays within a factor of 90 of the median, and so the whole has a `std`."""

    arg_constraints: ClassVar[dict[str, Any]] = {"loc": constraints.real, "std": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Any, std: Tensor) -> None:
        self.loc, self.std = broadcast_all(loc, std)
        super().__init__(self.std.shape)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "Horseshoe":
        return Horseshoe(self.loc.expand(batch_shape), self.std.expand(batch_shape))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.std**2

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        variance = VARIANCES[dist.Categorical(logits=LOG_WEIGHTS).sample(self._extended_shape(sample_shape))]
        return self.loc + self.std * (variance.sqrt() * torch.randn_like(variance)).to(self.std)

    def log_prob(self, value: Tensor) -> Tensor:
        squares, variances = ((value - self.loc) / self.std)[..., None] ** 2, VARIANCES.to(value.device)
        each = LOG_WEIGHTS.to(value.device) - ((math.tau * variances).log() + squares / variances) / 2
        return each.logsumexp(-1) - self.std.log()

    def tilted(self, precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log integral and the moments of this prior times exp(shift w - precision w^2 / 2)."""
        slope, before = shift - precision * self.loc, self.std[..., None] ** 2 * VARIANCES.to(shift)
        narrowing = 1 + precision[..., None] * before
        means = slope[..., None] * before / narrowing
        each = LOG_WEIGHTS.to(shift) + (means * slope[..., None] - narrowing.log()) / 2
        shares = each.softmax(-1)
        mean = (shares * means).sum(-1)
        variance = (shares * (before / narrowing + (means - mean[..., None]) ** 2)).sum(-1)
        return (shift + slope) * self.loc / 2 + each.logsumexp(-1), self.loc + mean, variance
