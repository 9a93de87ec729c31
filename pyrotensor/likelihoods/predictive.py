"""The distribution of a new value, for any likelihood: a mixture over the uncertain predictor."""

import math
from collections.abc import Callable
from copy import copy
from statistics import NormalDist
from typing import Any, Protocol

import torch
from torch import Tensor

from pyrotensor.ops import quadrature

TOLERANCE = 1e-7  # of the probability beyond a quantile
ROUNDS = 200  # of the search for one, at most
NODES = 71  # of the predictor
GRID = 512  # points at which a density with no cdf is summed


class Predictive(Protocol):
    """One distribution for each row. `mean_variance` is the part of `variance` that more data removes."""

    mean: Tensor
    variance: Tensor
    mean_variance: Tensor

    def quantile(self, probability: float) -> Tensor: ...

    def log_prob(self, value: Tensor) -> Tensor: ...


class Mixture:
    """The average of `parts`, a distribution with the batch shape (parts, rows), under `weights`."""

    def __init__(self, parts: Any, weights: Tensor) -> None:
        self.parts, self.weights = parts, weights
        self.means, variances = (
            getattr(parts, name).expand(len(weights), -1) for name in ("mean", "variance")
        )
        self.mean = weights @ self.means
        self.mean_variance = weights @ (self.means - self.mean).square_()
        self.variance = self.mean_variance + weights @ variances

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.parts.log_prob(value) + self.weights.log()[:, None]).logsumexp(0)

    def quantile(self, probability: float) -> Tensor:
        """The least value whose cumulative probability reaches `probability`."""
        support = self.parts.support
        if support is torch.distributions.constraints.boolean:
            return (1 - self.mean < probability).to(self.mean)
        # Cantelli's inequality brackets the quantile. A tail too heavy for a variance gets a wide guess.
        centre, std = self.mean.nan_to_num(0.0), self.variance.sqrt().nan_to_num(1e9, posinf=1e9)
        low = centre - std * math.sqrt((1 - probability) / probability)
        high = centre + std * math.sqrt(probability / (1 - probability))
        z = NormalDist().inv_cdf(probability)
        try:
            if support.is_discrete:
                return self._near(z)._bisect(probability, (low.ceil() - 1).clamp(min=-1), high.ceil())
            return self._near(z)._newton(probability, low, high, (centre + z * std).clamp(low, high))
        except NotImplementedError:
            return self._sum_density(probability, high)

    def _near(self, z: float) -> "Mixture":
        """The same, as it is best for a quantile that is about `z` standard deviations out."""
        return self

    def _bisect(self, probability: float, low: Tensor, high: Tensor) -> Tensor:
        for _ in range(ROUNDS):
            middle = ((low + high) / 2).floor()
            reached = (self._cdf(middle) >= probability) & (middle > low)
            low, high = torch.where(reached, low, middle), torch.where(reached, middle, high)
            if (high - low <= 1 + 1e-9 * high.abs()).all():
                break
        return high

    def _newton(self, probability: float, low: Tensor, high: Tensor, value: Tensor) -> Tensor:
        """A step that would leave the bracket, or not halve the last, goes to the bracket's middle."""
        last = high - low
        for _ in range(ROUNDS):
            excess = self._cdf(value) - probability
            if (found := excess.abs() < TOLERANCE * min(probability, 1 - probability)).all():
                break
            low, high = torch.where(excess < 0, value, low), torch.where(excess < 0, high, value)
            step = -excess / self._density(value)
            safe = (low < value + step) & (value + step < high) & (2 * step.abs() < last)
            step = torch.where(safe, step, (low + high) / 2 - value).masked_fill(found, 0.0)
            value, last = value + step, step.abs()
        return value

    def _cdf(self, value: Tensor) -> Tensor:
        return self.weights @ self._inside(self.parts.cdf, value, outside=(value > self.mean).to(value))

    def _inside(self, function: Callable[[Tensor], Tensor], value: Tensor, outside: Any) -> Tensor:
        inside = self.parts.support.check(value)
        return function(value) if inside.all() else torch.where(inside, function(value), outside)

    def _sum_density(self, probability: float, high: Tensor) -> Tensor:
        """Sum the density over cells that are narrowest near the centre, and grow outward."""
        median = len(self.weights) // 2
        centre = self.parts.mean.expand(len(self.weights), -1)[median].nan_to_num(0.0)
        discrete = self.parts.support.is_discrete
        # The height of the density at its centre gives a width even where there is no variance.
        peak = self._density(centre.round() if discrete else centre)
        width = torch.minimum(0.4 / peak, self.variance.sqrt().nan_to_num(math.inf)).clamp(min=1e-12)
        reach = torch.asinh(
            torch.maximum(30 * (high - centre).abs() / width, torch.full_like(width, 30.0)).clamp(max=1e6)
        )
        edges = centre + width * torch.sinh(torch.linspace(-1, 1, GRID + 1).to(centre)[:, None] * reach)
        edges = edges.clamp(min=getattr(self.parts.support, "lower_bound", -math.inf))
        if discrete:  # a cell holds the whole numbers from its left edge to before its right one
            edges = edges.ceil()
        points = ((edges[:-1] + edges[1:] - 1) / 2).round() if discrete else (edges[:-1] + edges[1:]) / 2
        mass = torch.stack([self._density(point) for point in points]).nan_to_num(posinf=0.0) * edges.diff(
            dim=0
        )
        total = mass.cumsum(0)
        target = probability * total[-1:]
        cell = (total < target).sum(0, keepdim=True).clamp(max=GRID - 1)
        within = 1 - (total.gather(0, cell) - target) / mass.gather(0, cell)
        value = edges.gather(0, cell).lerp(edges.gather(0, cell + 1), within)[0]
        return value.ceil() - 1 if discrete else value

    def _density(self, value: Tensor) -> Tensor:
        return self.weights @ self._inside(self.parts.log_prob, value, outside=-math.inf).exp()


class OverPredictor(Mixture):
    """`given(f)`, averaged over f ~ N(mean, variance) by the trapezoid rule."""

    def __init__(self, given: Callable[[Tensor], Any], mean: Tensor, variance: Tensor) -> None:
        self.given, self.predictor = given, (mean, variance)
        nodes = torch.linspace(-7, 7, NODES, dtype=mean.dtype, device=mean.device)
        super().__init__(given(mean + variance.sqrt() * nodes[:, None]), (-(nodes**2) / 2).softmax(0))

    def log_prob(self, value: Tensor) -> Tensor:
        return quadrature.tilt(lambda f: self.given(f).log_prob(value), *self.predictor).log_evidence

    def _near(self, z: float) -> Mixture:
        """With its nodes close together near `z`. Sharp noise would make steps in the cdf there."""
        spacing, (mean, variance), crowded = (
            torch.linspace(-6, 6, NODES).to(self.mean),
            self.predictor,
            copy(self),
        )
        nodes, rising = z + spacing.sinh() / 20, self.means[NODES // 2 + 1] >= self.means[NODES // 2]
        crowded.weights = (spacing.cosh().log() - nodes**2 / 2).softmax(0)
        crowded.parts = self.given(mean + torch.where(rising, 1, -1) * variance.sqrt() * nodes[:, None])
        return crowded
