"""A design matrix, which may be sparse, and the regression of Gaussian rows on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.gaussian import invert, matvec
from pyrotensor.ops.iterative import conjugate_gradients

DENSE = 8  # cells for each number that is not 0, up to which a dense product is the faster


class Matrix:
    """One of SciPy's, as products that autograd and `vmap` can follow."""

    def __init__(self, matrix: Any, device: torch.device) -> None:
        self.shape, self.dense = matrix.shape, None
        if np.prod(matrix.shape) <= DENSE * matrix.nnz:
            self.dense = torch.tensor(matrix.toarray(), device=device)
        else:
            cells = matrix.tocoo()
            self.rows, self.columns = (torch.tensor(each, device=device).long() for each in cells.coords)
            self.values = torch.tensor(cells.data, device=device)[:, None]

    def times(self, table: Tensor, transposed: bool = False) -> Tensor:
        """(..., columns, d) to (..., rows, d)."""
        if self.dense is not None:
            return (self.dense.T if transposed else self.dense).to(table.dtype) @ table
        to, source = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        zeros = table.new_zeros(*table.shape[:-2], self.shape[transposed], table.shape[-1])
        return zeros.index_add(-2, to, self.values.to(table.dtype) * table.index_select(-2, source))


@dataclass(frozen=True, eq=False)
class Design:
    """X, of which the cells in `missing` and the rows that are `absent` are not known.

    Those stand at their column's `mean`, and could be off by its `variance`. `matrix` has no absent row's.
    """

    matrix: Any
    missing: Any
    absent: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    device: torch.device

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def take(self, rows: Tensor) -> "Design":
        at = rows.cpu().numpy()
        return replace(self, matrix=self.matrix[at], missing=self.missing[at], absent=self.absent[at])

    def times(self, table: Tensor, transposed: bool = False) -> Tensor:
        """X B, or X' B."""
        return self._product(self._plain, self.mean, table, transposed)

    def squares_times(self, matrices: Tensor, transposed: bool = False) -> Tensor:
        """The same for X's squares, and a matrix in place of each row of B."""
        flat = self._product(self._squares, self.mean**2, matrices.flatten(-2), transposed)
        return flat.unflatten(-1, matrices.shape[-2:])

    def unknown(self, coefficients: Tensor) -> Tensor:
        """The covariance of each row of X B that comes from what is not known of X."""
        parts = coefficients[:, :, None] * coefficients[:, None, :]
        weighted = self._tensor(self.variance)[:, None] * parts.flatten(1)
        flat = self._product(Matrix(self.missing, self.device), np.ones_like(self.mean), weighted, False)
        return flat.unflatten(-1, parts.shape[1:])

    def gram(self, weights: Tensor) -> Tensor:
        """X' diag(weights) X."""
        each = weights.cpu().numpy()
        gram = (self.matrix.T @ self.matrix.multiply(each[:, None])).toarray()
        return self._tensor(gram + each[self.absent].sum() * np.outer(self.mean, self.mean))

    def _product(self, matrix: Matrix, of_absent: np.ndarray, table: Tensor, transposed: bool) -> Tensor:
        product = matrix.times(table, transposed)
        if not self.absent.any():
            return product
        left, right = (self._tensor(each).to(table.dtype) for each in (self.absent, of_absent))
        left, right = (right, left) if transposed else (left, right)
        return product + left[:, None] * (right[None] @ table)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float64, device=self.device)

    @cached_property
    def _plain(self) -> Matrix:
        return Matrix(self.matrix, self.device)

    @cached_property
    def _squares(self) -> Matrix:
        return Matrix(self.matrix.power(2), self.device)


class Regression:
    """The precision of B, if each row of X B is heard with the precision `weights` and B has the `prior`."""

    def __init__(self, design: Design, weights: Tensor, prior: Tensor) -> None:
        self.design, self.weights, self.prior = design, weights, prior
        self.covariance = invert(design.squares_times(weights, transposed=True) + prior)  # given the others

    def solve(self, target: Tensor, tolerance: float, steps: int) -> Tensor:
        """The precision's inverse times `target`."""
        return conjugate_gradients(
            self._times, target, lambda rows: matvec(self.covariance, rows), tolerance, steps
        )

    def _times(self, table: Tensor) -> Tensor:
        heard = matvec(self.weights, self.design.times(table))
        return self.design.times(heard, transposed=True) + matvec(self.prior, table)
