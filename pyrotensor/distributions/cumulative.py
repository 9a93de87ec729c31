"""Pyro's distributions, with the `cdf` that predictive intervals need."""

from typing import Any

import pyro.distributions as dist
import scipy.special
import torch
from torch import Tensor


class Poisson(dist.Poisson):
    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.gammaincc(value.floor() + 1, self.rate)


class NegativeBinomial(dist.NegativeBinomial):
    def cdf(self, value: Tensor) -> Tensor:
        return _special(scipy.special.betainc, self.total_count, value.floor() + 1, (-self.logits).sigmoid())


class StudentT(dist.StudentT):
    def cdf(self, value: Tensor) -> Tensor:
        return _special(scipy.special.stdtr, self.df, (value - self.loc) / self.scale)


def _special(function: Any, *arguments: Tensor) -> Tensor:
    return torch.as_tensor(function(*(argument.cpu().numpy() for argument in arguments))).to(arguments[-1])
