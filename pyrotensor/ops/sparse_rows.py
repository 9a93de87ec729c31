"""A design matrix in which each row has few numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Every row has `dense` in the columns `shared`, and `values` in `columns` of its own. Repeats add up."""

    shared: Tensor
    dense: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, parts: Sequence[tuple[Tensor, Tensor]], count: int) -> "SparseRows":
        """From columns and their values, each (rows, slots), or (1, slots) where the rows agree."""
        none = [(parts[0][0][:1, :0], parts[0][1][:1, :0])]
        shared, own = (
            [part for part in parts if (len(part[0]) == 1) == same] or none for same in (True, False)
        )
        dense, columns, values = (
            torch.cat([part[k].expand(count, -1) for part in some], 1)
            for some, k in ((shared, 1), (own, 0), (own, 1))
        )
        return cls(torch.cat([part[0][0] for part in shared]), dense, columns, values)

    def __len__(self) -> int:
        return len(self.dense)

    def times(self, z: Tensor) -> Tensor:
        """A z, for each vector along the last axis."""
        return z[..., self.shared] @ self.dense.T + (z[..., self.columns] * self.values).sum(-1)

    def transposed(self, r: Tensor, size: int) -> Tensor:
        """A'r, for each vector along the last axis."""
        result = r.new_zeros(*r.shape[:-1], size).index_add(-1, self.shared, r @ self.dense)
        return result.index_add(-1, self.columns.flatten(), (r[..., None] * self.values).flatten(-2))

    def gram(self, weight: Tensor, size: int) -> Tensor:
        """A' diag(weight) A."""
        weighted = weight[:, None] * self.dense
        across = weight.new_zeros(size, len(self.shared)).index_add_(
            0, self.shared, self.dense.T @ weighted / 2
        )
        half = weight.new_zeros(size, size)
        for columns, values in zip(self.columns.T, self.values.T, strict=True):
            across.index_add_(0, columns, values[:, None] * weighted)
            cells, products = (
                columns[:, None] * size + self.columns,
                (weight * values / 2)[:, None] * self.values,
            )
            half.view(-1).index_add_(0, cells.flatten(), products.flatten())
        half.index_add_(1, self.shared, across)
        return half + half.T

    def variances(self, covariance: Tensor) -> Tensor:
        """The diagonal of A covariance A'."""
        across = covariance[:, self.shared]
        total = ((self.dense @ across[self.shared]) * self.dense).sum(1)
        for columns, values in zip(self.columns.T, self.values.T, strict=True):
            own = (covariance[columns[:, None], self.columns] * self.values).sum(1)
            total = total + values * (own + 2 * (across[columns] * self.dense).sum(1))
        return total.clamp(min=0)

    def matrix(self, size: int) -> Tensor:
        whole = self.dense.new_zeros(len(self), size).index_add_(1, self.shared, self.dense)
        return whole.scatter_add_(1, self.columns, self.values)
