"""The distribution of a new value, for any likelihood: a mixture over the uncertain predictor."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.ranges import Ranges
from pyrotensor.distributions.stacked import batched, mean_of, takes_batches, variance_of
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.likelihoods.averaged import cumulative_of
from pyrotensor.likelihoods.parts import Parts, where_inside
from pyrotensor.ops import quadrature
from pyrotensor.ops.cumulative import Cumulative, Point, Whole, quantile

NODES, OTHER_NODES = 71, 5  # of the predictor, and of each further one
COARSE = 3.0  # the std of a count, below which its steps matter


class Predictive:
    """One distribution for each row. `mean_variance` is the part of `variance` that more data removes.

    `atoms` are the values at which a distribution that is not discrete has a probability.
    """

    mean: Tensor
    variance: Tensor
    mean_variance: Tensor
    support: Any = constraints.real
    atoms: Sequence[Tensor] = ()

    def quantile(self, probability: float) -> Tensor:
        """The least value whose cumulative probability reaches `probability`."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities of a smaller value, and of one that is no larger."""
        raise NotImplementedError

    def has_mass(self, value: Tensor) -> Tensor:
        """Whether `log_prob` is that of a probability there, and not of a density."""
        found = torch.full_like(value, self.support.is_discrete, dtype=torch.bool)
        for atom in self.atoms:
            found |= torch.isclose(value, atom.to(value), rtol=1e-12, atol=0)
        return found

    @property
    def is_coarse(self) -> Tensor:
        """Whether each row has listed values, or is a count that can be only a few."""
        has_end = torch.atleast_2d(ends_of(self.support)[1].to(self.mean)).amax(0).isfinite()
        has_end |= hasattr(self.support, "levels")
        return self.has_mass(self.mean) & (has_end | (self.variance < COARSE**2))

    @property
    def cumulative(self) -> Cumulative:
        """Its cdf, for the quantiles of a mixture that holds it."""
        levels = self.support.levels.unbind() if hasattr(self.support, "levels") else ()
        is_whole = self.support.is_discrete and not levels

        def at(value: Tensor) -> Point:
            if is_whole:
                return _at_whole_numbers(self, value)
            below, through = self.ranks(value)
            return Point(through, through - below, self.log_prob(value).exp().where(below == through, 0.0))

        return Whole(at, self.mean, [*self.atoms, *levels], getattr(self.support, "whole", is_whole))


def _at_whole_numbers(predictive: Predictive, value: Tensor) -> Point:
    """It is asked only about those that it allows."""
    nearest = value.floor().clamp(*(end.to(value) for end in ends_of(predictive.support)))
    below, through = predictive.ranks(nearest)
    return Point(through * (value >= nearest), (through - below) * (value == nearest))


def searched(predictive: Predictive, probability: float, near: Callable[[float], Cumulative]) -> Tensor:
    """A quantile, from the cdf that is best `near` so many stds out.

    Cantelli's inequality brackets it. A tail too heavy for a variance gets a wide bracket.
    """
    if predictive.support is constraints.boolean:
        return (1 - predictive.mean < probability).to(predictive.mean)
    if (levels := getattr(predictive.support, "levels", None)) is not None:
        through = (
            predictive.cumulative.at(level.expand_as(predictive.mean)).through for level in levels[:-1]
        )
        return levels[(torch.stack(list(through)) < probability).sum(0)]
    centre = predictive.mean.nan_to_num(0.0, 0.0, 0.0)
    std = predictive.variance.sqrt().nan_to_num(1e9, posinf=1e9)
    odds, z = math.sqrt(probability / (1 - probability)), NormalDist().inv_cdf(probability)
    least, most = (torch.atleast_2d(end.to(centre)) for end in ends_of(predictive.support))
    low, high = (centre - std / odds).maximum(least.amin(0)), (centre + std * odds).minimum(most.amax(0))
    support, cumulative = predictive.support, near(z)
    is_discrete = support.whole if isinstance(support, Ranges) else support.is_discrete
    whole = torch.as_tensor(cumulative.is_whole & is_discrete, device=centre.device)
    low, high = low.floor().where(whole, low), high.ceil().where(whole, high)
    found = quantile(
        cumulative, probability, centre + z * std, std.where(whole | (std < 1e9), 0.0), low, high
    )
    found = (found.round() + 0.0).where(whole, found)
    return found.clamp(support.lower_bound, support.upper_bound) if isinstance(support, Ranges) else found


class Mixture(Predictive):
    """The average of `parts`, a distribution with the batch shape (parts, rows), under `weights`.

    Only the parts' means are worked out before they are needed.
    """

    def __init__(self, parts: Any, weights: Tensor) -> None:
        self.weights, self.means = weights, mean_of(parts).expand(len(weights), -1)
        self.parts = Parts(parts, weights[:, None], (len(weights), self.means.shape[1]))
        self.support, self.atoms = parts.support, getattr(parts, "atoms", ())
        self.mean = self.means.mT @ weights
        self.mean_variance = (self.means - self.mean).square_().mT @ weights

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        if hasattr(self.support, "levels") and len(self.weights) > 1:  # whose cdf is a table
            masses = [self.cumulative.at(level.expand_as(self.mean)).mass for level in self.support.levels]
            return (torch.stack(masses).clamp(min=0) * (self.support.levels[:, None] - self.mean) ** 2).sum(0)
        with Isolated(0, self.mean.device):  # a distribution that offers nothing else is sampled
            return self.mean_variance + variance_of(self.parts.fn).expand(self.parts.shape).mT @ self.weights

    @cached_property
    def cumulative(self) -> Cumulative:
        return cumulative_of(self.parts)

    def log_prob(self, value: Tensor) -> Tensor:
        each = where_inside(self.parts.fn, self.parts.fn.log_prob, value, -math.inf)
        return (each + self.weights.log()[:, None]).logsumexp(0)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        if self.support is constraints.boolean:
            no, yes = 1 - self.mean, self.mean
            return no * (value > 0) + yes * (value > 1), no * (value >= 0) + yes * (value >= 1)
        return self.cumulative.ranks(value)

    def quantile(self, probability: float) -> Tensor:
        return searched(self, probability, self._near)

    def _near(self, z: float) -> Cumulative:
        """Its cdf, as it is best for a quantile that is about `z` standard deviations out."""
        return self.cumulative


class OverPredictor(Mixture):
    """`given(f, *others)`, averaged over f ~ N(mean, variance) by the trapezoid rule.

    Each of the `others` has a mean and a variance too, and gets a few Gauss-Hermite nodes.
    """

    def __init__(
        self,
        given: Callable[..., Any],
        mean: Tensor,
        variance: Tensor,
        others: Sequence[tuple[Tensor, Tensor]] = (),
    ) -> None:
        self.given, self.predictor, self.takes_batches = given, (mean, variance), False
        self.others, self.shares = quadrature.grid(
            [(centre, spread.sqrt()) for centre, spread in others], OTHER_NODES, mean
        )
        nodes = torch.linspace(-7, 7, NODES, dtype=mean.dtype, device=mean.device)
        super().__init__(*self._at(nodes[:, None], (-(nodes**2) / 2).softmax(0)))

    def log_prob(self, value: Tensor) -> Tensor:
        def log_evidence(others: Sequence[Tensor]) -> Tensor:
            def log_density(f: Tensor) -> Tensor:
                fn = self._given(f, *others)
                return where_inside(fn, fn.log_prob, value, -math.inf)

            tilt = quadrature.tilt(log_density, *self.predictor, evaluate=lambda _, f: log_density(f))
            return tilt.log_evidence

        each = [log_evidence([other[k] for other in self.others]) for k in range(len(self.shares))]
        return (torch.stack(each) + self.shares.log()[:, None]).logsumexp(0)

    def _given(self, *predictors: Tensor) -> Any:
        nodes = torch.broadcast_tensors(*predictors)

        def at(k: Any) -> Any:
            return self.given(*(each[k] for each in nodes))

        self.takes_batches = self.takes_batches or takes_batches(at)
        return batched(at, len(nodes[0]), self.takes_batches)

    def _at(self, nodes: Tensor, weights: Tensor) -> tuple[Any, Tensor]:
        """The parts and their weights, where f is `nodes` standard deviations from its mean."""
        f = (self.predictor[0] + self.predictor[1].sqrt() * nodes).repeat_interleave(len(self.shares), 0)
        others = (other.repeat(len(nodes), 1) for other in self.others)
        return self._given(f, *others), weights.outer(self.shares).flatten()

    def _near(self, z: float) -> Cumulative:
        """With its nodes close together near `z`. Sharp noise would make steps in the cdf there."""
        spacing, means = torch.linspace(-6, 6, NODES).to(self.mean), self.means[:: len(self.shares)]
        nodes, rising = z + spacing.sinh() / 20, means[NODES // 2 + 1] >= means[NODES // 2]
        weights = (spacing.cosh().log() - nodes**2 / 2).softmax(0)
        fn, weights = self._at(torch.where(rising, 1, -1) * nodes[:, None], weights)
        return cumulative_of(Parts(fn, weights[:, None], self.parts.shape))
