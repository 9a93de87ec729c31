"""From a factor graph to a plan. Whatever has no closed form in the loops is left to the plain sweep."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.base import Blocks
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.precision import Precisions
from pyrotensor.engine.tracing.record import unbroadcast
from pyrotensor.ops import shards
from pyrotensor.ops.moments import Term
from pyrotensor.ops.plan.layout import Noise, Operand, Parents, Plan, Product, Regression, Sum, Table

MOST_ENTRIES = 2**22  # beyond which the order of `ops/tiles.py` gains more than a plan does
MOST_SLOPES = 2**21  # numbers in the entries' slopes in a core
WIDEST = 128  # numbers in a row, beyond which LAPACK is faster
MOST_COEFFICIENTS, MOST_FEATURES = 2**10, 2**24  # of a regression, beyond which conjugate gradients are


def has_plan(graph: Graph) -> bool:
    """Whether each predictor is a sum of products of Gaussian rows, each of which is in only one of those.

    A dense array of Gaussian values has none, since matrix products are faster there.
    """
    held = [name for link in graph.links for term in link.linear.terms for name in term.axes]
    blocks = [graph.blocks[name] for name in graph.operands]
    return (
        graph.links[0].likelihood.y.is_cpu
        and not (shards.active() or graph.has_zeros or graph.points or graph.past)
        and graph.is_multilinear
        and all(held.count(name) == 1 for name in graph.operands)
        and all(x.is_gaussian and not x.is_tied and x.d <= WIDEST for x in blocks)
        and all(_is_small_regression(graph, x) for x in blocks if x.regressor)
        and not any(graph.children(name) for name in graph.operands)
        and all(link.linear.count <= MOST_ENTRIES and not link.linear.network_weights for link in graph.links)
        and all(_is_planned(term, link) for link in graph.links for term in link.linear.terms)
        and not (graph.is_gaussian and any(link.linear.dense is not None for link in graph.links))
    )


def plan_of(graph: Graph) -> "Planned | None":
    """The one that all who sweep the graph share, if it has any."""
    if Planned not in graph.kept:
        planned = Planned(graph) if has_plan(graph) else None
        lacks_a_regression = planned and any(graph.blocks[name].regressor for name in planned.unplanned)
        graph.kept[Planned] = None if lacks_a_regression else planned
    return cast(Planned | None, graph.kept[Planned])


def _is_small_regression(graph: Graph, rows: Blocks) -> bool:
    if (coefficients := graph.regression(rows.name)) is None or graph.children(rows.regressor) != [rows]:
        return False
    return coefficients.rows * rows.d <= MOST_COEFFICIENTS and coefficients.rows * rows.rows <= MOST_FEATURES


def _is_planned(term: Term, link: Link) -> bool:
    if len({term.letters(name) for name in term.axes}) == 1:
        return True
    core = _core_of(term)
    return core is not None and link.linear.count * math.prod(term.sizes.values()) <= MOST_SLOPES


def _core_of(term: Term) -> str | None:
    """The operand that all entries share, if each of its axes is that of one other operand."""
    core = max(term.axes, key=lambda name: len(term.letters(name)))
    others = sorted(term.letters(name) for name in term.axes if name != core)
    return core if "n" not in term.axes[core] and others == sorted(term.axes[core]) else None


class Planned:
    """A graph's `plan`. `places` has, for each latent that the loops hold, where its numbers lie.

    The `others` are parents that the plain sweep must update: those of the `unplanned` priors, and of the
    likelihoods whose `sums` have no noise.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.plan = graph, Plan()
        self.priors: dict[str, Belief] = {}
        for name in graph.sites:
            self.priors[name] = graph.prior(name, self.priors)
        self.places: dict[str, tuple[Table, int]] = {}  # and the step from one number to the next
        self.operands: dict[str, Operand] = {}
        self.unplanned: list[str] = []
        self.sums = {link: self._sum(link) for link in graph.links}
        for each in self.sums.values():
            self.plan.add(each)
        self.others = [name for name in graph.parents if name not in self.places]

    @property
    def work(self) -> int:
        """About the nanoseconds of a sweep, with what the plain rules add to the loops'."""
        work = self.plan.work + 100_000 * len(self.others)
        for intervals in (each.noise.intervals for each in self.sums.values() if each.noise):
            work += 50_000 + 70 * len(intervals.rows) if intervals else 0
        for link in (link for link, each in self.sums.items() if not each.noise):
            rows = 2 if link.likelihood.is_augmented else 3 + len(set(link.linear.indexes.values()))
            work += (rows + 2 * len(link.likelihood.parents)) * (80_000 + 25 * link.linear.count)
        return work

    def views(self, values: np.ndarray) -> dict[str, Tensor]:
        """Each of those latents, in its site's shape. They follow the vector as it changes."""
        flat = {name: table.within(values).ravel()[::step] for name, (table, step) in self.places.items()}
        return {name: torch.from_numpy(x).view(self.graph.sites[name].shape) for name, x in flat.items()}

    def write_priors(self, values: np.ndarray, beliefs: Known) -> None:
        """Those that are `unplanned`, given their parents' beliefs."""
        for name in self.unplanned:
            operand = self.operands[name]
            for table, part in zip(
                (operand.mean, operand.precision), self._prior(name, beliefs), strict=True
            ):
                cast(Table, table).within(values)[:] = part

    def _sum(self, link: Link) -> Sum:
        products = []
        for term in link.linear.terms:
            operands = {name: self._operand(name, link) for name in term.axes}
            if len({term.letters(name) for name in term.axes}) == 1:  # a factor of 1 needs no reading
                products.append(Product([x for name, x in operands.items() if not _is_one(name, link)]))
            else:
                core = cast(str, _core_of(term))
                by_letter = {term.letters(name): operand for name, operand in operands.items()}
                products.append(Product([by_letter[letter] for letter in term.axes[core]], operands[core]))
        return Sum(link.linear.offset.numpy(), products, self._noise(link), 1.0 if link.is_first else 0.01)

    def _operand(self, name: str, link: Link) -> Operand:
        if name in link.linear.data:
            block = link.linear.data[name]
            numbers = block.mean[:1] if block.is_shared else block.mean
            return Operand(self.plan.table(numbers.numpy()), block.index.array if block.index else None)
        index = link.linear.indexes[name]
        return self._latent(name, index.array if index else None, self._parents(name))

    def _latent(self, name: str, index: np.ndarray | None, parents: tuple[str, str] | None) -> Operand:
        latent = self.graph.blocks[name]
        table = self.plan.table(np.zeros((latent.rows, latent.d)))
        prior = self._prior(name, self.priors)
        if parents is not None:
            prior = tuple(part[:1] if (part == part[0]).all() else part for part in prior)
        mean, precision = map(self.plan.table, prior)
        operand, regression = Operand(table, index, mean, precision), None
        if parents is not None and latent.regressor:
            residuals, means = (self.plan.table(np.zeros((latent.rows, latent.d))) for _ in range(2))
            coefficients = self._latent(latent.regressor, None, None)
            design = latent.design.times(torch.eye(coefficients.table.rows, dtype=torch.float64)).numpy()
            regression = Regression(design, coefficients, replace(operand, table=residuals))
            operand = replace(operand, mean=means)
        self.operands[name], self.places[name] = operand, (table, 1)
        if parents is None:
            self.unplanned.append(name)
        elif any(parents):
            self._add_parents(Parents(operand, regression=regression), *parents)
        return operand

    def _prior(self, name: str, beliefs: Known) -> tuple[np.ndarray, ...]:
        """Each row's mean and precision."""
        message = self.graph.blocks[name].message(beliefs)
        precision = message.precision.numpy()
        mean = np.linalg.solve(precision, message.shift.numpy()[..., None])[..., 0]
        return mean, precision.reshape(len(precision), -1)

    def _parents(self, name: str) -> tuple[str, str] | None:
        """The latents, if any, that are the mean and the precision of all its rows. None if it has others."""
        graph, latent = self.graph, self.graph.blocks[name]
        if not (parents := latent.parents - {latent.regressor}):
            return None if latent.regressor else ("", "")
        if not all(
            self._is_only_for(parent, latent) and latent.is_conjugate_to(parent) for parent in parents
        ):
            return None
        means = [x for x in parents if x in graph.blocks and graph.blocks[x].is_gaussian]
        precisions = [x for x in parents if isinstance(graph.shared.get(x), Precisions)]
        probes = {x: _probe(self.priors[x], x in precisions) for x in (*means, *precisions)}
        mean, precision = self._prior(name, self.priors | probes)
        if len(means) > 1 or len(precisions) > 1 or probes.keys() != parents:
            return None
        for parent, probe in probes.items():
            value, found = probe.mean.numpy().ravel(), mean if parent in means else precision
            value = (
                np.diag(value).ravel() if value.size**2 == found.shape[1] and parent in precisions else value
            )
            if value.size != found.shape[1] or not np.allclose(found, value):
                return None
        is_shared = np.allclose(mean, mean[0]) and np.allclose(precision, precision[0])
        return ("".join(means), "".join(precisions)) if is_shared else None

    def _is_only_for(self, parent: str, child: Any) -> bool:
        graph = self.graph
        children = [
            *graph.children(parent),
            *(x.likelihood for x in graph.links if parent in x.likelihood.parents),
        ]
        return children == [child] and not graph.sites[parent].parents and parent not in graph.operands

    def _add_parents(self, parents: Parents, mean: str, precision: str) -> None:
        operand, d = parents.sharing, parents.child.table.d
        if mean:
            prior = self.graph.blocks[mean].message(self.priors)
            whole = torch.block_diag(*prior.precision).numpy()
            parents = replace(parents, precision=whole, shift=prior.shift.numpy().ravel())
            self.places[mean] = cast(Table, operand.mean)._replace(rows=1), 1
        if precision:
            belief: Any = self.priors[precision]
            rate = belief.rate.numpy().reshape((d, d) if belief.is_matrix else d)
            parents = replace(parents, shape=belief.shape.numpy().ravel(), rate=rate)
            self.places[precision] = (
                cast(Table, operand.precision)._replace(rows=1),
                1 if belief.is_matrix else d + 1,
            )
        self.plan.parents.append(parents)

    def _noise(self, link: Link) -> Noise | None:
        """If it is Gaussian, and its variance is a known one plus multiples of one over Gamma precisions."""
        likelihood, count = link.likelihood, link.linear.count
        names = sorted(likelihood.parents)
        is_gamma = all(isinstance(self.graph.shared.get(name), Precisions) for name in names)
        is_gaussian = likelihood.is_gaussian or likelihood.intervals is not None
        if not (is_gaussian and is_gamma and all(self._is_only_for(x, likelihood) for x in names)):
            return None

        def variance(**given: Tensor) -> np.ndarray:
            endless = {name: torch.full_like(self.priors[name].mean, math.inf) for name in names}
            return np.broadcast_to(likelihood.variance(endless | given).numpy(), count)

        known, multiples, places, probes, size = variance(), [], [], {}, 0
        for name in names:
            ones = torch.ones_like(self.priors[name].mean)
            multiples.append(multiple := variance(**{name: ones}) - known)
            numbered = variance(**{name: 1 / ones.flatten().cumsum(0).view_as(ones)}) - known
            place = np.nan_to_num(np.round(numbered / multiple.clip(min=1e-300)) - 1).clip(
                0, ones.numel() - 1
            )
            places.append(size + place.astype(np.int32))
            probes[name], size = _probe(self.priors[name], True).mean, size + ones.numel()
        if known.any():
            multiples, places = [*multiples, known], [*places, np.full(count, size, np.int32)]
        first = np.concatenate([*(probe.numpy().ravel() for probe in probes.values()), [1.0]])
        weights = np.broadcast_to(likelihood.weight.numpy(), count)
        is_sum = np.allclose(
            sum(x / first[at] for x, at in zip(multiples, places, strict=True)), variance(**probes)
        )
        if not (is_sum and np.min(multiples) > 0 and (len(places) == 1 or (weights**2 == weights).all())):
            return None
        table, priors = self.plan.table(np.ones((1, size + 1))), [cast(Any, self.priors[x]) for x in names]
        start = table.start
        for name, probe in probes.items():
            self.places[name], start = (Table(start, 1, probe.numel()), 1), start + probe.numel()
        shapes, rates = (
            np.concatenate([[], *(getattr(x, part).numpy().ravel() for x in priors)])
            for part in ("shape", "rate")
        )
        data = np.stack([likelihood.y.numpy(), weights, *multiples], 1)
        return Noise(data, np.stack(places, 1), table, shapes, rates, likelihood.intervals)


def _is_one(name: str, link: Link) -> bool:
    block = link.linear.data.get(name)
    return block is not None and bool((unbroadcast(block.mean) == 1).all())


def _probe(prior: Any, is_precision: bool) -> Belief:
    """A draw whose numbers all differ."""
    value = torch.linspace(1.1, 1.9, prior.mean.numel(), dtype=torch.float64).view_as(prior.mean)
    return prior.drawn(
        value @ value.mT + torch.eye(value.shape[-1]) if is_precision and prior.is_matrix else value
    )
