"""Updating many independent numbers that every entry reads, as a network's weights are.

Entries that each moved them alone would all claim the same residual. So their means take one joint Newton
step on f's tangent, by conjugate gradients, and only the precisions are sums over entries.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.graph.graph import Graph
from pyrotensor.graph.observed import Observed
from pyrotensor.latents.families import Belief
from pyrotensor.ops.gaussian import Message, conjugate_gradients
from pyrotensor.ops.jacobian import Jacobian
from pyrotensor.ops.linearised import Linearised

ITERATIONS = 3  # of conjugate gradients; more fit a stream's first batches too closely
HALVINGS = 5  # of a step that makes things worse


class Pull(NamedTuple):
    """Each entry's log likelihood in f: its slope, minus its second derivative, and the precision kept."""

    predictor: Linearised
    slope: Tensor
    curvature: Tensor
    precision: Tensor


class _Weights:
    """All the wide latents as one vector, with the Jacobian J of all entries' f in it."""

    def __init__(self, graph: Graph, pulls: Iterable[Pull]) -> None:
        self.names, self.pulls = graph.wide, list(pulls)
        self.sizes = [graph.blocks[name].rows for name in self.names]

    def joined(self, part: Callable[[str], Tensor]) -> Tensor:
        return torch.cat([part(name).flatten() for name in self.names])

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, vector.split(self.sizes), strict=True))

    def summed(self, each: Callable[[Pull], tuple[Mapping[str, Jacobian], Tensor]]) -> Tensor:
        """J' weights, for the Jacobians and the weights that `each` gives."""
        total = self.pulls[0].slope.new_zeros(sum(self.sizes))
        for jacobians, weights in map(each, self.pulls):
            for name, jacobian in jacobians.items():
                self.split(total)[name].add_(jacobian.weighted_sum(weights))
        return total

    def curvature_times(self, vector: Tensor) -> Tensor:
        def each(pull: Pull) -> tuple[Mapping[str, Jacobian], Tensor]:
            jacobians = pull.predictor.tangent.wide
            return jacobians, pull.curvature * sum(own.times(parts[name]) for name, own in jacobians.items())

        parts = self.split(vector)
        return self.summed(each)


def update_wide(
    graph: Graph, pulls: Mapping[Observed, Pull], beliefs: dict[str, Belief], step: float
) -> None:
    """Go `step` of the way to the maximum of the prior times the entries' tangent likelihoods."""
    weights = _Weights(graph, pulls.values())
    mean = weights.joined(lambda name: beliefs[name].mean)
    gained = weights.summed(lambda pull: (pull.predictor.tangent.squares, pull.precision))

    def prior() -> tuple[Tensor, Tensor]:
        own = {name: graph.before_data(name, beliefs) for name in weights.names}
        return weights.joined(lambda name: own[name].precision), weights.joined(lambda name: own[name].shift)

    def move_to(target: Tensor, graph: Graph) -> None:
        precisions, shifts = weights.split(gained), weights.split((held + gained) * target - shift)
        for name in weights.names:
            message = Message(precisions[name][:, None, None], shifts[name][:, None])
            beliefs[name] = graph.combine(name, beliefs, [message])

    # A sparse prior moves each number as if it were alone. It goes first, so the step can make up for it.
    held, shift = prior()
    move_to(mean, graph)
    (held, shift), steady = prior(), copy(graph)
    steady.blocks = graph.blocks | {name: graph.blocks[name].steady() for name in weights.names}

    def hessian_times(vector: Tensor) -> Tensor:
        return held * vector + weights.curvature_times(vector)

    forced = weights.joined(lambda name: beliefs[name].mean) - mean
    slope = weights.summed(lambda pull: (pull.predictor.tangent.wide, pull.slope)) + shift - held * mean
    left = slope - hessian_times(forced)
    move = forced + step * conjugate_gradients(hessian_times, left, held + gained, ITERATIONS)
    before = {site: pull.predictor.mean() for site, pull in pulls.items()}
    for _ in range(HALVINGS):
        move_to(mean + move, steady)
        gain = move @ (shift - held * (mean + move / 2))
        for site, pull in pulls.items():
            for name in site.linear.wide:
                pull.predictor.replace(name, site.linear.block(name, beliefs[name]))
            rise = pull.predictor.mean() - before[site]
            gain += rise @ (pull.slope - pull.curvature * rise / 2)
        if gain >= forced @ (slope + left) / 2:
            break
        move = (forced + move) / 2  # f has bent away from its tangent
