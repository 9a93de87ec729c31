"""Leading singular vectors of a sparse tensor's unfolding: a start that sees the signs of the factors."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from pyrotensor.ops.operands import Index, cell_numbers

ITERATIONS = 20
SPARE = 4  # vectors beyond those asked for, which speed up the iteration


def leading_vectors(index: Index, others: Sequence[Index], values: Tensor, guess: Tensor) -> Tensor:
    """Columns of mean square 1, (rows, k), that span most of the unfolding M along `index`.

    `guess` is random, (rows, k + SPARE). With few entries, the leading vectors of M M' show only which
    rows are busy. So outliers are clipped, busy rows and columns count less, and the diagonal is left out.
    """
    rows = index.rows
    columns = cell_numbers([other.rows for other in others] or [torch.zeros_like(rows)])
    values = (values / values.square().mean().sqrt()).nan_to_num(0.0).clamp(-3, 3)
    weighted = values * _damping(rows, values) * _damping(columns, values)
    # A column with one entry adds to the diagonal alone.
    shared = columns.bincount()[columns] > 1
    positions = torch.stack([rows[shared], columns[shared].unique(return_inverse=True)[1]])
    wanted = guess.shape[1] - SPARE
    if not positions.numel():
        return guess[:, :wanted]
    shape = (index.size, int(positions[1].max()) + 1)
    matrix = torch.sparse_coo_tensor(positions, weighted[shared], shape, check_invariants=False).coalesce()
    diagonal = matrix.values().square().new_zeros(index.size)
    diagonal.index_add_(0, matrix.indices()[0], matrix.values().square())
    with warnings.catch_warnings(action="ignore"):  # torch calls this layout a beta
        left, right = matrix.to_sparse_csr(), matrix.t().to_sparse_csr()
    lift = (diagonal.max() - diagonal)[:, None]  # keeps the eigenvalues positive
    basis = guess[:, : index.size]
    for _ in range(ITERATIONS):
        basis = torch.linalg.qr(left @ (right @ basis) + lift * basis)[0].contiguous()
    _, rotation = torch.linalg.eigh(basis.T @ (left @ (right @ basis) + lift * basis))
    vectors = (basis @ rotation).flip(1)[:, :wanted] * index.size**0.5
    return torch.cat([vectors, guess[:, vectors.shape[1] : wanted]], dim=1)


def _damping(groups: Tensor, values: Tensor) -> Tensor:
    energy = values.new_zeros(int(groups.max()) + 1).index_add_(0, groups, values.square())
    return (energy + energy.mean() / 2).clamp(min=1e-12).rsqrt()[groups]
