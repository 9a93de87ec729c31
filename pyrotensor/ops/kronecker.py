"""A message whose precision is a Kronecker product, as that of a whole array to a Tucker core is.

Such a product's eigenvectors are the products of its parts' own, and adding a multiple of the identity keeps
them. So a core of d numbers costs about d^2 operations, where a Cholesky factor would cost d^3.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, Solution


@dataclass(frozen=True, eq=False)
class KroneckerMessage(Message):
    """To one row, with a precision that is the product of `parts`."""

    parts: Sequence[Tensor]

    @staticmethod
    def of(parts: Sequence[Tensor], shift: Tensor) -> "KroneckerMessage":
        precision = reduce(lambda right, left: torch.kron(left, right), reversed(parts))
        return KroneckerMessage(precision[None], shift, parts)

    def solved(self, prior: Message | None = None) -> Solution:
        if prior is None or self.shift.numel() <= dispatch.SMALL or not _is_spherical(prior.precision[0]):
            return super().solved(prior)
        values, bases = zip(*map(torch.linalg.eigh, self.parts), strict=True)
        variances = 1 / (reduce(torch.kron, values).clamp(min=0) + prior.precision[0, 0, 0])
        covariance = _from_spectrum(bases, variances)
        mean = _rotated([basis.T for basis in bases], self.shift + prior.shift)
        return Solution(_rotated(bases, mean * variances), covariance, variances.log().sum())


def _is_spherical(matrix: Tensor) -> bool:
    diagonal = matrix.diagonal()
    return dispatch.known_true((diagonal == diagonal[0]) & (matrix.count_nonzero() == len(matrix)))


def _rotated(matrices: Sequence[Tensor], row: Tensor) -> Tensor:
    """Their Kronecker product times a vector, (1, d)."""
    for matrix in matrices:
        row = row.reshape(len(matrix), -1).T @ matrix.T
    return row.reshape(1, -1)


def _from_spectrum(bases: Sequence[Tensor], values: Tensor) -> Tensor:
    """Q diag(values) Q', where Q is the Kronecker product of the `bases`. It is (1, d, d)."""
    blocks = values.reshape(-1, 1, 1)
    for basis in reversed(bases):
        size, inner = len(basis), blocks.shape[-1]
        parts = blocks.view(-1, size, inner, inner).transpose(1, 2).flatten(0, 1)
        rows = dispatch.empty(values, size, *parts.shape)
        for row, vector in zip(rows, basis, strict=True):
            torch.bmm((basis * vector).expand(len(parts), -1, -1), parts, out=row)
        blocks = (
            rows.view(size, -1, inner, size * inner).transpose(0, 1).reshape(-1, size * inner, size * inner)
        )
    return blocks
