"""Integrals over a few numbers, by importance sampling at fixed, evenly spread nodes.

A log density takes a batch of points, (nodes, numbers), and need not be normalised.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.distributions import StudentT

LogDensity = Callable[[Tensor], Tensor]
DEGREES = 5.0  # of freedom of the proposal, whose tails must be heavier than those of a log scale
STEPS = 100  # of Newton's method, at most
MATCHINGS = 6  # steps of it, for a site's moments
CLOSE = 0.01  # nats, within which a step ends that search
DIFFERENCE = 1e-4  # between the gradients that give the curvature


@lru_cache
@torch.inference_mode(False)
def _standard_nodes(count: int, size: int) -> Tensor:
    """Sobol's points, each moved to the middle of its cell."""
    cube = torch.quasirandom.SobolEngine(size).draw(count, dtype=torch.float64) + 0.5 / count
    return torch.from_numpy(stdtrit(DEGREES, cube.numpy()))


@dataclass(frozen=True, eq=False)
class Proposal:
    """Independent Student's t numbers, times the root of `spread`, plus `centre`."""

    centre: Tensor
    spread: Tensor

    @cached_property
    def root(self) -> Tensor:
        return torch.linalg.cholesky(self.spread)

    def nodes(self, count: int) -> Tensor:
        if not len(self.centre):
            return self.centre[None]
        return self.moved(_standard_nodes(count, len(self.centre)).to(self.centre))

    def moved(self, standard: Tensor) -> Tensor:
        return self.centre + standard @ self.root.T

    def whitened(self, points: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root, (points - self.centre).T, upper=False).T

    def log_prob(self, points: Tensor) -> Tensor:
        standard = StudentT(points.new_tensor(DEGREES), validate_args=False)
        return standard.log_prob(self.whitened(points)).sum(1) - self.root.diagonal().log().sum()

    def matched(self, points: Tensor, weights: Tensor) -> "Proposal":
        """With the weighted points' moments. The spread moves less far where few points have weight."""
        centre = weights @ points
        spread = (points - centre).T * weights @ (points - centre)
        return Proposal(centre, spread.lerp(self.spread, float(weights.square().sum())))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """shift'u - u' precision u / 2."""

    precision: Tensor
    shift: Tensor

    @classmethod
    def fitted(cls, points: Tensor, heights: Tensor, weights: Tensor, places: Tensor) -> "Quadratic":
        """The concave one in the numbers `places` that can stand in for some log `heights`.

        In their place, it leaves the weighted moments of those numbers as they are.
        """
        some, heights, weights = points[weights > 0][:, places], heights[weights > 0], weights[weights > 0]
        mean, size = weights @ some, len(places)
        std = (weights @ (some - mean) ** 2).sqrt()
        d = (some - mean) / std
        design = torch.cat([d[:, :1] ** 0, d, (d[:, :, None] * d[:, None]).flatten(1) / -2], 1)
        solution = torch.linalg.pinv(design * weights.sqrt()[:, None]) @ (heights * weights.sqrt())

        def loss(solution: Tensor) -> Tensor:
            return (weights.log() + design @ solution - heights).logsumexp(0) - weights @ design @ solution

        for _ in range(MATCHINGS):
            own = (weights.log() + design @ solution - heights).softmax(0)
            centred = design - own @ design
            step = torch.linalg.pinv(centred.T * own @ centred, 1e-10, True) @ ((weights - own) @ design)
            solution = min(
                (solution + share * step for share in (0, 0.1, 0.5, 1)), key=lambda x: float(loss(x))
            )
        curvatures, axes = torch.linalg.eigh(solution[1 + size :].view(size, size))
        precision = axes * curvatures.relu() @ axes.T / std.outer(std)
        lift = torch.eye(points.shape[1]).to(points)[places]
        return cls(lift.T @ precision @ lift, (solution[1 : 1 + size] / std + precision @ mean) @ lift)

    def __call__(self, points: Tensor) -> Tensor:
        return (points * (self.shift - points @ self.precision / 2)).sum(1)

    def __add__(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.precision + other.precision, self.shift + other.shift)

    def __mul__(self, share: float) -> "Quadratic":
        return Quadratic(share * self.precision, share * self.shift)


def climbed(log_density: LogDensity, starts: Tensor) -> Proposal:
    """Laplace's approximation at the mode above the best of `starts`, by Newton's method."""
    point, unit = starts[log_density(starts).argmax()], torch.eye(starts.shape[1]).to(starts)
    lengths = 2.0 ** -torch.tensor([-3, -1, 0, 1, 2, 4, 6, 9, 12, 16]).to(starts)
    for _ in range(STEPS):
        with torch.enable_grad():
            around = torch.cat(
                [point[None], point + DIFFERENCE * unit, point - DIFFERENCE * unit]
            ).requires_grad_()
            heights = log_density(around)
            slopes = torch.autograd.grad(heights.sum(), around)[0].nan_to_num(0.0, 0.0, 0.0)
        above, below = slopes[1:].chunk(2)
        curvatures, axes = torch.linalg.eigh((below - above + (below - above).T) / (4 * DIFFERENCE))
        along = axes.T @ slopes[0]
        # A straight slope, as beside a kink, is followed for one unit.
        curvatures = (
            curvatures.abs().where(curvatures.abs() > 1e-6 * along.abs(), along.abs()).clamp(1e-10, None)
        )
        curvatures = curvatures.maximum(1e-12 * curvatures.max())
        trials = point + lengths[:, None] * (axes @ (along / curvatures))
        gain, best = (log_density(trials) - heights[0].detach()).max(0)
        point = trials[best] if gain > 0 else point
        if not gain > CLOSE:
            break
    return Proposal(point, axes / curvatures @ axes.T)
