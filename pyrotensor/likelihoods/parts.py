"""The weighted parts of a mixture, which are any distribution: some of their rows, and fewer of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.rebuilding import rebatched
from pyrotensor.distributions.stacked import moments_of
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.ops.cumulative import Rows, of_rows

BINS = (8, 16, 32)  # into which a row's parts may be merged
LOST = 0.005  # the share of its variance that merging may miss. A quantile moves by about that many stds
FAILURES = RuntimeError, IndexError, ValueError  # of a user's code, with tensors of other shapes


@dataclass(frozen=True, eq=False)
class Parts:
    """`fn` broadcasts to the `shape` (parts, rows), and so do `weights`, which need not sum to 1.

    Where `fn` cannot be cut down to some rows, it stays whole, and those are `picked` of its results.
    """

    fn: Any
    weights: Tensor
    shape: tuple[int, int]
    picked: Tensor | None = None

    def __len__(self) -> int:
        return self.shape[1] if self.picked is None else len(self.picked)

    @property
    def atoms(self) -> Sequence[Tensor]:
        return getattr(self.fn, "atoms", ())

    def is_atom(self, value: Tensor) -> Tensor:
        found = torch.zeros_like(value, dtype=torch.bool)
        for atom in self.atoms:
            found |= torch.isclose(value, self._picked(atom.to(value)), rtol=1e-12, atol=0)
        return found

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """Each part's mean and variance, (parts, rows)."""
        with Isolated(0, self.weights.device):
            mean, variance = (self._picked(each.expand(self.shape).mT).mT for each in moments_of(self.fn))
        return mean, variance

    @property
    def shares(self) -> Tensor:
        """The weights, (parts, rows)."""
        return self._picked(self.weights.expand(self.shape).mT).mT

    def ends(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value of each row."""
        least, most = (end.to(self.weights).expand(self.shape) for end in ends_of(self.fn.support))
        return self._picked(least.amin(0)), self._picked(most.amax(0))

    def has_cdf(self) -> bool:
        try:
            self.take(slice(1)).cdf(self.weights.new_zeros(1))
        except NotImplementedError:
            return False
        return True

    def cdf(self, value: Tensor) -> Tensor:
        low = ends_of(self.fn.support)[0].to(value)
        return self._average(lambda x: where_inside(self.fn, self.fn.cdf, x, (x > low).to(x)), value)

    def density(self, value: Tensor) -> Tensor:
        return self._average(lambda x: where_inside(self.fn, self.fn.log_prob, x, -math.inf).exp(), value)

    def densities(self, values: Tensor) -> Tensor:
        """At (points, rows). What does not depend on the point is then worked out once, if it can be."""
        if self._is_plain:
            with suppress(*FAILURES):
                size = max(2**17 // math.prod(self.shape), 8)
                found = torch.cat([self.density(some[:, None]) for some in values.split(size)])
                if torch.allclose(
                    found[len(found) // 2], self.density(values[len(found) // 2]), equal_nan=True
                ):
                    return found
        return torch.stack([self.density(value) for value in values])

    def take(self, rows: Rows) -> "Parts":
        every = torch.arange(self.shape[1], device=self.weights.device)
        chosen = (every if self.picked is None else self.picked)[rows]
        if len(chosen) == self.shape[1]:
            return self
        if not self._is_plain:
            return Parts(self.fn, self.weights, self.shape, chosen)
        return self._cut(chosen)

    def merged(self) -> Iterator[tuple[Tensor, "Parts"]]:
        """Groups of rows, each with as few parts as keep its distribution nearly as it is.

        A row's parts go into bins by their means, and each bin becomes the distribution that has the averages
        of their tensors. That cancels the first-order error, in the likelihood's parameters too.
        """
        rows, rest = torch.arange(len(self), device=self.weights.device), self
        for bins in (bins for bins in BINS if 2 * bins <= self.shape[0] and self._is_plain):
            fewer, is_close = rest._binned(bins)
            if is_close.any():
                yield rows[is_close], fewer.take(is_close)
            if is_close.all():
                return
            rows, rest = rows[~is_close], rest.take(~is_close)
        yield rows, rest

    def _binned(self, bins: int) -> tuple["Parts", Tensor]:
        (mean, variance), shares = self.moments, self.shares
        low, high = mean.amin(0), mean.amax(0)
        places = ((mean - low) * (bins / (high - low))).nan_to_num_(0.0).clamp_(0, bins - 1).long().mT
        weights = shares.new_zeros(len(self), bins).scatter_add_(1, places, shares.mT)

        def averaged(table: Tensor) -> Tensor:
            columns = table.expand(*self.shape, *table.shape[2:]).reshape(*self.shape, -1).unbind(-1)
            sums = (torch.zeros_like(weights).scatter_add_(1, places, (shares * x).mT) for x in columns)
            means = [(x / weights).mT.where(weights.mT > 0, y[0]) for x, y in zip(sums, columns, strict=True)]
            return (
                torch.stack(means).movedim(0, -1).reshape(bins, len(self), *table.shape[2:])
            )  # quick to sum

        def merged(table: Tensor) -> Tensor:
            if table.dim() < 2 or len(table) == 1:
                return table
            return averaged(table) if table.stride(0) and table.is_floating_point() else table[:bins]

        shape = bins, len(self)
        fewer = Parts(rebatched(self.fn, merged, shape), weights.mT, shape)
        centre = averaged(mean)
        spread = averaged(variance + mean**2) - centre**2
        missed = (fewer.moments[1] / spread - 1).abs() + (fewer.moments[0] - centre).abs() / spread.sqrt()
        return fewer, (missed * weights.mT).sum(0) <= LOST * weights.sum(1)

    def _cut(self, rows: Tensor) -> "Parts":
        def cut(table: Tensor) -> Tensor:
            if table.dim() < 2:
                return table[rows] if table.shape == self.shape[1:] else table
            return table.transpose(0, 1)[rows].transpose(0, 1) if table.shape[1] == self.shape[1] else table

        shape = self.shape[0], len(rows)
        return Parts(rebatched(self.fn, cut, shape), cut(self.weights), shape)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the rows lie along its tensors' second axes, as the moments of a few of them show."""
        if self.picked is not None or not isinstance(self.fn, torch.distributions.Distribution):
            return False
        rows = torch.tensor([-1, 0, -1], device=self.weights.device)
        with suppress(*FAILURES):
            pairs = zip(self._cut(rows).moments, self.moments, strict=True)
            return all(torch.allclose(ours, whole[:, rows], equal_nan=True) for ours, whole in pairs)
        return False

    def _average(self, function: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        if self.picked is None:
            return (self.weights * function(value)).sum(-2)
        every = value[:1].repeat(self.shape[1]).index_copy_(0, self.picked, value)
        return (self.weights * function(every)).sum(0)[self.picked]

    def _picked(self, table: Tensor) -> Tensor:
        return table if self.picked is None else of_rows(table, self.picked)


def within(support: Any, like: Tensor) -> Tensor:
    """A value that lies in it."""
    if hasattr(support, "levels"):
        return support.levels[0]
    low, high = (bound.to(like) for bound in ends_of(support))
    value = (low + 1).nan_to_num(neginf=0.0).minimum(torch.where(low.isfinite(), (low + high) / 2, high - 1))
    return value.floor() if support.is_discrete else value


def where_inside(fn: Any, function: Callable[[Tensor], Tensor], value: Tensor, outside: Any) -> Tensor:
    """`function` is not asked about a value outside the support of `fn`."""
    if (inside := fn.support.check(value)).all():
        return function(value)
    return torch.where(inside, function(torch.where(inside, value, within(fn.support, value))), outside)
