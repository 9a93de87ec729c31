"""A graph's beliefs in the arrays of its plan. They are read in before a sweep, and each new one is a copy."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.engine.plan.reader import Planned, plan_of
from pyrotensor.ops.gaussian import diagonal_blocks
from pyrotensor.ops.plan.layout import Noise, Table
from pyrotensor.ops.plan.predictor import Arrays, PlannedPredictor, work_of
from pyrotensor.ops.plan.rows import Hierarchy, Rows, log_gamma_ratio
from pyrotensor.ops.predictor import Moments

MOST_WORK = 2**25  # beyond which the plain sweep's loops, which are compiled for each rank, are as quick
MOST_ENTRIES = 2**16


def tables_of(graph: Graph) -> "Tables | None":
    """None unless the graph `is_repeated`, has a plan, and is small enough to gain by that."""
    if Tables not in graph.kept:
        if not graph.is_repeated:
            return None
        planned = plan_of(graph) if 0 < graph.entries <= MOST_ENTRIES else None
        gains = planned and sum(map(work_of, planned.plan.sums)) <= MOST_WORK
        graph.kept[Tables] = Tables(planned) if planned and gains else None
    return cast(Tables | None, graph.kept[Tables])


class Tables:
    """`links` has each operand's one link. The plain rules update the `others` among the parents."""

    def __init__(self, planned: Planned) -> None:
        self.planned, self.graph, self.values = planned, planned.graph, planned.plan.vector()
        graph, parents = planned.graph, {each.child: each for each in planned.plan.parents}
        self.links = {name: graph.readers(name)[0] for name in graph.operands}
        self.rows = {
            name: Rows(
                x.table.rows, *(cast(Table, part).within(self.values) for part in (x.mean, x.precision))
            )
            for name, x in planned.operands.items()
        }
        self.hierarchies = {
            name: Hierarchy(self.rows[name], parents.get(operand))
            for name, operand in planned.operands.items()
            if name not in planned.unplanned
        }
        self.children = {parent: name for name in self.hierarchies for parent in graph.blocks[name].parents}
        self.noises = {
            link: ConjugateNoise(each.noise, planned.priors[min(link.likelihood.parents)])
            for link, each in planned.sums.items()
            if each.noise and each.noise.places.shape[1] == len(link.likelihood.parents) == 1
        }
        closed = {*self.children, *(name for link in self.noises for name in link.likelihood.parents)}
        self.others = [name for name in graph.parents if name not in closed]
        views = planned.views(self.values)
        self.views = {name: views[name].numpy() for name in self.children}
        self.shapes = {name: _shapes(prior) for name, prior in planned.priors.items()}
        self.has_core = any(product.core for each in planned.plan.sums for product in each.products)
        self.closed_elbo = 0.0  # what the closed forms of the last `update_parents` add to the ELBO

    @cached_property
    def predictors(self) -> dict[Link, PlannedPredictor]:
        return {link: PlannedPredictor(each, self.values) for link, each in self.planned.sums.items()}

    def read(self, beliefs: Known, predictors: Mapping[Link, PlannedPredictor]) -> None:
        """Those that the `predictors` hold already are skipped."""
        for name, rows in self.rows.items():
            predictor, operand = predictors[self.links[name]], self.planned.operands[name]
            if predictor.sources.get(operand) is not beliefs[name]:
                block = beliefs[name].block(None, self.graph.blocks[name].block_dims)
                rows.mean[:], rows.covariance[:] = block.mean.numpy(), cast(Any, block.covariance).numpy()
                predictor.replace(operand, rows, beliefs[name])
        for name, view in self.views.items():
            view[...] = beliefs[name].typical.numpy()
        self.planned.write_priors(self.values, beliefs)

    def visit(
        self, names: Sequence[str], beliefs: dict[str, Belief], gaussian: Callable[[Link], Natural]
    ) -> None:
        """Update some operands by their conditional moments, given each link's `gaussian` in f."""
        heard = set()
        for name in names:
            predictor = self.predictors[link := self.links[name]]
            if link not in heard:
                heard.add(link)
                predictor.hear(*gaussian(link))
            beliefs[name] = self.solved(name, predictor, predictor.message(self.planned.operands[name]))

    def solved(self, name: str, predictor: PlannedPredictor, message: Arrays) -> Belief:
        """An operand's new belief, which goes into its `predictor` too."""
        rows = self.rows[name]
        rows.solve(*message)
        belief = self._gaussian(name, rows.mean, rows.covariance)
        predictor.replace(self.planned.operands[name], rows, belief)
        return belief

    def update_parents(self, beliefs: dict[str, Belief], moments: Mapping[Link, Moments]) -> None:
        self.closed_elbo = sum(hierarchy.update() for hierarchy in self.hierarchies.values())
        for name, child in self.children.items():
            beliefs[name] = self._parent(name, self.hierarchies[child])
        for link, noise in self.noises.items():
            beliefs[min(link.likelihood.parents)], elbo = noise.updated(moments[link])
            self.closed_elbo += elbo
        for name in self.others:
            beliefs[name] = self.graph.updated(name, beliefs, moments)

    def elbo(self, beliefs: Known, moments: Mapping[Link, Moments]) -> float:
        """`Graph.elbo`, right after `update_parents`."""
        rest = {link: each for link, each in moments.items() if link not in self.noises}
        terms = [link.likelihood.expected_log_density(each, beliefs) for link, each in rest.items()]
        terms += [-self.graph.latents[x].divergence(beliefs) for x in (*self.planned.unplanned, *self.others)]
        return self.closed_elbo + sum(map(float, terms))

    def _gaussian(self, name: str, *moments: np.ndarray) -> Belief:
        mean, covariance = (
            x.copy().reshape(shape) for x, shape in zip(moments, self.shapes[name], strict=True)
        )
        return GaussianBelief(torch.from_numpy(mean), torch.from_numpy(covariance))

    def _parent(self, name: str, hierarchy: Hierarchy) -> Belief:
        if name not in self.graph.blocks:
            return _precision(self.shapes[name], hierarchy.shape, hierarchy.rate, self.views[name])
        centre, d = cast(Rows, hierarchy.centre), self.graph.blocks[name].d
        covariance = centre.covariance
        if d < centre.d:  # the centre is several independent blocks
            covariance = diagonal_blocks(torch.from_numpy(covariance), d).numpy()
        return self._gaussian(name, centre.mean, covariance)


class ConjugateNoise:
    """Gaussian noise whose variance is a known multiple of one over a Gamma precision."""

    def __init__(self, noise: Noise, prior: Belief) -> None:
        self.noise, self.shapes, self.places = noise, _shapes(prior), noise.places[:, 0].astype(np.int64)
        self.y, weights, multiples = noise.data.T.copy()
        self.weights = weights / multiples / 2
        self.constant = log_gamma_ratio(noise.posterior_shapes, noise.shapes) + noise.shapes @ np.log(
            noise.rates
        )
        self.constant -= (weights * np.log(math.tau * multiples)).sum() / 2

    def updated(self, f: Moments) -> tuple[Belief, float]:
        """The precision's belief, and what it and the entries add to the ELBO."""
        shape, squares = self.noise.posterior_shapes, (self.y - f.mean.numpy()) ** 2 + f.variance.numpy()
        rate = self.noise.rates + (
            (squares * self.weights).sum()
            if len(shape) == 1
            else np.bincount(self.places, squares * self.weights, len(shape))
        )
        return _precision(self.shapes, shape, rate, shape / rate), float(self.constant - shape @ np.log(rate))


def _shapes(belief: Belief) -> list[tuple[int, ...]]:
    """Those of its first two fields."""
    return [tuple(getattr(part, "shape", ())) for part in list(vars(belief).values())[:2]]


def _precision(
    shapes: list[tuple[int, ...]], shape: np.ndarray, rate: np.ndarray, mean: np.ndarray
) -> Belief:
    belief = PrecisionBelief(
        torch.from_numpy(shape.copy().reshape(shapes[0])), torch.from_numpy(rate.reshape(shapes[1]))
    )
    vars(belief)["mean"] = torch.from_numpy(mean.copy().reshape(shapes[1]))
    return belief
