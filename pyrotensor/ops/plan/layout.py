"""A plan: where each number of a model lies in one vector, and which of them each entry reads.

The plain sweep spends milliseconds on finding that out again for each block. A plan does so once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

SPARE = 4  # numbers after the last table, since the loops read four at a time


class Table(NamedTuple):
    """So many `rows` of `d` numbers, from the `start` of the vector."""

    start: int
    rows: int
    d: int

    def within(self, values: np.ndarray) -> np.ndarray:
        return values[self.start : self.start + self.rows * self.d].reshape(self.rows, self.d)


@dataclass(frozen=True, eq=False)
class Operand:
    """A table, and the row that each entry reads. With no `index` that is its own, or the only one.

    A latent's prior has a `mean` and a flattened `precision`, for each row or for all. Data have neither.
    """

    table: Table
    index: np.ndarray | None = None
    mean: Table | None = None
    precision: Table | None = None

    def rows(self, count: int) -> np.ndarray:
        return self.index if self.index is not None else np.arange(count) * (self.table.rows > 1)

    def starts(self, count: int) -> np.ndarray:
        """Where each entry's row begins."""
        return (self.table.start + self.table.d * self.rows(count)).astype(np.int32)

    def within(self, values: np.ndarray) -> list[np.ndarray]:
        """A latent's rows, and their priors' means and precisions."""
        assert self.mean is not None and self.precision is not None
        return [part.within(values) for part in (self.table, self.mean, self.precision)]

    @property
    def numbers(self) -> list[int]:
        """For the loops: where a latent's rows, means and precisions start, and the step of each."""
        assert self.mean is not None and self.precision is not None
        parts = [(part.start, part.d * (part.rows > 1)) for part in (self.mean, self.precision)]
        return [self.table.start, self.table.d, *parts[0], *parts[1]]


@dataclass(frozen=True, eq=False)
class Product:
    """The sum of the elementwise product of an entry's rows, or of a `core` times their outer product."""

    operands: Sequence[Operand]
    core: Operand | None = None

    @property
    def latents(self) -> list[Operand]:
        return [each for each in (self.core, *self.operands) if each and each.mean]

    @property
    def is_offset(self) -> bool:
        return len(self.operands) == self.operands[0].table.d == 1 and not self.core


class Intervals(NamedTuple):
    """The value of each of some `rows` is only known to lie from `low` to `high`."""

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Noise:
    """Gaussian noise whose variance is a sum of components, each a multiple of one over a precision.

    A row of `data` has an entry's value, its weight and those multiples, and a row of `places` says which of
    the `precisions` they go with. The first of those have Gamma priors, and any others are known.
    """

    data: np.ndarray
    places: np.ndarray
    precisions: Table
    shapes: np.ndarray
    rates: np.ndarray
    intervals: Intervals | None = None

    @cached_property
    def posterior_shapes(self) -> np.ndarray:
        weights = self.data[:, 1].repeat(self.places.shape[1])
        return (
            self.shapes + np.bincount(self.places.ravel(), weights, self.precisions.d)[: len(self.shapes)] / 2
        )


@dataclass(frozen=True, eq=False)
class Sum:
    """A predictor: each entry's `known` number, plus the `products`. Any other likelihood has no `noise`."""

    known: np.ndarray
    products: Sequence[Product]
    noise: Noise | None = None
    spread: float = 1.0  # the variance of its products at the start, where no noise shows that

    def __len__(self) -> int:
        return len(self.known)


@dataclass(frozen=True, eq=False)
class Regression:
    """The `design` times the `coefficients` moves each row's prior. The `residuals` then share one prior."""

    design: np.ndarray
    coefficients: Operand
    residuals: Operand

    @cached_property
    def gram(self) -> np.ndarray:
        return self.design.T @ self.design

    @property
    def work(self) -> int:
        """About the nanoseconds of a draw."""
        (rows, columns), d = self.design.shape, self.coefficients.table.d
        return 50_000 + rows * d * (5 + columns // 3) + (columns * d) ** 2 * (8 + columns * d // 80)


@dataclass(frozen=True, eq=False)
class Parents:
    """What is learned of the prior that a table's rows share.

    Their mean may have a Gaussian prior, of some `precision` and `shift`. Their precision may have the
    density |P|^(`shape` - (d + 1) / 2) exp(-trace(`rate` P)), or be diagonal with a Gamma for each column.
    """

    child: Operand
    precision: np.ndarray | None = None
    shift: np.ndarray | None = None
    shape: np.ndarray | None = None
    rate: np.ndarray | None = None
    regression: Regression | None = None

    @property
    def sharing(self) -> Operand:
        """The rows that have this very prior."""
        return self.regression.residuals if self.regression else self.child

    @property
    def is_matrix(self) -> bool:
        return self.rate is not None and self.rate.ndim == 2

    @cached_property
    def numbers(self) -> np.ndarray:
        """As the loop takes them: the rate, the precision, the shift or NaN, and whether it `is_matrix`."""
        d = self.child.table.d
        numbers = np.zeros((2 * d + 2 + SPARE, d))
        if self.rate is not None:
            numbers[:d] = self.rate if self.is_matrix else np.diag(self.rate)
        numbers[d : 2 * d] = 0.0 if self.precision is None else self.precision
        numbers[2 * d], numbers[2 * d + 1] = np.nan if self.shift is None else self.shift, self.is_matrix
        return numbers

    @cached_property
    def posterior_shapes(self) -> np.ndarray:
        """Of the Gamma draws that the precision is made from."""
        if self.shape is None:
            return np.empty(0)
        return self.shape + (self.child.table.rows - self.is_matrix * np.arange(self.child.table.d)) / 2


@dataclass(frozen=True, eq=False)
class Group:
    """Rows that are drawn together: a `product`'s `latent`, and an `offset` that has the same labels.

    Beside a core, the entries' slopes in the latent are first written to a table of their own.
    """

    sum: Sum
    product: Product
    latent: Operand
    offset: Operand | None = None
    slopes: Operand | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        return self.latent.rows(len(self.sum))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Row j has the entries from `bounds[j]` to `bounds[j + 1]` of `reads`."""
        return np.append(0, np.bincount(self.rows, minlength=self.latent.table.rows).cumsum())

    @cached_property
    def reads(self) -> np.ndarray:
        """Sorted by row: each entry's number, and where the rows begin whose product is its slope."""
        others = [self.slopes] if self.slopes else [x for x in self.product.operands if x is not self.latent]
        columns = [np.arange(len(self.sum), dtype=np.int32), *(x.starts(len(self.sum)) for x in others)]
        return np.stack(columns, 1)[self.rows.argsort(kind="stable")]

    @cached_property
    def blocks(self) -> np.ndarray:
        return np.array([self.latent.numbers, self.offset.numbers if self.offset else [0] * 6])

    @property
    def d(self) -> int:
        return self.latent.table.d + bool(self.offset)

    @property
    def room(self) -> int:
        """What the loop needs for one row: a matrix, a vector, and each entry's slope."""
        width = -(-self.d // 4) * 4
        return (width + 1) * width + (width + 4) * int(np.diff(self.bounds).max(initial=0))

    @property
    def work(self) -> int:
        """About the nanoseconds of its loop."""
        tiles = -(-self.d // 4)
        return len(self.sum) * (5 + tiles * (tiles + 4)) + self.latent.table.rows * (100 + 4 * self.d**2)


@dataclass(eq=False)
class Plan:
    """`parts` are the first values of its vector, one table after another."""

    parts: list[np.ndarray] = field(default_factory=list)
    sums: list[Sum] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    parents: list[Parents] = field(default_factory=list)

    def table(self, values: np.ndarray) -> Table:
        """Room for a matrix."""
        table = Table(sum(map(len, self.parts)), *values.shape)
        self.parts.append(np.ravel(values).astype(float))
        return table

    def add(self, predictor: Sum) -> None:
        self.sums.append(predictor)
        offsets = [each.operands[0] for each in predictor.products if each.is_offset]
        for product in sorted(predictor.products, key=lambda each: each.is_offset):
            for latent in product.latents:
                if product.is_offset and latent not in offsets:
                    continue
                offsets = [each for each in offsets if each is not latent]
                offset = next((each for each in offsets if _same_rows(each, latent)), None)
                offsets = [each for each in offsets if each is not offset]
                slopes = product.core and Operand(self.table(np.zeros((len(predictor), latent.table.d))))
                self.groups.append(Group(predictor, product, latent, offset, slopes))

    @property
    def products(self) -> list[tuple[Sum, Product]]:
        """Those in which latents multiply each other."""
        return [(each, x) for each in self.sums for x in each.products if len(x.latents) > 1]

    def vector(self) -> np.ndarray:
        return np.concatenate([*self.parts, np.zeros(SPARE)])

    @property
    def work(self) -> int:
        """About the nanoseconds of a sweep, with those of its calls."""
        steps = [x.work for x in self.groups] + [x.regression.work for x in self.parents if x.regression]
        return sum(steps) + 3000 * (len(self.groups) + len(self.parents) + 4)


def _same_rows(left: Operand, right: Operand) -> bool:
    return left.index is right.index and left.table.rows == right.table.rows
