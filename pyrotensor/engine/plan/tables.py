"""A graph's beliefs in the arrays of its plan. A sweep reads them in, and gives out copies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.engine.plan.reader import Planned, plan_of
from pyrotensor.ops.gaussian import diagonal_blocks
from pyrotensor.ops.plan.layout import Table
from pyrotensor.ops.plan.noise import NoisePrecisions
from pyrotensor.ops.plan.predictor import Arrays, CertainPredictor, PlannedPredictor, work_of
from pyrotensor.ops.plan.rows import Hierarchy, Rows
from pyrotensor.ops.predictor import Moments

# Beyond these, the plain sweep's loops are as quick. They are compiled for each rank, and share out the work.
MOST_ENTRIES, MOST_WORK, MOST_WORK_WITH_SITES = 2**16, 2**25, 2**23


def tables_of(graph: Graph, most_work: int = MOST_WORK) -> "Tables | None":
    """None unless the graph has a plan, which is made if it `is_repeated`, and is small enough to gain."""
    if not (0 < graph.entries <= MOST_ENTRIES and (graph.is_repeated or Planned in graph.kept)):
        return None
    if any(latent.regressor for latent in graph.blocks.values()) or (planned := plan_of(graph)) is None:
        return None
    if Tables not in graph.kept and sum(map(work_of, planned.plan.sums)) <= most_work:
        graph.kept[Tables] = Tables(planned)
    tables = cast(Tables | None, graph.kept.get(Tables))
    return tables if tables and tables.work <= most_work else None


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
        self.noises = {link: noise for link in graph.links if (noise := _noise(planned, link))}
        closed = {*self.children, *(name for link in self.noises for name in link.likelihood.parents)}
        self.others = [name for name in graph.parents if name not in closed]
        views = planned.views(self.values)
        self.views = {name: views[name].numpy() for name in self.children}
        self.shapes = {name: _shapes(planned.priors[name]) for name in (*self.rows, *closed)}
        self.work = sum(map(work_of, planned.plan.sums))
        self.has_core = any(product.core for each in planned.plan.sums for product in each.products)
        self.priors_elbo = 0.0  # what the hierarchies of the last `update_parents` add to the ELBO

    @cached_property
    def predictors(self) -> dict[Link, PlannedPredictor]:
        return {link: PlannedPredictor(each, self.values) for link, each in self.planned.sums.items()}

    @cached_property
    def certain_predictors(self) -> dict[Link, PlannedPredictor]:
        return {link: CertainPredictor(each, self.values) for link, each in self.planned.sums.items()}

    def read(self, beliefs: Known, predictors: Mapping[Link, PlannedPredictor]) -> None:
        """Those that the `predictors` hold already are skipped."""
        for predictor in predictors.values():
            predictor.begin()
        for name, rows in self.rows.items():
            predictor, operand = predictors[self.links[name]], self.planned.operands[name]
            if predictor.sources.get(operand) is not beliefs[name]:
                belief = beliefs[name]
                if not isinstance(belief, GaussianBelief):
                    belief = GaussianBelief.like(belief, self.graph.blocks[name].block_dims)
                rows.mean[:] = belief.mean.numpy().reshape(rows.mean.shape)
                rows.covariance[:] = belief.covariance.numpy().reshape(rows.covariance.shape)
                predictor.replace(operand, rows, beliefs[name])
        for name, view in self.views.items():
            view[...] = beliefs[name].typical.numpy()
        self.planned.write_priors(self.values, beliefs)

    def visit(
        self,
        names: Sequence[str],
        beliefs: dict[str, Belief],
        predictors: Mapping[Link, PlannedPredictor],
        gaussian: Callable[[Link], Natural],
    ) -> None:
        """Update some operands by their conditional moments, given each link's `gaussian` in f."""
        heard = set()
        for name in names:
            predictor = predictors[link := self.links[name]]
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
        self.priors_elbo = sum(hierarchy.update() for hierarchy in self.hierarchies.values())
        for name, child in self.children.items():
            beliefs[name] = self._parent(name, self.hierarchies[child])
        for link, noise in self.noises.items():
            self._update_noise(noise, sorted(link.likelihood.parents), moments[link], beliefs)
        for name in self.others:
            beliefs[name] = self.graph.updated(name, beliefs, moments)

    def elbo(self, beliefs: Known, moments: Mapping[Link, Moments]) -> float:
        """`Graph.elbo`, right after `update_parents`."""
        rest = {link: each for link, each in moments.items() if link not in self.noises}
        terms = [link.likelihood.expected_log_density(each, beliefs) for link, each in rest.items()]
        terms += [-self.graph.latents[x].divergence(beliefs) for x in (*self.planned.unplanned, *self.others)]
        return self.priors_elbo + sum(noise.elbo() for noise in self.noises.values()) + sum(map(float, terms))

    def _update_noise(
        self, noise: NoisePrecisions, names: list[str], f: Moments, beliefs: dict[str, Belief]
    ) -> None:
        noise.hear(f.mean.numpy(), f.variance.numpy())
        for name, span in zip(names, noise.spans, strict=True):
            noise.means[span] = beliefs[name].typical.numpy().ravel()
        for name in (name for name in self.graph.parents if name in names):
            noise.update(k := names.index(name))
            beliefs[name] = self._precision(
                name, *(x[noise.spans[k]] for x in (noise.shapes, noise.rates, noise.means))
            )

    def _gaussian(self, name: str, mean: np.ndarray, covariance: np.ndarray) -> Belief:
        shapes = self.shapes[name]
        return GaussianBelief(_tensor(mean, shapes[0]), _tensor(covariance, shapes[1]))

    def _precision(self, name: str, shape: np.ndarray, rate: np.ndarray, mean: np.ndarray) -> Belief:
        shapes = self.shapes[name]
        belief = PrecisionBelief(_tensor(shape, shapes[0]), _tensor(rate, shapes[1]))
        vars(belief)["mean"] = _tensor(mean, shapes[1])
        return belief

    def _parent(self, name: str, hierarchy: Hierarchy) -> Belief:
        if name not in self.graph.blocks:
            return self._precision(name, hierarchy.shape, hierarchy.rate, self.views[name])
        centre, d = cast(Rows, hierarchy.centre), self.graph.blocks[name].d
        covariance = centre.covariance
        if d < centre.d:  # the centre is several independent blocks
            covariance = diagonal_blocks(torch.from_numpy(covariance), d).numpy()
        return self._gaussian(name, centre.mean, covariance)


def _noise(planned: Planned, link: Link) -> NoisePrecisions | None:
    """If each part of its variance has a learned precision."""
    noise, names = planned.sums[link].noise, sorted(link.likelihood.parents)
    if noise is None or noise.intervals or noise.places.shape[1] != len(names):
        return None
    ends = accumulate((planned.priors[name].mean.numel() for name in names), initial=0)
    return NoisePrecisions(noise, [slice(*span) for span in pairwise(ends)])


def _shapes(belief: Any) -> list[tuple[int, ...]]:
    """Those of a Gaussian's mean and covariance, or of a precision's shape and rate."""
    return [tuple(getattr(belief, field.name).shape) for field in fields(belief)[:2]]


def _tensor(numbers: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(numbers.reshape(shape).copy())
