"""Updating many independent numbers that every entry reads, as a network's weights are.

Entries that each moved them alone would all claim the same residual. So their means take one joint Newton
step on f's tangent, by conjugate gradients, and only the precisions are sums over entries.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.linearised import Linearised
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.graph import Graph
from pyrotensor.poutine.observed import Observed

ITERATIONS = 5  # of conjugate gradients

Pull = tuple[Linearised, Tensor, Tensor]  # a predictor, and each entry's slope and curvature in f


def update_wide(
    graph: Graph, pulls: Mapping[Observed, Pull], beliefs: dict[str, Belief], step: float
) -> None:
    """Solve (prior precision + J' curvature J) move = J' slope + the prior's slope. Go `step` of the way."""
    names = graph.wide
    means = {name: beliefs[name].mean.flatten() for name in names}
    priors = {name: graph.before_data(name, beliefs) for name in names}
    sizes, held = (
        [len(mean) for mean in means.values()],
        torch.cat([p.precision.flatten() for p in priors.values()]),
    )
    mean, shift = torch.cat(list(means.values())), torch.cat([p.shift.flatten() for p in priors.values()])

    def summed(weights: Callable[[Pull], Tensor], squared: bool = False) -> Tensor:
        total = torch.zeros_like(mean)
        parts = dict(zip(names, total.split(sizes), strict=True))
        for pull in pulls.values():
            own = weights(pull)
            for name, jacobian in (pull[0].tangent.squares if squared else pull[0].tangent.wide).items():
                parts[name] += jacobian.weighted_sum(own)
        return total

    def hessian_times(vector: Tensor) -> Tensor:
        parts = dict(zip(names, vector.split(sizes), strict=True))
        return held * vector + summed(
            lambda pull: pull[2] * sum(own.times(parts[name]) for name, own in pull[0].tangent.wide.items())
        )

    gained = summed(lambda pull: pull[2], squared=True)
    mean = mean + step * _solve(
        hessian_times, summed(lambda pull: pull[1]) + shift - held * mean, held + gained
    )
    for name, precision, own in zip(
        names, gained.split(sizes), ((held + gained) * mean - shift).split(sizes), strict=True
    ):
        beliefs[name] = graph.combine(name, beliefs, [Message(precision[:, None, None], own[:, None])])
    for site, (predictor, *_) in pulls.items():
        for name in site.linear.wide:
            predictor.replace(name, site.linear.block(name, beliefs[name]))


def _solve(times: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor) -> Tensor:
    """A few steps of conjugate gradients from zero, with `diagonal` as the preconditioner."""
    solution, residual = torch.zeros_like(target), target
    direction = residual / diagonal
    size = residual @ direction
    for _ in range(ITERATIONS):
        image = times(direction)
        length = (size / (direction @ image)).nan_to_num(0.0)
        solution, residual = solution + length * direction, residual - length * image
        last, size = size, residual @ (residual / diagonal)
        direction = residual / diagonal + (size / last).nan_to_num(0.0) * direction
    return solution
