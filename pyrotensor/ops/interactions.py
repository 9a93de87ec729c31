"""What a row learns from the uncertainty of the factors that it multiplies.

With f = a.x + c, an entry's site sees only E[a], so it says nothing along a spare component, where that is 0.
But the row also adds x' Cov[a] x to f's variance. One more Gaussian site for each row stands for that.
"""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.moments import Block
from pyrotensor.ops.predictor import Moments, Predictor


class Spread(NamedTuple):
    """Sums over each row's entries of weight Var[a.x + c] / 2, as functions of the row x.

    log Z has the slope (alpha^2 - beta) / 2 in f's variance. The weight is beta, which is the square that the
    cavity has `expected` of alpha, or the square that was `found`.
    """

    expected: Message
    found: Message


class Product(NamedTuple):
    """Its latents that have a row for each label, and the most that share one summed index.

    Those `ways` are the count of modes for CP, and 1 for Tucker, where only the core joins the tables.
    """

    tables: Sequence[Hashable]
    ways: int


class Interactions:
    """The sites of one predictor's factors, one for each row.

    A site's shift is log Z's slope in the row, which the entries' own sites leave out. That is right to first
    order in the joint variance, so it fades where the rows are too uncertain for an expansion.

    By that expansion its precision would be 0 on average: EP takes the entries' errors to be independent, and
    so can take a spare component for noise. But the entries share their rows. Where the data fix those, the
    tables that share a component share out the variational precision, sum beta Cov[a]. Where its prior holds
    one of them EP is right, so that is scaled by the least share of a row that any table has `learned`.
    """

    def __init__(self) -> None:
        self.sites: dict[Hashable, Message] = {}
        self.learned: dict[Hashable, Tensor] = {}  # the share of a row's precision due to its entries

    def refit(
        self,
        name: Hashable,
        product: Product,
        belief: Block,
        spread: Spread,
        own: Message,
        step: float,
    ) -> Message:
        """Move a factor's sites a `step`, and multiply them by the product of its entries' `own`."""
        (rows, d), covariance = belief.mean.shape, cast(Tensor, belief.covariance)
        if dispatch.suits(covariance) and not shards.active():
            parts = [(belief.mean, covariance), *((each.precision, each.shift) for each in (*spread, own))]
            arrays = [tuple(dispatch.array(x).reshape(rows, -1) for x in part) for part in parts]
            precision, shift = map(torch.from_numpy, self.refit_arrays(name, product, arrays, step))
            return Message(precision.view(rows, d, d), shift)
        (expected, found), old = (each.over_processes() for each in spread), self.sites.get(name, own * 0.0)

        def trace(message: Message) -> Tensor:
            return (message.precision * covariance).sum((1, 2))

        learned = (shards.total(trace(own))[0] + trace(old)).clamp(0, d)
        self.learned[name] = learned.sum() / (d * learned.count_nonzero().clamp(min=1))
        excess, fading = found + expected * -1.0, 1 / (1 + trace(expected + found).square() / 4)
        slope = (matvec(excess.precision, belief.mean) - excess.shift) * fading[:, None]
        new = expected * self._share(name, product)
        self.sites[name] = old * (1 - step) + Message(new.precision, new.shift + slope) * step
        return own + self.sites[name] * (1 / shards.processes())

    def refit_arrays(
        self, name: Hashable, product: Product, arrays: Sequence[Any], step: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same in compiled loops. `arrays` has a pair for the belief, both of the spread, and `own`."""
        (means, covariances), _, found, own = arrays
        if name not in self.sites:
            self.sites[name] = Message(*(torch.from_numpy(np.zeros_like(part)) for part in own))
        sites = self.sites[name].precision.numpy(), self.sites[name].shift.numpy()
        d, loops = covariances.shape[1] // means.shape[1], compiled.interaction_loops
        self.learned[name] = torch.tensor(
            loops.learned(covariances, own[0], sites[0], d), dtype=torch.float64
        )
        loops.refit(*arrays, sites, float(self._share(name, product)), step)
        return found

    def _share(self, name: Hashable, product: Product) -> Tensor:
        known = [self.learned[each] for each in product.tables if each in self.learned]
        return reduce(torch.minimum, known or [self.learned[name]]) / product.ways


def spread_of(predictor: Predictor, name: str, f: Moments, precision: Tensor, shift: Tensor) -> Spread:
    """That of a block under the `predictor`'s beliefs. `f` has the cavities' moments."""
    if (spread := _in_one_loop(predictor, name, f, precision, shift)) is not None:
        return spread
    holders = predictor.holders(name)
    terms = [term for term in predictor.terms if any(term.axes.keys() & each.axes.keys() for each in holders)]
    certain = {n: b if b.covariance is None else b.certain() for n, b in predictor.blocks.items()}
    zero = f.mean.new_zeros(())
    whole, at_means = (
        Predictor(terms, zero.expand(predictor.count), blocks, predictor.dense)
        for blocks in (predictor.blocks, certain)
    )

    def summed(weights: Tensor) -> Message:
        if len(terms) == 1:
            matrices = whole.precision(name, weights) - at_means.precision(name, weights)
            return Message(matrices, matrices.new_zeros(matrices.shape[:2]))
        return whole.message(name, weights, 0 * weights) + at_means.message(name, weights, 0 * weights) * -1.0

    share = (1 + precision * f.variance).reciprocal_()
    return Spread(summed(share * precision), summed((share * (shift - precision * f.mean)).square_()))


def _in_one_loop(
    predictor: Predictor, name: str, f: Moments, precision: Tensor, shift: Tensor
) -> Spread | None:
    term, block = predictor.holders(name)[0], predictor.blocks[name]
    (rows, d), others = block.mean.shape, [predictor.blocks[each] for each in term.axes if each != name]
    if (
        predictor.count < dispatch.MANY
        or d > dispatch.SMALL
        or not all(dispatch.is_plain(each.mean) for each in (block, *others))
        or any(term.letters(x) != term.letters(name) or len(predictor.holders(x)) > 1 for x in term.axes)
    ):
        return None
    slope = (
        tuple(dispatch.array(x.mean[:1] if x.is_shared else x.mean) for x in others),
        tuple(
            dispatch.array(x.mean.new_empty(0, 0, 0) if x.covariance is None else x.covariance)
            for x in others
        ),
        tuple(dispatch.rows(x.index) for x in others),
    )
    sums = [dispatch.zeros(block.mean, rows, d, d).numpy() for _ in Spread._fields]
    arguments = slope, (f.mean.numpy(), f.variance.numpy()), dispatch.natural(precision, shift), (0,) * d
    work = (len(others) + 2) * d * d
    dispatch.sum_up(compiled.interaction_loops.spread, arguments, block.index, sums, predictor.count, work)
    return Spread(*(Message(torch.from_numpy(each), torch.zeros_like(block.mean)) for each in sums))
