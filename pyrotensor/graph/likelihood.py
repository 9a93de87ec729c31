"""An observed site's likelihood, as a function of the predictor f. Each method has one value per entry."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.latents.families import Belief
from pyrotensor.latents.precision import Precision
from pyrotensor.ops import quadrature, shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.quadrature import LogDensity
from pyrotensor.ops.sites import Tilt
from pyrotensor.tracing.record import Node, replay

Beliefs = Mapping[str, Belief]


class GaussianNoise:
    """y ~ N(f, 1 / precision), raised to the power `weight`. Everything is in closed form."""

    def __init__(self, y: Tensor, weight: Tensor, precision: Precision) -> None:
        self.y, self.weight, self.precision, self.parents = y, weight, precision, precision.parents

    @cached_property
    def spread(self) -> float:
        """The values' variance, or for equal values their square, or 1."""
        mean, variance = shards.moments(self.y)
        return variance if variance > 1e-28 * mean**2 else mean**2 or 1.0

    def natural(self, beliefs: Beliefs) -> tuple[Tensor, Tensor]:
        """The precision and the shift of the likelihood, as a Gaussian in f."""
        precision = self.precision.mean(beliefs)[..., 0, 0] * self.weight
        return precision, torch.mul(precision, self.y, out=dispatch.empty(self.y))

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> Tilt:
        precision = self.precision.mean(beliefs)[..., 0, 0]
        beta = precision * self.weight / (1 + precision * self.weight * variance)
        alpha = (self.y - mean) * beta
        normaliser = (
            self.weight * (precision / (2 * math.pi)).log() - (precision * self.weight * variance).log1p()
        )
        return Tilt((normaliser - alpha * (self.y - mean)) / 2, alpha, beta)

    def message(self, parent: str, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> tuple[Tensor, ...]:
        """What to add to the shape and the rate of a Gamma parent."""
        return shards.total(
            *self.precision.message(parent, beliefs, *self._statistics(mean, variance, beliefs))
        )

    def expected_log_density(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> Tensor:
        own = self.precision.expected_log_density(beliefs, *self._statistics(mean, variance, beliefs))
        return shards.total(own)[0]

    def log_likelihood(self, f: Tensor, beliefs: Beliefs) -> Tensor:
        """At the parents' means, and summed over the entries."""
        precision = self.precision.mean(beliefs)
        count, squares = self._statistics(f, f.new_zeros(()), beliefs)
        twice = (count * (precision[..., 0, 0] / (2 * math.pi)).log()).sum() - (precision * squares).sum()
        return shards.total(twice / 2)[0]

    def _statistics(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> tuple[Tensor, ...]:
        shape = self.precision.mean(beliefs).shape
        squares = torch.sub(self.y, mean, out=dispatch.empty(mean)).square_().add_(variance).mul_(self.weight)
        return self.weight.expand_as(self.y).sum_to_size(shape[:-2]), squares[:, None, None].sum_to_size(
            shape
        )


class AnyNoise:
    """Any other likelihood: the record of its log density, replayed at quadrature nodes for f.

    A distribution with the message rule `tilt(value, mean, variance)` supplies that integral itself,
    and is kept as `rule`.
    """

    def __init__(
        self,
        y: Tensor,
        weight: Tensor,
        log_prob: Node,
        predictor: Node | None,
        parents: frozenset[str],
        rule: Any,
    ) -> None:
        self.y, self.weight, self.parents = y, weight, parents
        self.log_prob, self.predictor, self.rule = log_prob, predictor, rule
        self.unweighted = weight.numel() == 1 and bool(weight == 1)

    def log_density(self, values: Mapping[str, Tensor]) -> LogDensity:
        """f -> log p(y | f), with the Gamma parents at `values`."""

        def log_density(f: Tensor) -> Tensor:
            log_prob = replay(self.log_prob, {**values, self.predictor: f})
            return log_prob if self.unweighted else torch.where(self.weight > 0, self.weight * log_prob, 0.0)

        return log_density

    def at_means(self, beliefs: Beliefs) -> LogDensity:
        return self.log_density({name: beliefs[name].mean for name in self.parents})

    def expected_derivatives(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> tuple[Tensor, ...]:
        """E[g], E[g'] and -E[g''] for the log density g. With one variance, of 0, a rule gives them."""
        if self.rule is not None and variance.dim() == 0:
            return self.rule.tilt(self.y, mean, variance)
        return quadrature.expected_derivatives(self.at_means(beliefs), mean, variance)

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> Tilt:
        if self.rule is not None:
            return self.rule.tilt(self.y, mean, variance)
        return quadrature.tilt(self.at_means(beliefs), mean, variance)

    def message(self, parent: str, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> tuple[Tensor, Tensor]:
        """The shape a and rate b for which a log t - b t has the expected log density's two derivatives."""
        values = {name: beliefs[name].mean for name in self.parents}
        t = values[parent] = values[parent].clone().requires_grad_()
        slope, curvature = torch.zeros_like(t), torch.zeros_like(t)
        for node, weight in zip(*(part.tolist() for part in quadrature.gauss_hermite(8)), strict=True):
            with torch.enable_grad():
                total = self.log_density(values)(mean + variance.sqrt() * node).sum()
                (first,) = torch.autograd.grad(total, t, create_graph=True)
                slope += weight * first.detach()
                if first.requires_grad:
                    curvature += weight * torch.autograd.grad(first.sum(), t)[0]
        t, (slope, curvature) = t.detach(), shards.total(slope, curvature)
        # The floor keeps both parts positive, and a step short, where the density is not concave.
        shape = torch.maximum(-(t**2) * curvature, 2 * t * slope.abs())
        return shape, shape / t - slope

    def expected_log_density(self, mean: Tensor, variance: Tensor, beliefs: Beliefs) -> Tensor:
        return shards.total(self.expected_derivatives(mean, variance, beliefs)[0].sum())[0]

    def log_likelihood(self, f: Tensor, beliefs: Beliefs) -> Tensor:
        each = self.at_means(beliefs)(f) if self.rule is None else self.tilt(f, f.new_zeros(()), beliefs)[0]
        return shards.total(each.sum())[0]
