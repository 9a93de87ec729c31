"""A sum of contractions of Gaussian blocks: its moments, and what its entries say about one block."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

import torch
from torch import Tensor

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

    A term's moments are kept until one of its blocks is replaced.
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
        total = self.offset.clone()
        for term in self.terms:
            total += self._mean(term)
        return total

    def variance(self) -> Tensor:
        """Var[f], per entry. It is exact."""
        total = torch.zeros_like(self.offset)
        for term, other in combinations_with_replacement(self.terms, 2):
            if shared(term, other, self.blocks):
                total.add_(self._covariance(term, other), alpha=1 if term is other else 2)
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
        message = Message(block.mean.new_zeros(rows, d, d), block.mean.new_zeros(rows, d))

        def weighted_sum(operands: list[Operand], out: str) -> Tensor:
            if precision.numel() == 1:
                return per_row(operands, out, self.count, block.index).mul_(precision.reshape(()))
            return per_row([*operands, Operand(precision, "n")], out, self.count, block.index)

        for term in (term for term in self.terms if name in term.axes):
            independent = self.offset.clone()
            for other in self.terms:
                if not shared(term, other, self.blocks):
                    independent += self._mean(other)
                    continue
                packed = packable(term, self.blocks) if other is term else ""
                operands, out = pair_operands(term, other, self.blocks, name, packed)
                if name in other.axes:
                    message.precision.add_(unpack(weighted_sum(operands, out), out, term, name, packed))
                else:
                    message.shift.sub_(weighted_sum(operands, out).reshape(rows, d))
            residual = Operand(torch.addcmul(shift, precision, independent, value=-1), "n")
            operands = [*mean_operands(term, self.blocks, name), residual]
            message.shift.add_(
                per_row(operands, term.letters(name), self.count, block.index).reshape(rows, d)
            )
        return message

    def _mean(self, term: Term) -> Tensor:
        if term not in self._means:
            self._means[term] = per_entry(mean_operands(term, self.blocks), "", self.count)
        return self._means[term]

    def _covariance(self, term: Term, other: Term) -> Tensor:
        if (term, other) not in self._covariances:
            total = -self._mean(term) * self._mean(other)
            for operands in pair_summands(term, other, self.blocks):
                total += per_entry(operands, "", self.count)
            self._covariances[term, other] = total
        return self._covariances[term, other]
