"""A sum of contractions of Gaussian blocks: its moments, and what its entries say about one block."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from operator import add

import torch
from torch import Tensor

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.einsum import per_entry, per_row
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.moments import (
    Block,
    Term,
    mean_operands,
    packable,
    pair_operands,
    pair_summands,
    shared,
    unpack,
)
from pyrotensor.ops.operands import Operand


class Predictor:
    """f = offset + the sum of `terms`, for each entry. `offset` has one value per entry.

    A term's moments are kept until one of its blocks is replaced, but not the variances of millions.
    """

    def __init__(self, terms: Sequence[Term], offset: Tensor, blocks: Mapping[str, Block]) -> None:
        self.terms = terms
        self.offset = offset
        self.blocks = dict(blocks)
        self.count = len(offset)
        self._means: dict[Term, Tensor] = {}
        self._covariances: dict[tuple[Term, Term], Tensor] = {}

    def replace(self, name: str, block: Block) -> None:
        self.blocks[name] = block
        self._means = {term: mean for term, mean in self._means.items() if name not in term.axes}
        self._covariances = {
            pair: value for pair, value in self._covariances.items() if all(name not in t.axes for t in pair)
        }

    def mean(self) -> Tensor:
        """E[f], per entry."""
        return self._sum(self.terms)

    def variance(self) -> Tensor:
        """Var[f], per entry. It is exact."""
        total = dispatch.zeros(self.offset, self.count)
        for term, other in combinations_with_replacement(self.terms, 2):
            if shared(term, other, self.blocks):
                total.add_(self._covariance(term, other), alpha=1 if term is other else 2)
                if self.count >= dispatch.HUGE:
                    self._covariances.clear()
        return total.clamp_(min=0)

    def gradient(self, name: str) -> Tensor:
        """E[df/dx] for the block x, of shape (entries, d)."""
        parts = [
            per_entry(mean_operands(term, self.blocks, name), term.letters(name), self.count).reshape(
                self.count, -1
            )
            for term in self.terms
            if name in term.axes
        ]
        return sum(parts[1:], parts[0])

    def message(self, name: str, precision: Tensor, shift: Tensor) -> Message:
        """What exp(shift f - precision f^2 / 2) says about each row of a block, averaged over the others.

        With f = a.x + c, that is L = sum precision E[a a'] and h = sum shift E[a] - precision E[a c].
        `precision` is one number, or one per entry.
        """
        block = self.blocks[name]
        rows, d = block.mean.shape
        precisions, shifts, same = [], [], precision.numel() == 1

        def weighted_sum(operands: list[Operand], out: str) -> Tensor:
            if same:
                return per_row(operands, out, self.count, block.index).mul_(precision.reshape(()))
            return per_row([*operands, Operand(precision, "n")], out, self.count, block.index)

        for term in (term for term in self.terms if name in term.axes):
            related = [other for other in self.terms if shared(term, other, self.blocks)]
            for other in related:
                packed = packable(term, self.blocks) if other is term else ""
                operands, out = pair_operands(term, other, self.blocks, name, packed)
                if name in other.axes:
                    precisions.append(unpack(weighted_sum(operands, out), out, term, name, packed))
                else:
                    shifts.append(-weighted_sum(operands, out).reshape(rows, d))
            rest = self._sum([other for other in self.terms if other not in related])
            residual = torch.addcmul(shift, precision, rest, value=-1, out=rest)
            operands = [*mean_operands(term, self.blocks, name), Operand(residual, "n")]
            shifts.append(per_row(operands, term.letters(name), self.count, block.index).reshape(rows, d))
        return Message(reduce(add, precisions), reduce(add, shifts))

    def _sum(self, terms: Sequence[Term]) -> Tensor:
        """The offset plus the means of some terms, in a tensor of its own."""
        return dispatch.total([self.offset, *map(self._mean, terms)])

    def _mean(self, term: Term) -> Tensor:
        if term not in self._means:
            self._means[term] = per_entry(mean_operands(term, self.blocks), "", self.count)
        return self._means[term]

    def _covariance(self, term: Term, other: Term) -> Tensor:
        if (term, other) not in self._covariances:
            products = (
                per_entry(product, "", self.count) for product in pair_summands(term, other, self.blocks)
            )
            total = reduce(Tensor.add_, products)
            self._covariances[term, other] = total.addcmul_(self._mean(term), self._mean(other), value=-1)
        return self._covariances[term, other]
