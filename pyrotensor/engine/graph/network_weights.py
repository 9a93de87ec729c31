"""Updating many independent numbers that every entry reads, as a network's weights are.

Entries that each moved them alone would all claim the same residual. So their means take one joint Newton
step on f's tangent, by conjugate gradients, and only the precisions are sums over entries.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.iterative import conjugate_gradients
from pyrotensor.ops.jacobian import Jacobian
from pyrotensor.ops.linearised import Linearised
from pyrotensor.ops.predictor import Predictor

HALVINGS = 5  # of a step that makes things worse


class Pull(NamedTuple):
    """Each entry's log likelihood in f: its slope, minus its second derivative, and the precision kept."""

    predictor: Linearised
    slope: Tensor
    curvature: Tensor
    precision: Tensor


class _Weights:
    """All the weights as one vector, with the Jacobian J of all entries' f in it."""

    def __init__(self, graph: Graph, pulls: Iterable[Pull]) -> None:
        self.names, self.pulls = graph.network_weights, list(pulls)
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
            jacobians = pull.predictor.tangent.of_weights
            rise = sum(jacobian.times(parts[name]) for name, jacobian in jacobians.items())
            return jacobians, pull.curvature * rise

        parts = self.split(vector)
        return self.summed(each)


def move_weights(
    graph: Graph,
    predictors: Mapping[Link, Predictor],
    gaussians: Mapping[Link, Natural],
    beliefs: dict[str, Belief],
) -> None:
    """Under each link's likelihood as a Gaussian in f."""
    pulls = {}
    for link, (precision, shift) in gaussians.items():
        linearised = cast(Linearised, predictors[link])
        slope, curvature = shift - precision * linearised.mean(), precision.expand_as(shift)
        pulls[link] = Pull(linearised, slope, curvature, curvature)
    _newton_step(graph, pulls, beliefs, 1.0)


@dataclass
class WeightCavities:
    """The weights keep no sites. An entry's cavity takes back how far it has moved its own f."""

    keeps_tangent: bool = False  # for the whole sweep, which saves time where the moves are small
    undone: dict[str, Tensor] = field(default_factory=dict)

    def refit(
        self, graph: Graph, predictors: Mapping[Link, Predictor], beliefs: dict[str, Belief], damping: float
    ) -> None:
        pulls, before, step = {}, {}, 1 - damping if self.undone else 1.0
        for link in graph.network_links:
            predictor = cast(Linearised, predictors[link])
            predictor.keeps_tangent = self.keeps_tangent
            if (last := self.undone.get(link.name)) is not None and len(last) == predictor.count:
                predictor.undone = last
            tilt = link.likelihood.tilt(predictor.mean(), predictor.variance(), beliefs)
            # Counting the weights' own variance as noise keeps them free until the rows are known.
            beta, variance = tilt.beta.clamp(min=0), predictor.weights_variance()
            kept = beta / (1 - beta * (variance * graph.is_rich)).clamp(min=1e-6)
            pulls[link], before[link] = Pull(predictor, tilt.alpha, beta, kept), (predictor.mean(), variance)
        _newton_step(graph, pulls, beliefs, step)
        for link, (predictor, alpha, beta, _) in pulls.items():
            mean, variance = before[link]
            predictor.undone = self.undone[link.name] = (beta * (predictor.mean() - mean) - alpha) * variance


def _newton_step(graph: Graph, pulls: Mapping[Link, Pull], beliefs: dict[str, Belief], step: float) -> None:
    """Go `step` of the way to the maximum of the prior times the entries' tangent likelihoods."""
    weights = _Weights(graph, pulls.values())
    mean = weights.joined(lambda name: beliefs[name].mean)
    gained = weights.summed(lambda pull: (pull.predictor.tangent.squares, pull.precision))

    def prior() -> tuple[Tensor, Tensor]:
        messages = {name: graph.before_data(name, beliefs) for name in weights.names}
        precision = weights.joined(lambda name: messages[name].precision)
        return precision, weights.joined(lambda name: messages[name].shift)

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
    slope = weights.summed(lambda pull: (pull.predictor.tangent.of_weights, pull.slope)) + shift - held * mean
    left = slope - hessian_times(forced)
    diagonal = held + gained
    solved = conjugate_gradients(hessian_times, left, lambda x: x / diagonal, 0.0, settings.NEWTON_ITERATIONS)
    move = forced + step * solved
    before = {link: pull.predictor.mean() for link, pull in pulls.items()}
    for _ in range(HALVINGS):
        move_to(mean + move, steady)
        gain = move @ (shift - held * (mean + move / 2))
        for link, pull in pulls.items():
            for name in link.linear.network_weights:
                pull.predictor.replace(name, link.linear.block(name, beliefs[name]))
            rise = pull.predictor.mean() - before[link]
            gain += rise @ (pull.slope - pull.curvature * rise / 2)
        if gain >= forced @ (slope + left) / 2:
            break
        move = (forced + move) / 2  # f has bent away from its tangent
