"""The start of the additive terms, which go before the factors."""

from collections.abc import Sequence

from pyrotensor import settings
from pyrotensor.engine.graph.additive import Additive
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.starts.least_squares import LeastSquares
from pyrotensor.ops import shards

MOST_PASSES, NEARBY = 50, 0.25  # over the offsets, until one moves the predictors by less than this
ROUNDS = 2  # of solving the additive terms together, and learning their priors


def solve_additive(rule: LeastSquares, names: Sequence[str], additive: Sequence[str]) -> None:
    """Offsets far beyond the unit of their priors take several passes, in which those priors widen.

    So do those of a likelihood whose Gaussian holds only nearby, as when the counts are large.
    """
    graph = rule.graph
    for _ in range(MOST_PASSES):
        before = [] if graph.is_gaussian else [f.mean() for f in rule.predictors.values()]
        rule.solve(names)
        moves = (f.mean() - old for f, old in zip(rule.predictors.values(), before, strict=True))
        if graph.is_gaussian or max(shards.moments(move.abs())[0] for move in moves) < NEARBY:
            break
    graph.update_priors(rule.beliefs, additive)
    spreads = ((shards.moments(f.mean())[1], link.likelihood.spread) for link, f in rule.predictors.items())
    for _ in range(settings.WARM_SWEEPS if any(explained > unit for explained, unit in spreads) else 0):
        rule.solve(names)
        graph.update_priors(rule.beliefs, additive)


def solve_together(graph: Graph, link: Link, beliefs: dict[str, Belief], names: Sequence[str]) -> None:
    """Terms that say the same would share it out over thousands of sweeps."""
    for _ in range(ROUNDS):
        LeastSquares(graph, beliefs, 1.0).update_parents()
        for name, step in Additive(graph, link, beliefs).steps().items():
            if name in names and graph.blocks[name].is_gaussian:
                mean = beliefs[name].mean
                beliefs[name] = beliefs[name].at_mean(mean + step.to(mean).view_as(mean))
