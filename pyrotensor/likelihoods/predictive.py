"""The distribution of a new value, for any likelihood: a mixture over the uncertain predictor."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.stacked import batched, moments_of
from pyrotensor.ops import quadrature

TOLERANCE = 1e-7  # of the probability beyond a quantile
ROUNDS = 200  # of the search for one, at most
NODES, OTHER_NODES = 71, 5  # of the predictor, and of each further one
GRID = 512  # points at which a density with no cdf is summed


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


def levels_in(support: Any) -> Sequence[float] | None:
    """The values of a discrete support, where they have an end."""
    if hasattr(support, "levels"):
        return support.levels.tolist()
    low, high = ends_of(support)
    has_end = support.is_discrete and (high - low).isfinite().all()
    return range(int(low.min()), int(high.max()) + 1) if has_end else None


def _where_inside(fn: Any, function: Callable[[Tensor], Tensor], value: Tensor, outside: Any) -> Tensor:
    """`function` is not asked about a value outside the support of `fn`."""
    if (inside := fn.support.check(value)).all():
        return function(value)
    low, high = (bound.to(value) for bound in ends_of(fn.support))
    within = (low + 1).nan_to_num(neginf=0.0).minimum(torch.where(low.isfinite(), (low + high) / 2, high - 1))
    safe = within.floor() if fn.support.is_discrete else within
    return torch.where(inside, function(torch.where(inside, value, safe)), outside)


class Mixture(Predictive):
    """The average of `parts`, a distribution with the batch shape (parts, rows), under `weights`."""

    resolution = 0.0  # of a quantile, as a share of its first bracket

    def __init__(self, parts: Any, weights: Tensor) -> None:
        self.parts, self.weights = parts, weights
        self.support, self.atoms = parts.support, getattr(parts, "atoms", ())
        self.means, variances = (moment.expand(len(weights), -1) for moment in moments_of(parts))
        self.mean = weights @ self.means
        self.mean_variance = weights @ (self.means - self.mean).square_()
        self.variance = self.mean_variance + weights @ variances

    def log_prob(self, value: Tensor) -> Tensor:
        each = _where_inside(self.parts, self.parts.log_prob, value, -math.inf)
        return (each + self.weights.log()[:, None]).logsumexp(0)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        has_mass = self.has_mass(value)
        mass = self._density(value).where(has_mass, 0.0) if has_mass.any() else 0.0
        try:
            through = self._cdf(value)
        except NotImplementedError:
            through = self._summed_cdf(value)
        return through - mass, through

    def _summed_cdf(self, value: Tensor) -> Tensor:
        if (levels := self._levels(value)) is not None:
            each = (self._density(torch.full_like(value, level)) * (level <= value) for level in levels)
            return sum(each, torch.zeros_like(value))
        centre, std = self._scale()
        edges, mass = self._cells(centre + std)
        top = value + self.support.is_discrete
        below = ((top - edges[:-1]) / edges.diff(dim=0)).nan_to_num(1.0).clamp(0, 1)
        return (mass * below).sum(0) / mass.sum(0)

    def quantile(self, probability: float) -> Tensor:
        support = self.support
        if support is constraints.boolean:
            return (1 - self.mean < probability).to(self.mean)
        if hasattr(support, "levels"):
            short = [self._cdf(level.expand_as(self.mean)) < probability for level in support.levels[:-1]]
            return support.levels[torch.stack(short).sum(0)]
        centre, std = self._scale()  # Cantelli's inequality brackets the quantile
        low = centre - std * math.sqrt((1 - probability) / probability)
        high = centre + std * math.sqrt(probability / (1 - probability))
        least, most = (bound.to(low).expand_as(self.means) for bound in ends_of(support))
        low, high = low.maximum(least.amin(0)), high.minimum(most.amax(0))
        z = NormalDist().inv_cdf(probability)
        try:
            if support.is_discrete:
                return self._near(z)._bisect(probability, (low.ceil() - 1).clamp(min=-1), high.ceil())
            return self._near(z)._newton(probability, low, high, centre + z * std)
        except NotImplementedError:
            if (levels := self._levels(high)) is None:
                return self._sum_density(probability, high)
            return self._sum_levels(probability, levels)

    def _scale(self) -> tuple[Tensor, Tensor]:
        """The mean and the std. A tail too heavy for a variance gets a wide guess."""
        return self.mean.nan_to_num(0.0), self.variance.sqrt().nan_to_num(1e9, posinf=1e9)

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
        last, value = high - low, torch.where((low < value) & (value < high), value, (low + high) / 2)
        at_atom, narrowest = torch.zeros_like(value, dtype=torch.bool), self.resolution * last.clamp(max=1e3)
        for atom in (atom.to(value).expand_as(value) for atom in self.atoms):
            excess = self._cdf(atom) - probability
            holds = (excess >= 0) & (excess < self._density(atom))
            value, at_atom = torch.where(holds, atom, value), at_atom | holds
        for _ in range(ROUNDS):
            excess = (self._cdf(value) - probability).masked_fill(at_atom, 0.0)
            found = excess.abs() < TOLERANCE * min(probability, 1 - probability)
            if (found := found | (high - low < narrowest)).all():  # or the cdf has a step there
                break
            low, high = torch.where(excess < 0, value, low), torch.where(excess < 0, high, value)
            step = -excess / self._density(value)
            safe = (low < value + step) & (value + step < high) & (2 * step.abs() < last)
            step = torch.where(safe, step, (low + high) / 2 - value).masked_fill(found, 0.0)
            value, last = value + step, step.abs()
        return value

    def _cdf(self, value: Tensor) -> Tensor:
        return self.weights @ _where_inside(self.parts, self.parts.cdf, value, (value > self.mean).to(value))

    def _levels(self, high: Tensor) -> range | None:
        """The whole numbers up to `high` that a value can be, where those are few."""
        least, most = ends_of(self.support)
        if not self.support.is_discrete or not least.isfinite().all():
            return None
        levels = range(int(least.min()), math.ceil(min(high.max(), most.max())) + 1)
        return levels if len(levels) <= GRID else None

    def _sum_levels(self, probability: float, levels: range) -> Tensor:
        total, quantile = torch.zeros_like(self.mean), torch.full_like(self.mean, levels[0])
        for level in levels[:-1]:
            total += self._density(torch.full_like(total, level))
            quantile += (short := total < probability)
            if not short.any():
                break
        return quantile

    def _cells(self, high: Tensor) -> tuple[Tensor, Tensor]:
        """The edges and the masses of cells that are narrowest near the centre, and grow outward."""
        centre = self.means[len(self.weights) // 2].nan_to_num(0.0)
        discrete = self.support.is_discrete
        # The height of the density at its centre gives a width even where there is no variance.
        peak = self._density(centre.round() if discrete else centre)
        width = torch.minimum(0.4 / peak, self.variance.sqrt().nan_to_num(math.inf)).clamp(min=1e-12)
        reach = (30 * (high - centre).abs() / width).clamp(30, 1e6).asinh()
        edges = centre + width * torch.sinh(torch.linspace(-1, 1, GRID + 1).to(centre)[:, None] * reach)
        low, top = (bound.to(edges).expand_as(self.means) for bound in ends_of(self.support))
        edges = edges.clamp(low.amin(0), top.amax(0) + discrete)
        if discrete:  # a cell holds the whole numbers from its left edge to before its right one
            edges = edges.ceil()
        points = ((edges[:-1] + edges[1:] - 1) / 2).round() if discrete else (edges[:-1] + edges[1:]) / 2
        densities = torch.stack([self._density(point) for point in points])
        mass = densities.nan_to_num(posinf=0.0) * edges.diff(dim=0)
        for atom in (atom.to(centre).expand_as(centre) for atom in self.atoms):
            at, weight = atom.clamp(edges[0], edges[-1]), self._density(atom)
            edges, mass = _with_atom(edges, mass * (1 - weight) / mass.sum(0), at, weight)
        return edges, mass

    def _sum_density(self, probability: float, high: Tensor) -> Tensor:
        edges, mass = self._cells(high)
        total = mass.cumsum(0)
        target = probability * total[-1:]
        cell = (total < target).sum(0, keepdim=True).clamp(max=len(mass) - 1)
        within = 1 - (total.gather(0, cell) - target) / mass.gather(0, cell)
        value = edges.gather(0, cell).lerp(edges.gather(0, cell + 1), within)[0]
        return value.ceil() - 1 if self.support.is_discrete else value

    def _density(self, value: Tensor) -> Tensor:
        return self.weights @ _where_inside(self.parts, self.parts.log_prob, value, -math.inf).exp()


def _with_atom(edges: Tensor, mass: Tensor, at: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The cells, with the one that holds `at` split around a cell of no width, whose mass is `weight`."""
    below = ((at - edges[:-1]) / edges.diff(dim=0)).nan_to_num(0.0).clamp(0, 1)
    edges = torch.cat([edges.minimum(at), edges.maximum(at)])
    return edges, torch.cat([mass * below, weight[None], mass * (1 - below)])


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
        self.given, self.predictor = given, (mean, variance)
        self.others, self.shares = quadrature.grid(
            [(centre, spread.sqrt()) for centre, spread in others], OTHER_NODES, mean
        )
        nodes = torch.linspace(-7, 7, NODES, dtype=mean.dtype, device=mean.device)
        super().__init__(*self._at(nodes[:, None], (-(nodes**2) / 2).softmax(0)))

    def log_prob(self, value: Tensor) -> Tensor:
        def log_evidence(others: Sequence[Tensor]) -> Tensor:
            def log_density(f: Tensor) -> Tensor:
                fn = self._given(f, *others)
                return _where_inside(fn, fn.log_prob, value, -math.inf)

            tilt = quadrature.tilt(log_density, *self.predictor, evaluate=lambda _, f: log_density(f))
            return tilt.log_evidence

        each = [log_evidence([other[k] for other in self.others]) for k in range(len(self.shares))]
        return (torch.stack(each) + self.shares.log()[:, None]).logsumexp(0)

    def _given(self, *predictors: Tensor) -> Any:
        nodes = torch.broadcast_tensors(*predictors)
        return batched(
            lambda k: self.given(*(each[k] for each in nodes)), lambda: self.given(*nodes), len(nodes[0])
        )

    def _at(self, nodes: Tensor, weights: Tensor) -> tuple[Any, Tensor]:
        """The parts and their weights, where f is `nodes` standard deviations from its mean."""
        f = (self.predictor[0] + self.predictor[1].sqrt() * nodes).repeat_interleave(len(self.shares), 0)
        others = (other.repeat(len(nodes), 1) for other in self.others)
        return self._given(f, *others), weights.outer(self.shares).flatten()

    def _near(self, z: float) -> Mixture:
        """With its nodes close together near `z`. Sharp noise would make steps in the cdf there."""
        spacing, means = torch.linspace(-6, 6, NODES).to(self.mean), self.means[:: len(self.shares)]
        nodes, rising = z + spacing.sinh() / 20, means[NODES // 2 + 1] >= means[NODES // 2]
        weights = (spacing.cosh().log() - nodes**2 / 2).softmax(0)
        crowded = copy(self)
        crowded.parts, crowded.weights = self._at(torch.where(rising, 1, -1) * nodes[:, None], weights)
        return crowded
