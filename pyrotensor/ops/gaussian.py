"""Gaussians in natural parameters, for a table of independent rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops import shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.moments import symmetric
from pyrotensor.ops.operands import triangle


class Solution(NamedTuple):
    """Some rows' moments, and the sum of their covariances' log determinants if that came for nothing."""

    mean: Tensor
    covariance: Tensor
    log_det: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Message:
    """exp(shift.x - x' precision x / 2) for each row x: `precision` (rows, d, d) and `shift` (rows, d).

    Adding two messages multiplies the functions.
    """

    precision: Tensor
    shift: Tensor

    def __add__(self, other: "Message") -> "Message":
        return Message(dispatch.added(self.precision, other.precision), self.shift + other.shift)

    def __mul__(self, power: Tensor | float) -> "Message":
        """The function to a `power`: a number, or one for each row."""
        power = (self.shift.new_ones(()) * power).reshape(-1, 1)
        return Message(self.precision * power[..., None], self.shift * power)

    def take(self, rows: Tensor) -> "Message":
        return Message(self.precision[rows], self.shift[rows])

    def placed(self, rows: Tensor, count: int) -> "Message":
        """A message to `count` rows, in which `rows` get these, and the others none."""
        parts = self.precision, self.shift
        return Message(*(part.new_zeros(count, *part.shape[1:]).index_add_(0, rows, part) for part in parts))

    def over_processes(self) -> "Message":
        """The product of all the processes' messages. They exchange only the precisions' upper triangles."""
        if not shards.active():
            return self
        (rows, d), shift = self.shift.shape, self.shift
        row, column = triangle(d, shift.device)
        flat = dispatch.empty(shift, rows * (len(row) + d))
        triangles, shifts = (
            flat[: rows * len(row)].view(rows, len(row)),
            flat[rows * len(row) :].view(rows, d),
        )
        torch.gather(self.precision.flatten(1), 1, (row * d + column).expand(rows, -1), out=triangles)
        shifts.copy_(shift)
        shards.add_up(flat)
        return Message(symmetric(triangles, d), shifts)

    def solved(self, prior: "Message | None" = None) -> Solution:
        """The `moments`, which a precision of a special form may give sooner."""
        return Solution(*self.moments(prior))

    def moments(self, prior: "Message | None" = None) -> tuple[Tensor, Tensor]:
        """The mean and the covariance of each row, under the product with any `prior`."""
        if prior is None:
            covariance = invert(self.precision)
            return matvec(covariance, self.shift), covariance
        if not self._joins_in_a_loop(prior):
            return (prior + self).moments()
        covariance = dispatch.empty(self.precision)
        dispatch.on_matrices("inverses", self.precision, covariance, shared=prior.precision[:1])
        return matvec(covariance, self.shift + prior.shift), covariance

    def root(self) -> Tensor:
        """A square root of each precision, which may be singular."""
        floor = 1e-12 * self.precision.diagonal(dim1=1, dim2=2).sum(1) + 1e-30
        return cholesky(self.precision + floor[:, None].expand_as(self.shift).diag_embed())

    def draw(self, noise: Tensor, prior: "Message | None" = None) -> Tensor:
        """Each row's mean plus a root of its covariance times its row of `noise`. `prior` is as above."""
        if prior is not None and not self._joins_in_a_loop(prior):
            return (prior + self).draw(noise)
        if noise.shape[-1] == 1:
            return self.shift / self.precision[..., 0] + noise * self.precision[..., 0].rsqrt()
        if dispatch.suits(self.precision):
            shift = self.shift + prior.shift if prior else self.shift
            added, drawn = prior.precision[:1] if prior else _zero(self.precision), noise.contiguous().clone()
            return dispatch.on_matrices("solutions", self.precision, shift, drawn, shared=added)
        root, solve = cholesky(self.precision), torch.linalg.solve_triangular
        whitened = solve(root, self.shift[..., None], upper=False) + noise[..., None]
        return solve(root.mT, whitened, upper=True)[..., 0]

    def _joins_in_a_loop(self, prior: "Message") -> bool:
        """Whether all rows have one prior precision, which can be added to theirs as they are read."""
        alike = prior.precision.stride(0) == 0 and prior.precision.shape == self.precision.shape
        return alike and self.shift.shape[-1] > 1 and dispatch.suits(self.precision, prior.precision)


def _zero(matrices: Tensor) -> Tensor:
    return matrices.new_zeros(1, *matrices.shape[-2:])


def divide(mean: Tensor, covariance: Tensor, prior: Message) -> Message:
    """The message that turns `prior` into the given rows. A direction in which a row is wider gets none."""
    values, vectors = torch.linalg.eigh(invert(covariance) - prior.precision)
    precision = (vectors * values.clamp(min=0)[..., None, :]) @ vectors.mT
    return Message(precision, matvec(precision + prior.precision, mean) - prior.shift)


def cholesky(matrix: Tensor) -> Tensor:
    """On a GPU, a matrix that is not positive definite gives NaN. An error would make the host wait."""
    if matrix.is_cpu:
        return torch.linalg.cholesky(matrix)
    root, failed = torch.linalg.cholesky_ex(matrix)
    return root.masked_fill(failed[..., None, None] > 0, torch.nan)


def invert(matrix: Tensor) -> Tensor:
    """The inverse of each positive definite matrix."""
    if matrix.shape[-1] == 1:
        return matrix.reciprocal()
    if dispatch.suits(matrix) and matrix.stride(0) == 0:
        return dispatch.empty(matrix).copy_(invert(matrix[:1].contiguous()[0]))
    if dispatch.suits(matrix):
        return dispatch.on_matrices("inverses", matrix, dispatch.empty(matrix), shared=_zero(matrix))
    return torch.cholesky_inverse(cholesky(matrix)).mT.contiguous()


def log_det(matrix: Tensor) -> Tensor:
    """The log determinant of each positive definite matrix."""
    if matrix.shape[-1] == 1:
        return matrix[..., 0, 0].log()
    if dispatch.suits(matrix):
        diagonals = matrix.new_empty(matrix.shape[:-1])
        dispatch.on_matrices("diagonals", matrix, diagonals, shared=_zero(matrix))
    else:
        diagonals = cholesky(matrix).diagonal(dim1=-2, dim2=-1)
    return 2 * diagonals.log().sum(-1)


def matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    if matrix.shape[-1] == 1:
        return matrix[..., 0] * vector
    if matrix.dim() == 3 and vector.shape == (len(matrix), matrix.shape[-1]) and len(matrix) > 1:
        if matrix.stride(0) == 0:
            return vector @ matrix[0].T
        if dispatch.suits(matrix, vector):
            return dispatch.on_matrices("images", matrix, vector, matrix.new_empty(matrix.shape[:2]))
    return (matrix @ vector[..., None])[..., 0]


def block_diagonal(parts: Tensor) -> Tensor:
    """(rows, k, e, e) to (rows, k e, k e), with the parts on the diagonal."""
    rows, k, e, _ = parts.shape
    if k == 1:
        return parts[:, 0]
    return torch.diag_embed(parts.permute(0, 2, 3, 1), dim1=1, dim2=3).reshape(rows, k * e, k * e)


def diagonal_blocks(matrix: Tensor, e: int) -> Tensor:
    """(rows, k e, k e) to its diagonal parts, (rows, k, e, e)."""
    k = matrix.shape[-1] // e
    return matrix.reshape(-1, k, e, k, e).diagonal(dim1=1, dim2=3).permute(0, 3, 1, 2)


def rescaled_covariance(covariance: Tensor, variance: Tensor) -> Tensor:
    """The same correlations, with other variances."""
    ratio = (variance.reshape(covariance.shape[:-1]) / covariance.diagonal(dim1=-2, dim2=-1)).sqrt()
    return ratio[..., :, None] * covariance * ratio[..., None, :]


def product(messages: Sequence[Message]) -> Message | None:
    """None stands for the product of no messages."""
    return reduce(add, messages) if messages else None
