"""Any likelihood: the record of its log density, replayed at quadrature nodes for its predictors."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pyrotensor.engine.graph.likelihood import LikelihoodFactor, Moments
from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.tracing.record import Node, replay
from pyrotensor.ops import quadrature, shards
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.quadrature import FEW, LogDensity, at_each, nodes_at_once
from pyrotensor.ops.sites import Tilt

DOUBLINGS = 30  # of a precision, at most
FIRST_VARIANCE = 1.0  # of f, at most, in a first sweep. Under a vague prior, a count's mean would overflow
GAIN = 4.0  # nats that a step may promise, where the curvature does not limit it
NODES = {True: 8, False: 3}  # of f where a parameter is learned, by whether the entries are few
OTHER_NODES = {True: 5, False: 3}  # of each other predictor


class Grid(NamedTuple):
    """Some predictors' `nodes`, (nodes, entries) for each, and their `weights`. With none, one value each."""

    nodes: dict[Node, Tensor]
    weights: Tensor | None = None

    def average(self, function: Callable[[dict[Any, Tensor]], Tensor], values: dict[Any, Tensor]) -> Tensor:
        """That of a `function` of these predictors' values together with other `values`."""
        if self.weights is None:
            return function(values | self.nodes)
        return self.weights @ torch.vmap(lambda nodes: function(values | nodes))(self.nodes)


@dataclass(eq=False)
class AnyLikelihood(LikelihoodFactor):
    """`predictor` is f's place in the record. The log density is averaged over the `others`' beliefs."""

    log_prob: Node
    predictor: Node | None
    others: Mapping[Node, LinearPredictor]
    _kept: dict[Node, tuple[list[Belief], tuple[Tensor, Tensor]]] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self.unweighted = self.weight.numel() == 1 and bool(self.weight == 1)

    def natural(self, predictor: Predictor, beliefs: Known, is_first: bool) -> Natural:
        mean, log_density = predictor.mean(), self.log_density(beliefs)
        variance = predictor.variance().clamp(max=FIRST_VARIANCE if is_first else math.inf)
        _, slope, curvature = self._expected(mean, variance, beliefs)
        return _newton_step(log_density, mean, slope, curvature, cautious=is_first)

    def at_a_point(self, predictor: Predictor, beliefs: Known) -> Natural:
        mean, log_density = predictor.mean(), self.log_density(beliefs, certain=True)
        _, slope, curvature = self._derivatives(mean, beliefs)
        return _newton_step(log_density, mean, slope, curvature, cautious=True)

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        return quadrature.tilt(self.log_density(beliefs), mean, variance)

    def log_density(self, beliefs: Known, certain: bool = False) -> LogDensity:
        return self._averaged(typical_values(beliefs, self.parents), self._grid(beliefs, certain))

    def log_likelihood(self, f: Moments, beliefs: Known) -> Tensor:
        return shards.total(self.log_density(beliefs, certain=True)(f.mean).sum())[0]

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        if moments.is_certain:
            return self.log_likelihood(moments, beliefs)
        return shards.total(self._expected(moments.mean, moments.variance, beliefs)[0].sum())[0]

    def dependence_on(self, parent: str, moments: Moments, beliefs: Known) -> Dependence:
        (mean, variance), certain = moments, moments.is_certain
        values, others = typical_values(beliefs, self.parents), self._grid(beliefs, certain)
        rule = quadrature.gauss_hermite(NODES[len(mean) <= FEW], mean.dtype, mean.device)

        def terms(value: Tensor) -> Iterator[Tensor]:
            log_density = self._averaged(values | {parent: value}, others)
            if certain:
                yield log_density(mean)
                return
            for nodes, weights in zip(*(part.split(nodes_at_once(mean)) for part in rule), strict=True):
                yield weights @ at_each(log_density, mean + variance.sqrt() * nodes[:, None])

        return Dependence(terms, sharded=True)

    def reads(self, name: str) -> bool:
        return any(name in linear.indexes for linear in self.others.values())

    def with_predictors(self, change: Callable[[LinearPredictor], LinearPredictor]) -> Self:
        return replace(self, others={node: change(linear) for node, linear in self.others.items()}, _kept={})

    def at(self, values: Mapping[Any, Tensor]) -> Tensor:
        """Each entry's log density, at values of the parents and of all the predictors."""
        log_prob = replay(self.log_prob, values)
        return log_prob if self.unweighted else torch.where(self.weight > 0, self.weight * log_prob, 0.0)

    def _expected(self, mean: Tensor, variance: Tensor, beliefs: Known) -> tuple[Tensor, ...]:
        return quadrature.expected_derivatives(self.log_density(beliefs), mean, variance)

    def _derivatives(self, f: Tensor, beliefs: Known) -> tuple[Tensor, ...]:
        return quadrature.derivatives(self.log_density(beliefs, certain=True), f)

    def _averaged(self, values: dict[Any, Tensor], others: Grid) -> LogDensity:
        return lambda f: others.average(self.at, values | {self.predictor: f})

    def _grid(self, beliefs: Known, certain: bool) -> Grid:
        """That of the other predictors. If they are `certain`, it has only their means."""
        moments = {node: self._moments(node, beliefs) for node in self.others}
        if certain or not moments:
            return Grid({node: mean for node, (mean, _) in moments.items()})
        nodes, weights = quadrature.grid(list(moments.values()), OTHER_NODES[len(self.y) <= FEW], self.y)
        return Grid(dict(zip(moments, nodes, strict=True)), weights)

    def _moments(self, node: Node, beliefs: Known) -> tuple[Tensor, Tensor]:
        """Another predictor's mean and std, which are kept until one of its beliefs changes."""
        linear = self.others[node]
        read = [beliefs[name] for name in linear.indexes]
        if node not in self._kept or self._kept[node][0] != read:
            predictor = linear.predictor(beliefs)
            self._kept[node] = read, (predictor.mean(), predictor.variance().sqrt())
        return self._kept[node][1]


def _newton_step(
    log_density: LogDensity, mean: Tensor, slope: Tensor, curvature: Tensor, cautious: bool
) -> Natural:
    """The Gaussian with this slope and curvature at `mean`.

    Where the density is not concave, a share of the squared slope stands for the curvature.
    Far from the answer a step can overshoot by any amount, as with a large count. A `cautious` one
    raises each entry's precision until its own step gains what it promises.
    """
    if not cautious:
        precision = torch.where(curvature > 0, curvature, slope**2 / GAIN)
        return precision, precision * mean + slope
    safe, here = curvature.maximum(slope.abs().minimum(slope**2) / GAIN).clamp(min=1e-12), log_density(mean)
    for _ in range(DOUBLINGS):
        overshoots = ~(log_density(mean + slope / safe) >= here + slope**2 / safe / 2 - 1)
        if known_true(~overshoots):
            break
        safe = torch.where(overshoots, 2 * safe, safe)
    return safe, safe * mean + slope
