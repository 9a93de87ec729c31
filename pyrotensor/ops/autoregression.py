"""A vector autoregression as one Gaussian over a table of rows, whose precision is never formed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from pyrotensor.ops.gaussian import Message, invert, matvec
from pyrotensor.ops.iterative import conjugate_gradients

TOLERANCE = 1e-14  # of conjugate gradients, as a share of the first squared residual


def lagged(rows: Tensor, lags: Sequence[int]) -> Tensor:
    """For each row that has a whole past, the rows at each lag, side by side."""
    first, count = max(lags), max(rows.shape[-2] - max(lags), 0)
    return torch.cat([rows[..., first - lag : first - lag + count, :] for lag in lags], -1)


@dataclass(frozen=True)
class Steps:
    """Row j is N(`slopes`[j] * (`matrix` past) + `offsets`[j], I / `precision`), if it has a past.

    The first rows are N(0, I). The matrix's variance adds past' `spread` past to each squared residual.
    """

    rows: int
    lags: Sequence[int]
    matrix: Tensor
    slopes: Tensor
    offsets: Tensor
    precision: Tensor
    spread: Tensor

    @property
    def first(self) -> int:
        return min(max(self.lags), self.rows)

    def residuals(self, x: Tensor) -> Tensor:
        return x[self.first :] - self.slopes * (lagged(x, self.lags) @ self.matrix.T) - self.offsets

    @cached_property
    def shift(self) -> Tensor:
        first = self.offsets.new_zeros(self.first, len(self.matrix))
        return self._pulled(first, self.precision * self.offsets)

    def times(self, x: Tensor) -> Tensor:
        """The whole precision times a table."""
        spread = self._placed(lagged(x, self.lags) @ self.spread)
        residuals = self.precision * (self.residuals(x) + self.offsets)
        return self._pulled(x[: self.first], residuals) + self.precision * spread

    @cached_property
    def diagonal(self) -> Tensor:
        """Each row's own block of the precision."""
        d, count = len(self.matrix), self.rows - self.first
        blocks = torch.eye(d).to(self.matrix).repeat(self.rows, 1, 1)
        blocks[self.first :] *= self.precision
        for k, lag in enumerate(self.lags if count else ()):
            columns = slice(k * d, (k + 1) * d)
            outers = self.matrix[:, columns, None] * self.matrix[:, None, columns]
            later = torch.tensordot(self.slopes.square(), outers, 1) + self.spread[columns, columns]
            blocks[self.first - lag : self.rows - lag] += self.precision * later
        return blocks

    def given_the_others(self, x: Tensor) -> Message:
        """The prior of each row, if all others are at `x`."""
        return Message(self.diagonal, self.shift - self.times(x) + matvec(self.diagonal, x))

    def solve(self, evidence: Message, start: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """At `most` so many steps toward the mean of this Gaussian times `evidence`, and each row's
        covariance given the others."""
        covariance = invert(self.diagonal + evidence.precision)

        def times(x: Tensor) -> Tensor:
            return self.times(x) + matvec(evidence.precision, x)

        target = self.shift + evidence.shift - times(start)
        step = conjugate_gradients(times, target, partial(matvec, covariance), TOLERANCE, most, relative=True)
        return start + step, covariance

    def classes(self) -> list[Tensor]:
        """Masks of rows that are independent, given the rest."""
        gaps = {a - b for a in self.lags for b in (0, *self.lags) if a > b}
        period = next(k for k in range(2, max(gaps) + 2) if all(gap % k for gap in gaps))
        return [torch.arange(self.rows, device=self.matrix.device) % period == k for k in range(period)]

    def _pulled(self, first: Tensor, residuals: Tensor) -> Tensor:
        """The transpose of the map from a table to its first rows and its residuals."""
        return torch.cat([first, residuals]) - self._placed((self.slopes * residuals) @ self.matrix)

    def _placed(self, pasts: Tensor) -> Tensor:
        """The transpose of `lagged`."""
        table = pasts.new_zeros(self.rows, len(self.matrix))
        for lag, part in zip(self.lags if len(pasts) else (), pasts.split(len(self.matrix), 1), strict=False):
            table[self.first - lag : self.rows - lag] += part
        return table


def continued(
    rows: Tensor, matrix: Tensor, offset: Tensor, lags: Sequence[int], count: int
) -> tuple[Tensor, Tensor]:
    """The means of `count` more rows, and how a change in one row moves itself and each of those after it."""
    d, reach = len(matrix), max(lags)
    means, responses = list(rows[-reach:].unbind()), [torch.eye(d).to(matrix) + 0 * matrix[:, :d]]
    for _ in range(count):
        has_past = len(means) >= reach
        means.append(matrix @ torch.cat([means[-lag] for lag in lags]) + offset if has_past else 0 * offset)
        earlier = [responses[-lag] if lag <= len(responses) else 0 * responses[0] for lag in lags]
        responses.append(matrix @ torch.cat(earlier))
    return torch.stack(means[-count:]), torch.stack(responses)
