"""The first beliefs: the priors, and for products of latents a warmed-up start.

A product of vague, zero-mean factors is a saddle, from which they would shrink to zero and stay there.
So the additive terms are fitted first, the factors start along the leading directions of what those
leave over, and a few sweeps of alternating least squares let them grow. Few entries leave local optima
and cost little, so they get several such starts, or for three or more tables a search.

A product that varies with time starts nearly constant. If that leaves much unexplained, the ELBO chooses
among two more starts: a short lengthscale, for fast cycles, and biases held at zero, for main effects that
drift, which constant biases would otherwise keep.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.additive import Additive
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.graph.sweep import Rule, sweep, visit
from pyrotensor.engine.heuristics.descent import descend
from pyrotensor.engine.heuristics.directions import direction, shaken
from pyrotensor.engine.heuristics.search_start import is_searchable, searched
from pyrotensor.engine.heuristics.whole_start import whole_start
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief, other_shape
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import PredictorMoments

MOST_PASSES, NEARBY = 50, 0.25  # over the offsets, until one moves the predictors by less than this
ROUNDS = 2  # of solving the additive terms together, and learning their priors


class LeastSquares(Rule):
    """Every other block is taken as certain, and the likelihood is raised to the power `confidence`."""

    def __init__(self, graph: Graph, beliefs: dict[str, Belief], confidence: float) -> None:
        self.confidence = confidence
        self.begin(graph, beliefs)
        for link in graph.links:
            for name in link.linear.indexes:
                self.commit(link, name)

    def gaussian(self, link: Link) -> Natural:
        return link.likelihood.trusted(self.predictors[link], self.beliefs, self.confidence)

    def message(self, link: Link, name: str) -> Message:
        return self.predictors[link].message(name, *self.once(link))

    def combine(self, name: str, messages: list[Message]) -> Belief:
        return self.moved(name, messages)

    def commit(self, link: Link, name: str) -> None:
        self.predictors[link].replace(name, link.linear.block(name, self.beliefs[name]).certain())

    def solve(self, names: Sequence[str], sweeps: int = 1) -> None:
        for _ in range(sweeps):
            self.gaussians.clear()
            visit(self, names)

    def update_parents(self) -> float:
        """Returns the mean log likelihood of an entry."""
        moments = {
            link: PredictorMoments(self.predictors[link], is_certain=True) for link in self.graph.observed
        }
        for name in self.graph.parents:
            self.beliefs[name] = self.update_parent(name, moments)
        total = sum(
            float(link.likelihood.expected_log_density(each, self.beliefs)) for link, each in moments.items()
        )
        return total / max(self.graph.entries, 1)


def start(graph: Graph, beliefs: dict[str, Belief], seed: int, trial: Callable[[], Rule]) -> None:
    """Give a belief to each latent that has none. The score of a `trial` rule compares some starts."""
    new = [name for name in graph.sites if name not in beliefs]
    for name, latent in graph.latents.items():
        if name in new:
            beliefs[name] = graph.prior(name, beliefs)
        elif beliefs[name].mean.shape != latent.shape:
            raise other_shape(name, latent.shape, beliefs[name].mean.shape)
    factors = [name for name in graph.factors() if name in new] if new else []
    confounded = [name for name in new if graph.sites[name].is_confounded]
    if not (factors or confounded) and (graph.is_gaussian or not new):
        return
    if all(link.likelihood.has_zeros for link in graph.links):
        return whole_start(graph, beliefs, new, seed)
    # A chain would take the factors' share of the signal too.
    additive = [n for n in reversed(graph.operands) if n in new and n not in [*factors, *graph.timed]]
    warmed = partial(_warmed, graph, factors, additive, torch.Generator().manual_seed(seed))
    chains = [graph.chains[name] for name in factors if name in graph.timed]
    long: dict[str, Belief] = {
        lengthscale: PointBelief(
            torch.full_like(beliefs[lengthscale].mean, settings.FIRST_LENGTHSCALE * chain.knots.span)
        )
        for chain in chains
        for lengthscale in chain.lengthscales
        if chain.knots.span and settings.FIRST_LENGTHSCALE
    }
    starts = [warmed(beliefs | long)]
    if chains and _unexplained(graph, starts[0]) > settings.UNEXPLAINED:
        if long:
            starts.append(warmed(dict(beliefs)))
        if biases := [name for name in additive if graph.blocks[name].parents]:
            starts.append(warmed(beliefs | long, held=biases))
        starts = [max(starts, key=lambda beliefs: _score_soon(graph, dict(beliefs), trial()))]
    beliefs.update(starts[0])
    for link in (link for link in graph.links if set(confounded) & set(link.linear.indexes)):
        _solve_together(graph, link, beliefs, additive)


def _solve_together(graph: Graph, link: Link, beliefs: dict[str, Belief], names: Sequence[str]) -> None:
    """Terms that say the same would share it out over thousands of sweeps."""
    for _ in range(ROUNDS):
        LeastSquares(graph, beliefs, 1.0).update_parents()
        for name, step in Additive(graph, link, beliefs).steps().items():
            if name in names and graph.blocks[name].is_gaussian:
                belief = cast(GaussianBelief, beliefs[name])
                beliefs[name] = replace(belief, mean=belief.mean + step.to(belief.mean).view_as(belief.mean))


def _warmed(
    graph: Graph,
    factors: Sequence[str],
    additive: Sequence[str],
    generator: torch.Generator,
    beliefs: dict[str, Belief],
    held: Sequence[str] = (),
) -> dict[str, Belief]:
    """The best of some warm-ups from the priors, `beliefs`."""
    for name in held:
        prior = cast(GaussianBelief, beliefs[name])
        beliefs[name] = replace(prior, covariance=settings.HELD_BIAS_VARIANCE * prior.covariance)
    rule = LeastSquares(graph, beliefs, confidence=1.0)
    _solve_additive(rule, [name for name in _first(graph, additive) if name not in held], additive)
    searches = is_searchable(graph, factors) and not any(beliefs[name].mean.any() for name in factors)
    if searches and (
        found := _searched(graph, dict(beliefs), [*additive, *factors], generator.initial_seed())
    ):
        return found
    steps = {
        n: direction(graph, n, rule.predictors, beliefs, generator) * beliefs[n].variance.sqrt()
        for n in factors
    }
    del rule  # it holds a few numbers for every entry
    tried: list[tuple[float, dict[str, Belief]]] = []
    several = graph.is_multilinear and graph.entries <= settings.SMALL_TABLE
    for attempt in range((settings.STARTS if several else 1) if factors else 0):
        directions = {
            name: shaken(graph, name, step, generator) if attempt else step for name, step in steps.items()
        }
        moved = {
            name: replace(cast(GaussianBelief, beliefs[name]), mean=beliefs[name].mean + directions[name])
            for name in directions
        }
        tried.append(_warm_up(graph, beliefs | moved, [name for name in graph.operands if name not in held]))
        tried.sort(key=lambda trial: -trial[0])
        if attempt and tried[0][0] - tried[1][0] < settings.START_AGREEMENT:
            break
    return tried[0][1] if tried else beliefs


def _solve_additive(rule: LeastSquares, names: Sequence[str], additive: Sequence[str]) -> None:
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


def _searched(
    graph: Graph, beliefs: dict[str, Belief], names: Sequence[str], seed: int
) -> dict[str, Belief] | None:
    """The beliefs at the rows that a search finds for each predictor in turn, with their parents'."""
    for link in graph.links:
        own, confidence = [name for name in names if name in link.linear.indexes], 1.0
        rule = LeastSquares(graph, beliefs, confidence)
        if not link.is_first:
            rule.solve([name for name in own if name not in link.linear.factors()], settings.TRIAL_SWEEPS)
        if link.linear.products():
            if not (found := searched(graph, link, beliefs, rule.gaussian(link), seed)):
                return None
            beliefs.update(found[0])
            for _ in range(2):
                graph.update_priors(beliefs, list(found[0]))
            rule = LeastSquares(graph, beliefs, found[1] if link.likelihood.is_gaussian else 1.0)
            rule.solve(own)
    LeastSquares(graph, beliefs, 1.0).update_parents()
    return beliefs


def _warm_up(
    graph: Graph, beliefs: dict[str, Belief], names: Sequence[str]
) -> tuple[float, dict[str, Belief]]:
    """The mean log likelihood of an entry after alternating least squares, and the beliefs."""
    rule = LeastSquares(graph, beliefs, settings.WARM_CONFIDENCE)
    if not graph.is_multilinear and graph.is_rich:
        descend(graph, {link: rule.gaussian(link) for link in graph.links}, beliefs)
        rule = LeastSquares(graph, beliefs, settings.WARM_CONFIDENCE)
    first = _first(graph, names)
    rule.solve(first, settings.WARM_SWEEPS if graph.is_multilinear else 1)
    rule.confidence = 1.0
    rule.solve([name for name in names if name not in first], settings.WARM_SWEEPS)
    return rule.update_parents(), beliefs


def _first(graph: Graph, names: Sequence[str]) -> list[str]:
    """Those in a site's first predictor. The others wait, or a learned noise would explain the signal."""
    return [name for name in names if any(link.is_first for link in graph.readers(name))]


def _score_soon(graph: Graph, beliefs: dict[str, Belief], rule: Rule) -> float:
    """After enough sweeps to undo the warm-up's overfit."""
    return max(sweep(graph, beliefs, rule) for _ in range(settings.TRIAL_SWEEPS))


def _unexplained(graph: Graph, beliefs: dict[str, Belief]) -> float:
    """The largest share of a site's mean square, or 1 where values are not on the predictor's scale."""
    if not graph.is_gaussian:
        return 1.0
    pairs = ((link.likelihood.y, link.linear.predictor(beliefs).mean()) for link in graph.links)
    return max(float((y - f).square().sum() / y.square().sum()) for y, f in pairs)
