"""Moments of products of independent Gaussian blocks.

E[term] is the term's einsum over the blocks' means. E[term * other] is the same einsum with every
axis but the entry's doubled (a and A), over the second moments of the blocks that the two share.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import mul

import torch
from torch import Tensor

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.operands import Index, Operand, columns, triangle


@dataclass(frozen=True, eq=False)
class Term:
    """One product: the lower-case subscripts of each named block, and each subscript's size."""

    axes: Mapping[str, str]
    sizes: Mapping[str, int]

    def letters(self, name: str) -> str:
        return self.axes[name].removeprefix("n")

    def shape(self, name: str) -> list[int]:
        return [self.sizes[letter] for letter in self.letters(name)]


@dataclass(frozen=True, eq=False)
class Block:
    """A table of Gaussian rows, `mean` (rows, d) and `covariance` (rows, d, d), or of data (None).

    With a `widening` w it is a cavity: entry n has its own mean[n], and the covariance of its row
    plus w[n] w[n]'.
    """

    mean: Tensor
    covariance: Tensor | None = None
    index: Index | None = None
    widening: Tensor | None = None
    is_certain: bool = False  # its covariance is 0
    _second_moments: dict[object, Tensor] = field(default_factory=dict, init=False, repr=False)

    def certain(self) -> "Block":
        """The same means, with no variance."""
        assert self.covariance is not None
        zeros = self.covariance.new_zeros(()).expand_as(self.covariance)
        return replace(self, covariance=zeros, is_certain=True)

    @property
    def is_shared(self) -> bool:
        """Whether all entries read the same row."""
        return self.index is None and (len(self.mean) == 1 or self.mean.stride(0) == 0)

    @property
    def is_random(self) -> bool:
        return self.covariance is not None and not self.is_certain

    def gathered(self) -> "Block":
        """With a row for each entry, if it is a table."""
        if self.index is None:
            return replace(self, mean=self.mean[:1]) if self.is_shared and len(self.mean) > 1 else self
        rows = self.index.rows
        covariance = None if self.covariance is None else self.covariance.index_select(0, rows)
        in_order = Index(torch.arange(len(rows), device=rows.device), len(rows))
        return Block(self.mean.index_select(0, rows), covariance, in_order)

    def first_moment(self, axes: str, shape: list[int]) -> Operand:
        if self.index is not None and self.widening is None:
            return Operand(self.mean.reshape(-1, *shape), "n" + axes, self.index)
        if len(self.mean) == 1 or self.is_shared:
            return Operand(self.mean[0].reshape(shape), axes)
        return Operand(self.mean.reshape(-1, *shape), "n" + axes)

    def second_moment(self, axes: str, shape: list[int], packed: str) -> Operand:
        """E[x x'] over `axes`: the block's letters, then their doubles unless they are packed."""
        assert self.covariance is not None
        kept = "".join(axis for axis in axes if axis not in packed.upper())
        if self.widening is not None:
            table = pack(self.covariance.reshape(-1, *shape), axes, packed)
            return Operand(table, "n" + kept, self.index, (self.mean, self.widening))
        key = (axes, kept, *shape)
        if key not in self._second_moments:
            if len(axes) == 2 > len(kept) and dispatch.suits(self.covariance, self.mean):
                table = dispatch.empty(self.mean, len(self.mean), _packed_size(shape[0]))
                dispatch.on_matrices("second_moments", self.covariance, self.mean, table)
            else:
                moment = torch.addcmul(self.covariance, self.mean[:, :, None], self.mean[:, None, :])
                table = pack(moment.reshape(-1, *shape), axes, packed)
            self._second_moments[key] = table
        table = self._second_moments[key]
        return Operand(table, "n" + kept, self.index) if self.index else Operand(table[0], kept)


def product_moments(blocks: Sequence[Block]) -> tuple[Tensor, Tensor]:
    """The mean and the variance of the sum of the elementwise product of some `gathered` blocks."""
    if len(blocks) == 1 and (covariance := blocks[0].covariance) is not None:
        return blocks[0].mean.sum(1), covariance.sum((1, 2))
    seconds = []
    for block in blocks:
        square = block.mean[:, :, None] * block.mean[:, None]
        seconds.append(square if block.covariance is None else square + block.covariance)
    mean = reduce(mul, (block.mean for block in blocks)).sum(1)
    return mean, reduce(mul, seconds).sum((1, 2)) - mean.square()


def mean_operands(term: Term, blocks: Mapping[str, Block], without: str | None = None) -> list[Operand]:
    """The operands of E[term], or of E[d term / d block] for the block left out."""
    names = (name for name in term.axes if name != without)
    operands = [blocks[name].first_moment(term.letters(name), term.shape(name)) for name in names]
    if without is not None:
        operands += _ones(operands, term.letters(without), term.shape(without), blocks[without].mean)
    return operands


def shared(term: Term, other: Term, blocks: Mapping[str, Block]) -> list[str]:
    """The random blocks in both terms, which make the two correlated."""
    return [name for name in term.axes if name in other.axes and blocks[name].covariance is not None]


def pair_operands(
    term: Term, other: Term, blocks: Mapping[str, Block], without: str | None = None, packed: str = ""
) -> tuple[list[Operand], str]:
    """The operands of E[term * other] with a block left out of both, and that block's subscripts."""
    both = shared(term, other, blocks)
    operands, out, out_shape = [], "", []
    for name in dict.fromkeys([*term.axes, *other.axes]):
        sides = [(term.letters(name), term.shape(name))] if name in term.axes else []
        sides += [(other.letters(name).upper(), other.shape(name))] if name in other.axes else []
        axes, shape = "".join(side[0] for side in sides), [size for side in sides for size in side[1]]
        if name == without:
            out = "".join(axis for axis in axes if axis not in packed.upper())
            out_shape = [
                _packed_size(n) if a in packed else n for a, n in zip(axes, shape, strict=True) if a in out
            ]
        elif name in both and (packed or not (blocks[name].is_certain and blocks[name].is_shared)):
            operands.append(blocks[name].second_moment(axes, shape, packed))
        else:
            operands += [blocks[name].first_moment(*side) for side in sides]
    like = next(iter(blocks.values())).mean
    for letter in packed:
        if letter not in out:  # each entry off the diagonal stands for two
            row, column = triangle(term.sizes[letter], like.device)
            operands.append(Operand((row != column).to(like) + 1, letter))
    return operands + _ones(operands, out, out_shape, like), out


def pair_summands(
    term: Term, other: Term, blocks: Mapping[str, Block], packs: bool = True
) -> Iterator[list[Operand]]:
    """Products that sum to E[term * other].

    A cavity of a matrix, or of a block that all entries share, has the second moment V + m m' + w w'.
    Taking the three apart avoids a d x d matrix per entry, which for a Tucker core would be most of the work.
    """
    for name in shared(term, other, blocks):
        block = blocks[name]
        if block.widening is not None and (block.index is None or len(term.letters(name)) > 1):
            assert block.covariance is not None
            centred = Block(torch.zeros_like(block.covariance[:, 0]), block.covariance, block.index)
            for part in (centred, Block(block.mean), Block(block.widening)):
                yield from pair_summands(term, other, {**blocks, name: part}, packs)
            return
    packed = packable(term, blocks) if packs and term is other else ""
    yield pair_operands(term, other, blocks, packed=packed)[0]


def packable(term: Term, blocks: Mapping[str, Block]) -> str:
    """The letters for which E[term^2] needs only the upper triangle of the doubled axis (a, A).

    The second moment of a vector is symmetric in (a, A), so it sees only the symmetric part of
    whatever it is contracted with. That fails for two matrices that meet in the letter.
    """
    letters = ""
    for letter in term.sizes:
        holders = [name for name in term.axes if letter in term.letters(name)]
        matrices = sum(len(term.letters(name)) > 1 for name in holders)
        # Packing a cavity costs something for each entry, which only a core pays back.
        tables = all(
            blocks[name].covariance is not None
            and (blocks[name].widening is None or (matrices and term.letters(name) == letter))
            for name in holders
        )
        if tables and matrices <= 1:
            letters += letter
    return letters


def pack(moment: Tensor, axes: str, packed: str) -> Tensor:
    """Replace each packed pair of axes (a, A) of (rows, *axes) by its symmetric part's upper triangle."""
    axes = "n" + axes
    for letter in (letter for letter in packed if letter in axes):
        at, size = axes.index(letter), moment.shape[axes.index(letter)]
        flat = moment.movedim(axes.index(letter.upper()), at + 1).flatten(at, at + 1)
        row, column = triangle(size, moment.device)
        moment = columns(flat, at, row * size + column)
        if flat.dim() > 2:  # a vector's second moment is symmetric already
            moment = (moment + columns(flat, at, column * size + row)) / 2
        axes = axes.replace(letter.upper(), "")
    return moment


def unpack(sums: Tensor, out: str, term: Term, name: str, packed: str) -> Tensor:
    """Turn (rows, *out), as `pair_operands` names it for a block in both terms, into (rows, d, d)."""
    letters, axes = term.letters(name), "n" + out
    if len(letters) == 1 and letters == out and letters in packed:
        return symmetric(sums, term.sizes[letters])
    for letter in (letter for letter in letters if letter in packed):
        at, size = axes.index(letter), term.sizes[letter]
        sums = columns(sums, at, _positions(size, sums.device)).unflatten(at, (size, size))
        axes = axes.replace(letter, letter + letter.upper())
    if packed and axes != (in_order := "n" + letters + letters.upper()):
        sums = torch.einsum(f"{axes}->{in_order}", sums)
    d = math.prod(term.shape(name))
    return sums.reshape(-1, d, d)


def symmetric(triangles: Tensor, size: int) -> Tensor:
    """The matrices, (rows, size, size), that have these upper triangles."""
    positions = _positions(size, triangles.device)
    if size == 1 or not dispatch.suits(whole := triangles[:, :1, None].expand(-1, size, size)):
        return columns(triangles, 1, positions).unflatten(1, (size, size))
    whole = dispatch.empty(whole)
    dispatch.on_matrices("symmetric", whole, triangles, shared=[positions.view(size, size)])
    return whole


@lru_cache
@torch.inference_mode(False)
def _positions(size: int, device: torch.device) -> Tensor:
    """Where each number of a symmetric matrix is in its upper triangle."""
    row, column = triangle(size, device)
    position = row.new_empty(size, size)
    position[row, column] = position[column, row] = torch.arange(len(row), device=device)
    return position.flatten()


def _packed_size(size: int) -> int:
    return size * (size + 1) // 2


def _ones(operands: list[Operand], axes: str, shape: list[int], like: Tensor) -> list[Operand]:
    """Operands of ones, for the output's axes that no operand has, or for an empty product."""
    present = "".join(operand.axes for operand in operands)
    ones = [Operand(like.new_ones(n), a) for a, n in zip(axes, shape, strict=True) if a not in present]
    return ones if ones or operands else [Operand(like.new_ones(()), "")]
