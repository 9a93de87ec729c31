"""A plan's sum under Gaussian beliefs: its moments, and its entries' messages.

`ops/predictor.py` and `ops/sites.py` have the plain versions.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, interactions
from pyrotensor.ops.deferred import whole
from pyrotensor.ops.plan.contraction import Contraction, CoreContraction, core_places, padded
from pyrotensor.ops.plan.layout import Operand, Plan, Product, Sum
from pyrotensor.ops.plan.rows import Rows

Arrays = tuple[np.ndarray, np.ndarray]


class PlannedPredictor:
    """`tables` has each operand's first and second moments. `data` is the plan's vector.

    A product's own moments are kept until one of its tables changes.
    """

    def __init__(self, predictor: Sum, data: np.ndarray) -> None:
        self.sum, room = predictor, Plan()
        self.places = {  # which product an operand is in, and which of its operands it is
            operand: (j, k)
            for j, product in enumerate(predictor.products)
            for k, operand in enumerate(filter(None, [*product.operands, product.core]))
        }
        held = {operand: self._held(operand, room) for operand in self.places}
        values = room.vector()
        self.tables = {
            x: (one.table.within(values), two.table.within(values)) for x, (one, two) in held.items()
        }
        self.contractions = [_contractions(values, predictor, each, held) for each in predictor.products]
        self.terms = np.zeros((2, len(predictor.products) + 1, len(predictor)))  # the means and the variances
        self.terms[0, -1] = predictor.known
        self.f, self.summed = np.zeros((2, len(predictor))), set[int]()  # f's, and which are the terms' sums
        self.stale: tuple[set[int], set[int]] = set(), set()
        self.sources: dict[Operand, object] = {}  # what each latent's tables were last made from
        self.sent: int | None = None  # the product of the last message that came from the present Gaussian
        self.natural = np.zeros((2, len(predictor)))  # the likelihood's precision and shift in f
        for operand in (operand for operand in self.places if operand.mean is None):
            first, second = self.tables[operand]
            first[:, : operand.table.d] = operand.table.within(data)
            compiled.belief_loops.moments(first, second, first, second)

    def begin(self) -> None:
        """No rounding or overflow of the last sweep stays in f."""
        self.summed.clear()

    def replace(self, latent: Operand, rows: Rows, source: object) -> None:
        compiled.belief_loops.moments(*rows.padded, *self.tables[latent])
        self._changed(latent, source)

    def mean(self) -> Tensor:
        self._refresh(0)
        return torch.from_numpy(self.f[0].copy())

    def variance(self) -> Tensor:
        return torch.from_numpy(np.maximum(self.moments()[1], 0.0))

    def moments(self) -> np.ndarray:
        """The mean and the variance of f, in an array that a later call overwrites."""
        self._refresh(0)
        self._refresh(1)
        return self.f

    def hear(self, precision: Tensor, shift: Tensor) -> None:
        """The Gaussian in f from which the next messages come."""
        self.natural[0], self.natural[1] = precision.numpy(), whole(shift).numpy()
        self.sent = None

    def message(self, latent: Operand) -> Arrays:
        """With f = a.x + c, each row's sum of precision E[a a'], and of (shift - precision E[c]) E[a].

        Between two messages from one Gaussian, only the first one's latent may be replaced.
        """
        (j, k), (precision, shift) = self.places[latent], self.natural
        first, second = self.contractions[j]
        if self.stale[0] - {j} or 0 not in self.summed:  # its own product is no part of c
            self._refresh(0)
        follows, self.sent = self.sent == j, j
        pull = shift - precision * (self.f[0] - self.terms[0, j])
        return second.by_row(k, precision, follows), first.by_row(k, pull, follows)

    def _held(self, operand: Operand, room: Plan) -> tuple[Operand, Operand]:
        _, rows, d = operand.table
        first, second = (room.table(np.zeros((rows, size * padded(d)))) for size in (1, d))
        return Operand(first, operand.index), Operand(second, operand.index)

    def _changed(self, operand: Operand, source: object) -> None:
        self.sources[operand] = source
        for stale in self.stale:
            stale.add(self.places[operand][0])

    def _refresh(self, order: int) -> None:
        """The means, or then the variances. Where one product has changed, f's follows it."""
        stale, terms, f = self.stale[order], self.terms[order], self.f[order]
        follows = len(stale) == 1 and order in self.summed
        for j in stale:
            if follows:
                f -= terms[j]
            self.contractions[j][order].by_entry(terms[j])
            if order:
                terms[j] -= np.square(self.terms[0, j])
            if follows:
                f += terms[j]
        if not follows and (stale or order not in self.summed):
            np.add.reduce(terms, out=f)
        self.summed.add(order)
        stale.clear()


class CertainPredictor(PlannedPredictor):
    """It takes each latent to be at its mean."""

    def replace(self, latent: Operand, rows: Rows, source: object) -> None:
        compiled.belief_loops.moments(rows.padded[0], np.zeros_like(rows.padded[1]), *self.tables[latent])
        self._changed(latent, source)


class PlannedCavities(PlannedPredictor):
    """For elementwise products. Each entry has its own row of a latent's `tables`, which is its cavity."""

    def __init__(self, predictor: Sum, data: np.ndarray) -> None:
        super().__init__(predictor, data)
        count = len(predictor)
        self.ones, self.fitted = np.ones(count), set[Operand]()
        self.sites = {  # each entry's row, its site's direction, and that site's precision and shift
            x: (x.rows(count).astype(np.int64), np.zeros_like(tables[0]), np.zeros((count, 2)), *tables)
            for x, tables in self.tables.items()
            if x.mean is not None
        }
        self.work = np.zeros(max(first.shape[1] for first, _ in self.tables.values()))
        self.interactions, self.beliefs = interactions.Interactions(), dict[Operand, Rows]()
        self.indexes = {x: x.rows(count).astype(np.int32) for x in self.places}

    def replace(self, latent: Operand, rows: Rows, source: object) -> None:
        compiled.belief_loops.divide(*self.sites[latent], self.work, *rows.padded)
        self.beliefs[latent] = rows
        self._changed(latent, source)

    def refit(self, latent: Operand, step: float) -> Arrays:
        """Move a latent's sites a `step`, or the first time all the way, and return their product."""
        (j, k), (_, rows, d) = self.places[latent], latent.table
        slopes, step = self.contractions[j][0].by_row(k, self.ones), step if latent in self.fitted else 1.0
        message = np.zeros((rows, d * padded(d))), np.zeros((rows, padded(d)))
        compiled.belief_loops.refit(*self.sites[latent], slopes, self.moments(), self.natural, step, *message)
        self.fitted.add(latent)
        return self._interacted(latent, message, step) if len(self.sum.products[j].latents) > 1 else message

    def _interacted(self, latent: Operand, own: Arrays, step: float) -> Arrays:
        """The entries' `own` message, times the sites of `ops/interactions.py`."""
        product, (_, rows, d) = self.sum.products[self.places[latent][0]], latent.table
        others = [each for each in product.operands if each is not latent]
        tables = (self.beliefs[x].padded if x.mean else (self.tables[x][0], np.empty((0, 0))) for x in others)
        slope = *zip(*tables, strict=True), tuple(self.indexes[each] for each in others)
        sums, natural = np.zeros((2, rows, d, padded(d))), (*self.natural, self.ones)
        arguments = slope, tuple(self.moments()), natural, (0,) * 4, self.indexes[latent]
        compiled.interaction_loops.spread(*arguments, *sums, 0, len(self.sum))
        spread = zip(sums.reshape(2, rows, -1), np.zeros((2, rows, padded(d))), strict=True)
        arrays = self.beliefs[latent].padded, *spread, own
        labelled = [each for each in product.latents if each.index is not None]
        return self.interactions.refit_arrays(
            latent, interactions.Product(labelled, len(labelled) or 1), arrays, step
        )

    def _held(self, operand: Operand, room: Plan) -> tuple[Operand, Operand]:
        each = Operand(operand.table._replace(rows=len(self.sum)))
        return super()._held(operand if operand.mean is None else each, room)


def work_of(predictor: Sum) -> int:
    """About the numbers that a sweep's loops read."""

    def per_entry(product: Product) -> int:
        sizes = [each.table.d * padded(each.table.d) for each in product.operands]
        return (len(product.latents) + 1) * (math.prod(sizes) // min(sizes) if product.core else sum(sizes))

    return len(predictor) * sum(map(per_entry, predictor.products))


def _contractions(
    values: np.ndarray, predictor: Sum, product: Product, held: Mapping[Operand, tuple[Operand, Operand]]
) -> list[Contraction]:
    """That of a product's first moments, and that of its second ones."""
    orders = list(zip(*(held[each] for each in product.operands), strict=True))
    if product.core is None:
        return [Contraction(values, predictor, operands) for operands in orders]
    cores = held[product.core]
    places = core_places(cores[0].table.start, [each.table.d for each in product.operands])
    return [CoreContraction(values, predictor, *each) for each in zip(orders, cores, places, strict=True)]
