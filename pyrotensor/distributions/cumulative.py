"""Pyro's distributions, with the `cdf` that predictive intervals need."""

from typing import Any

import pyro.distributions as dist
import scipy
import torch
from torch import Tensor

from pyrotensor.ops.random import Random


class Poisson(dist.Poisson):
    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.gammaincc(value.floor() + 1, self.rate)


class NegativeBinomial(dist.NegativeBinomial):
    def cdf(self, value: Tensor) -> Tensor:
        return _special(scipy.special.betainc, self.total_count, value.floor() + 1, (-self.logits).sigmoid())


class Binomial(dist.Binomial):
    def cdf(self, value: Tensor) -> Tensor:
        left, failure = self.total_count - value.floor(), (-self.logits).sigmoid()
        below = _special(scipy.special.betainc, left.clamp(min=1), value.floor() + 1, failure)
        return torch.where(left > 0, below, 1.0)


class StudentT(dist.StudentT):
    @property
    def predictor(self) -> Tensor:
        return self.loc

    def augment(self, value: Tensor, predictor: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """The sampler's rule: given a hidden Gamma multiple of its precision, the noise is Gaussian."""
        shape = ((self.df + 1) / 2).expand_as(predictor)
        precision = 2 * random.gamma(shape) / (self.df * self.scale**2 + (value - predictor) ** 2)
        return precision, precision * value

    def cdf(self, value: Tensor) -> Tensor:
        return _special(scipy.special.stdtr, self.df, (value - self.loc) / self.scale)


def _special(function: Any, *arguments: Tensor) -> Tensor:
    return torch.as_tensor(function(*(argument.cpu().numpy() for argument in arguments))).to(arguments[-1])
