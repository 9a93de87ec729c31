"""The probit distribution of a yes/no value."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.ops import probit
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


class Probit(dist.TorchDistribution):
    """P(y = 1) = Phi(predictor). Unlike `Bernoulli(probs=...)`, it stays exact far into the tails."""

    arg_constraints: ClassVar[dict[str, Any]] = {"predictor": constraints.real}
    support = constraints.boolean

    def __init__(self, predictor: Tensor, validate_args: bool | None = None) -> None:
        self.predictor = predictor
        super().__init__(predictor.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "Probit":
        return Probit(self.predictor.expand(batch_shape), validate_args=self._validate_args)

    @property
    def mean(self) -> Tensor:
        return torch.special.ndtr(self.predictor)

    @property
    def variance(self) -> Tensor:
        return self.mean * torch.special.ndtr(-self.predictor)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return torch.bernoulli(self.mean.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return torch.special.log_ndtr((2 * value - 1) * self.predictor)

    @staticmethod
    def augment(value: Tensor, predictor: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """The sampler's rule: a hidden z ~ N(f, 1) has the sign of 2 y - 1. Its precision and shift in f."""
        sign = 2 * value - 1
        return predictor.new_ones(()), random.positive_normal(sign * predictor).mul_(sign)

    @staticmethod
    def _expected(value: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, ...] | None:
        """`quadrature.expected_derivatives`, where a loop is quicker."""
        return (
            probit.expected_derivatives(value, mean, variance)
            if probit.suits(value, mean, variance)
            else None
        )

    @staticmethod
    def tilt(value: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
        """The message rule: Z = Phi(z), with z = (2 y - 1) m / sqrt(1 + s), and its derivatives."""
        if probit.suits(value, mean, variance):
            return probit.tilt(value, mean, variance)
        slope = (2 * value - 1) * (1 + variance).rsqrt()
        z = slope * mean
        # erfc is several times faster, but would underflow.
        near = known_true(z > -30)
        log_evidence = (z * -(0.5**0.5)).erfc().log() - math.log(2) if near else torch.special.log_ndtr(z)
        ratio = (-(z**2 + math.log(2 * math.pi)) / 2 - log_evidence).exp()
        return Tilt(log_evidence, slope * ratio, ratio * (ratio + z) / (1 + variance))
