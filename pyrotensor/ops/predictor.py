"""A sum of contractions of Gaussian blocks: its moments, and what its entries say about one block."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement, product
from operator import add

import torch
from torch import Tensor

from pyrotensor.ops import einsum
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.deferred import Multiple
from pyrotensor.ops.dense import Dense
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.kronecker import KroneckerMessage
from pyrotensor.ops.moments import (
    Block,
    Term,
    mean_operands,
    packable,
    pair_operands,
    pair_summands,
    product_moments,
    shared,
    unpack,
)
from pyrotensor.ops.operands import Index, Operand

FEW = 2**18  # numbers in the covariances of some entries' rows, up to which they are gathered whole


class Moments:
    """The mean and the variance of f, for each entry. If f `is_certain`, its variance is one 0."""

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.mean, self.variance, self.is_certain = mean, variance, variance.dim() == 0

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.mean, self.variance))

    def squares(self, y: Tensor) -> Tensor:
        """The sum of E[(y - f)^2] over the entries."""
        return (residuals := y - self.mean) @ residuals + self.variance.sum()


class PredictorMoments(Moments):
    """Each is worked out when it is first asked for. Gaussian noise needs only the `squares`."""

    def __init__(self, predictor: "Predictor", is_certain: bool = False) -> None:
        self.predictor, self.is_certain = predictor, is_certain
        self._squares: tuple[Tensor, Tensor] | None = None

    @cached_property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self.predictor.mean()

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.predictor.offset.new_zeros(()) if self.is_certain else self.predictor.variance()

    def squares(self, y: Tensor) -> Tensor:
        if not self.predictor.is_multilinear:
            return super().squares(y)
        if self._squares is None or self._squares[0] is not y:
            self._squares = y, self.predictor.squares(y)
        return self._squares[1]


class Predictor:
    """f = offset + the sum of `terms`, for each entry. `offset` has one value per entry.

    A term's moments are kept until one of its blocks changes, but not the variances of millions. Where the
    entries fill much of an array, sums over them go through that, which is `dense`.
    """

    is_multilinear = True

    def __init__(
        self, terms: Sequence[Term], offset: Tensor, blocks: Mapping[str, Block], dense: Dense | None = None
    ) -> None:
        self.terms, self.offset, self.blocks, self.dense = terms, offset, dict(blocks), dense
        self.count = len(offset)
        self._addends: dict[Term, Operand] = {}
        self._covariances: dict[tuple[Term, Term], Tensor] = {}
        self._sent: dict[Term, tuple[str, Tensor, Tensor]] = {}  # a block, its sum k E[a a'], and the one k

    def replace(self, name: str, block: Block) -> None:
        self.blocks[name] = block
        self._addends = {term: mean for term, mean in self._addends.items() if name not in term.axes}
        self._sent = {t: sent for t, sent in self._sent.items() if name not in t.axes or name == sent[0]}
        self._covariances = {
            pair: value for pair, value in self._covariances.items() if all(name not in t.axes for t in pair)
        }

    def holders(self, name: str) -> list[Term]:
        return [term for term in self.terms if name in term.axes]

    def mean(self) -> Tensor:
        """E[f], per entry, in a tensor of its own."""
        return self._residuals(self.terms, self.offset.new_full((), -1), self.offset.new_zeros(()))

    def slopes(self, precision: Tensor, shift: Tensor) -> Tensor:
        """Those of shift f - precision f^2 / 2, at E[f]."""
        if self.is_multilinear:
            return self._residuals(self.terms, precision, shift)
        return shift - precision * self.mean()

    def variance(self) -> Tensor:
        """Var[f], per entry. It is exact."""
        total = dispatch.zeros(self.offset, self.count)
        for term, other in self._correlated():
            total.add_(self._covariance(term, other), alpha=1 if term is other else 2)
            if self.count >= 8 * dispatch.HUGE:
                self._covariances.clear()
        return total.clamp_(min=0)

    def marginals(self) -> tuple[Tensor, Tensor]:
        """`mean` and `variance`, at a cost that follows the entries where the tables are longer."""
        widest = max((block.mean.shape[1] for block in self.blocks.values() if block.index), default=1)
        is_correlated = any(len(self.holders(name)) > 1 for name in self.blocks)
        if not self.is_multilinear or is_correlated or self.count * widest**2 > FEW:
            return self.mean(), self.variance()
        mean, variance = self.offset.clone(), torch.zeros_like(self.offset)
        few = {name: block.gathered() for name, block in self.blocks.items()}
        for term in self.terms:
            if len({term.letters(name) for name in term.axes}) > 1:
                alone = Predictor([term], torch.zeros_like(mean), few)
                first, spread = alone.mean(), alone.variance()
            else:
                first, spread = product_moments([few[name] for name in term.axes])
            mean, variance = mean + first, variance + spread
        return mean, variance.clamp_(min=0)

    def squares(self, y: Tensor) -> Tensor:
        """The sum of E[(y - f)^2] over the entries."""
        if self.dense is not None and not self.offset.stride(0):
            return self._expanded_squares(self.dense, y)
        total = (residuals := self._residuals(self.terms, y.new_ones(()), y)) @ residuals
        for term, other in self._correlated():
            total += (1 if term is other else 2) * self._summed_covariance(term, other)
        return total

    def gradient(self, name: str) -> Tensor:
        """E[df/dx] for the block x, of shape (entries, d)."""
        parts = (
            self._per_entry(mean_operands(term, self.blocks, name), term.letters(name))
            for term in self.holders(name)
        )
        return reduce(add, (part.reshape(self.count, -1) for part in parts))

    def message(self, name: str, precision: Tensor, shift: Tensor) -> Message:
        """What exp(shift f - precision f^2 / 2) says about each row of a block, averaged over the others.

        With f = a.x + c, that is L = sum precision E[a a'] and h = sum shift E[a] - precision E[a c].
        `precision` is one number, or one per entry.
        """
        holders = self.holders(name)
        if (message := self._in_one_loop(name, precision, shift)) is None:
            shifts = reduce(add, (self._shift(t, name, precision, shift) for t in holders))
            if parts := self._kronecker_parts(name, precision):
                message = KroneckerMessage.of(parts, shifts)
            else:
                message = Message(self.precision(name, precision), shifts)
        if len(holders) == 1 and precision.numel() == 1 and dispatch.known_true(precision > 0):
            self._sent[holders[0]] = name, message.precision, precision.reshape(())
        return message

    def precision(self, name: str, precision: Tensor) -> Tensor:
        """That of `message`."""
        parts, index = [], self.blocks[name].index
        for term, other in product(self.holders(name), repeat=2):
            packed = packable(term, self.blocks) if other is term and not self._is_whole(precision) else ""
            operands, out = pair_operands(term, other, self.blocks, name, packed)
            sums = self._per_row([*operands, _numbers(precision)], out, index)
            parts.append(unpack(sums, out, term, name, packed))
        return reduce(add, parts)

    def _kronecker_parts(self, name: str, precision: Tensor) -> list[Tensor] | None:
        """Those of a core's `precision`, if each of its letters meets one axis of a whole array."""
        term, *others = self.holders(name)
        is_core = self.blocks[name].is_shared and len(term.letters(name)) > 1
        if self.dense is None or others or not is_core or not self._is_whole(precision):
            return None
        operands = [*pair_operands(term, term, self.blocks, name)[0], _numbers(precision)]
        return self.dense.grams(operands, term.letters(name))

    def _shift(self, term: Term, name: str, precision: Tensor, shift: Tensor) -> Tensor:
        """One term's part of that of `message`.

        Terms that share no block with it go into each entry's residual. An array's sums are cheaper still.
        """
        block, slope = self.blocks[name], mean_operands(term, self.blocks, name)
        related = [other for other in self.terms if self.dense or shared(term, other, self.blocks)]
        if self.dense is None:
            shift = self._residuals([other for other in self.terms if other not in related], precision, shift)
        total = self._per_row([*slope, _numbers(shift)], term.letters(name), block.index)
        products = [
            pair_operands(term, other, self.blocks, name)[0] for other in related if name not in other.axes
        ]
        if self.dense is not None and (self.offset.stride(0) or self.offset[0]):
            products.append([*slope, _numbers(self.offset)])
        for operands in products:
            total = total - self._per_row([*operands, _numbers(precision)], term.letters(name), block.index)
        return total.reshape(block.mean.shape)

    def _in_one_loop(self, name: str, precision: Tensor, shift: Tensor) -> Message | None:
        """`message`, where no other term shares a block with this one's. If a is certain, a a' is enough."""
        block, (term, *others) = self.blocks[name], self.holders(name)
        rest = [other for other in self.terms if other is not term]
        if self.dense or others or self.count < dispatch.MANY:
            return None
        slope = mean_operands(term, self.blocks, name)
        is_elementwise = all(op.axes.removeprefix("n") == term.letters(name) for op in slope)
        if not is_elementwise or any(shared(term, other, self.blocks) for other in rest):
            return None
        is_certain = self._has_certain_slope(term, name)
        sums = dispatch.message(
            slope, self._sum(rest), (precision, shift), block.mean.shape, block.index, self.count, is_certain
        )
        return Message(sums[0] if is_certain else self.precision(name, precision), sums[1]) if sums else None

    def _has_certain_slope(self, term: Term, name: str) -> bool:
        return not any(self.blocks[other].is_random for other in term.axes if other != name)

    def _expanded_squares(self, dense: Dense, y: Tensor) -> Tensor:
        """As y y - 2 y f + f f, none of which needs f in each cell."""
        means, offset = [mean_operands(term, self.blocks) for term in self.terms], _numbers(self.offset)
        total, parts = dense.squares(y), [(-2.0, [*operands, _numbers(y)]) for operands in means]
        if offset.table:
            parts += [(-2.0, [offset, _numbers(y)]), (1.0, [offset, offset])]
            parts += [(2.0, [*operands, offset]) for operands in means]
        for term, other in combinations_with_replacement(self.terms, 2):
            if term is other and term in self._sent:
                total = total + self._sent_variance(term) + self._sent_square(term)
            else:
                summands = pair_summands(term, other, self.blocks, packs=dense.positions is not None)
                parts += [(1.0 if term is other else 2.0, operands) for operands in summands]
        sums = (times * self._per_row(operands, "", None)[0] for times, operands in parts)
        return sum(sums, total).clamp(min=0)

    def _summed_covariance(self, term: Term, other: Term) -> Tensor:
        """A term's last message holds its second moment, summed over each row's entries."""
        if term is not other or term not in self._sent:
            return self._covariance(term, other).sum()
        total = self._sent_variance(term)
        if self._has_certain_slope(term, self._sent[term][0]):
            return total
        mean = self._mean(term)
        return (total + self._sent_square(term) - mean @ mean).clamp(min=0)

    def _sent_variance(self, term: Term) -> Tensor:
        """The part of the sum of E[term^2] that is due to the covariances of its last message's block."""
        name, sums, precision = self._sent[term]
        covariance = self.blocks[name].covariance
        assert covariance is not None
        return sums.flatten() @ covariance.flatten() / precision

    def _sent_square(self, term: Term) -> Tensor:
        """The rest, which is due to its means."""
        name, sums, precision = self._sent[term]
        mean = self.blocks[name].mean
        return matvec(sums, mean).flatten() @ mean.flatten() / precision

    def _is_whole(self, precision: Tensor) -> bool:
        """Whether its sums are products of each axis's own. Packing those would cost more than it saves."""
        return self.dense is not None and self.dense.positions is None and precision.numel() == 1

    def _correlated(self) -> list[tuple[Term, Term]]:
        pairs = combinations_with_replacement(self.terms, 2)
        return [pair for pair in pairs if any(self.blocks[n].is_random for n in shared(*pair, self.blocks))]

    def _residuals(self, terms: Sequence[Term], precision: Tensor, shift: Tensor) -> Tensor:
        """`shift` less `precision` times the offset and the means of some terms, in a tensor of its own."""
        if self.dense is None:
            if (found := dispatch.residuals(self._sum(terms), precision, shift, self.count)) is not None:
                return found
        else:
            products = [[_numbers(self.offset)], *(mean_operands(term, self.blocks) for term in terms)]
            if all(map(self.dense.takes, products)):
                total = self.dense.total(products).mul_(-precision)
                if isinstance(shift, Multiple):
                    return total.addcmul_(shift.values_, shift.factor)
                return total.add_(shift)
        return torch.addcmul(shift, precision, sum(map(self._mean, terms), self.offset), value=-1)

    def _sum(self, terms: Sequence[Term]) -> list[Operand]:
        return [_numbers(self.offset), *map(self._addend, terms)]

    def _addend(self, term: Term) -> Operand:
        """A term's mean: one number, one for each row of a table, or one for each entry."""
        if term in self._addends:
            return self._addends[term]
        operands = mean_operands(term, self.blocks)
        if not any("n" in op.axes for op in operands):
            addend = Operand(einsum.contracted([(op.table, op.axes) for op in operands], ""), "")
        elif len(operands) == 1 and operands[0].axes == "n":
            addend = operands[0]
        else:
            addend = Operand(self._per_entry(operands, ""), "n")
        if self.dense is None:  # which would hold as much again as the array
            self._addends[term] = addend
        return addend

    def _mean(self, term: Term) -> Tensor:
        addend = self._addend(term)
        if self.dense is not None and addend.index is not None:
            return self._per_entry([addend], "")
        return addend.take(slice(None)).expand(self.count)

    def _covariance(self, term: Term, other: Term) -> Tensor:
        if (term, other) not in self._covariances:
            summands = pair_summands(term, other, self.blocks)
            second = reduce(add, (self._per_entry(operands, "") for operands in summands))
            self._covariances[term, other] = second.addcmul(self._mean(term), self._mean(other), value=-1)
        return self._covariances[term, other]

    def _per_entry(self, operands: Sequence[Operand], out: str) -> Tensor:
        if not any("n" in op.axes for op in operands):
            each = einsum.contracted([(op.table, op.axes) for op in operands], out)
            return each.expand(self.count, *each.shape)
        if self.dense is not None and not out and self.dense.takes(operands):
            return self.dense.total([operands])
        return einsum.per_entry(operands, out, self.count)

    def _per_row(self, operands: Sequence[Operand], out: str, index: Index | None) -> Tensor:
        if self.dense is not None and self.dense.takes(operands):
            return self.dense.per_row(operands, out, index)
        return einsum.per_row(operands, out, self.count, index)


def _numbers(numbers: Tensor) -> Operand:
    """One for each entry, or one for all."""
    if numbers.numel() == 1 or numbers.stride() == (0,):
        return Operand(numbers.reshape(-1)[0], "")
    return Operand(numbers, "n")
