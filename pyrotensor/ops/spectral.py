"""Leading singular vectors of a sparse tensor's unfolding: a start that sees the signs of the factors."""

from collections.abc import Sequence

import scipy
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.ops import shards
from pyrotensor.ops.dense import Dense
from pyrotensor.ops.einsum import per_row
from pyrotensor.ops.iterative import Linear, leading_eigenpairs
from pyrotensor.ops.operands import Index, Operand, hashed

SPARE = 4  # vectors beyond those asked for, which speed up the iteration
POWERS = 6  # of that iteration, where no cell is missing


def leading_vectors(
    index: Index, others: Sequence[Index], values: Tensor, guess: Tensor, dense: Dense | None = None
) -> Tensor:
    """Columns of mean square 1, (rows, k), that span most of the unfolding M along `index`.

    `guess` is random, (rows, k + SPARE). With few entries, the leading vectors of M M' show only which
    rows are busy. So outliers are clipped, busy rows and columns count less, and the diagonal is left out.
    """
    if dense and dense.positions is None and {index, *others} == set(dense.indexes) and not shards.active():
        times: Linear | None = _whole_gram(dense, index, others, values)
    else:
        times = _gram(index, others, values)
    wanted = guess.shape[1] - SPARE
    if times is None:
        return guess[:, :wanted]
    vectors = leading_eigenpairs(times, guess, settings.SPECTRAL_ITERATIONS)[1][:, :wanted] * index.size**0.5
    return shards.first(torch.cat([vectors, guess[:, vectors.shape[1] : wanted]], dim=1))


def _gram(index: Index, others: Sequence[Index], values: Tensor) -> Linear | None:
    """The product with that M M', unless no two entries share a column."""
    hashes = hashed([other.rows for other in others] or [torch.zeros_like(index.rows)])
    kept = _sampled(hashes, shards.count(len(values)))
    rows, hashes, values = (shards.joined(each[kept]) for each in (index.rows, hashes, values))
    columns, values = hashes.unique(return_inverse=True)[1], _clipped(values)
    by_row, by_column = (_damping(groups.bincount(values.square()))[groups] for groups in (rows, columns))
    shared = columns.bincount()[columns] > 1  # the rest add only to the diagonal
    if not shared.any():
        return None
    cells, cell = (columns[shared] * index.size + rows[shared]).unique(return_inverse=True)
    weights = Operand(cell.bincount((values * by_row * by_column)[shared]), "n")
    columns = (cells // index.size).unique_consecutive(return_inverse=True)[1]
    left, right = Index(cells % index.size, index.size), Index(columns, int(columns[-1]) + 1)
    diagonal = per_row([weights, weights], "", len(cells), left)
    lift = (diagonal.max() - diagonal)[:, None]  # keeps the eigenvalues positive

    def times(basis: Tensor) -> Tensor:
        half = per_row([Operand(basis, "na", left), weights], "a", len(cells), right)
        return per_row([Operand(half, "na", right), weights], "a", len(cells), left) + lift * basis

    return times


def _whole_gram(dense: Dense, index: Index, others: Sequence[Index], values: Tensor) -> Linear:
    """The same, where the entries are the cells of an array."""
    columns = torch.arange(len(values) // index.size, device=values.device)
    labels = torch.unravel_index(columns, [other.size for other in others])
    chosen = _sampled(hashed(list(labels)), len(values))
    cells = values.view(dense.shape).permute([dense.indexes.index(each) for each in (index, *others)])
    sampled: list[slice | Tensor] = [slice(None), *(each[chosen] for each in labels)]
    matrix = _clipped(cells[tuple(sampled)])
    matrix = matrix * _damping(matrix.square().sum(1))[:, None] * _damping(matrix.square().sum(0))
    diagonal = matrix.square().sum(1, keepdim=True)
    if matrix.shape[0] < matrix.shape[1]:  # then M M' is smaller than M
        return (matrix @ matrix.T).fill_diagonal_(float(diagonal.max())).matmul
    return lambda basis: matrix @ (matrix.T @ basis) + (diagonal.max() - diagonal) * basis


def singular_vectors(
    index: Index, others: Sequence[Index], values: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The `count` leading left ones of the unfolding whose absent cells are 0, and their singular values.

    Each sums to at least 0. Past the unfolding's rank they are random, and slight.
    """
    columns = hashed([other.rows for other in others]).unique(return_inverse=True)[1].cpu()
    shape = index.size, int(columns.max()) + 1
    matrix = scipy.sparse.csr_array((values.cpu().numpy(), (index.rows.cpu(), columns)), shape=shape)
    guess = torch.randn(index.size, count + SPARE, generator=generator, dtype=torch.float64, device="cpu")
    squares, vectors = leading_eigenpairs(
        lambda x: torch.from_numpy(matrix @ (matrix.T @ x.numpy())), guess, POWERS
    )
    vectors = torch.cat([vectors, guess / index.size**0.5], 1)[:, :count]
    sizes = torch.nn.functional.pad(squares, (0, count))[:count].clamp(min=1e-4 * squares.max()).sqrt()
    return (vectors * torch.where(vectors.sum(0) < 0, -1.0, 1.0)).to(values), sizes.to(values)


def _sampled(hashes: Tensor, entries: int) -> Tensor | slice:
    """Which columns are sampled depends on their labels alone."""
    if (every := entries // settings.SPECTRAL_SAMPLE) < 2:
        return slice(None)
    lots = hashes % every
    return (lots == min(shards.each(int(lots.min())))).nonzero()[:, 0]


def _clipped(values: Tensor) -> Tensor:
    standard = (values / values.square().mean().sqrt()).nan_to_num(0.0)
    return standard.clamp(-settings.SPECTRAL_CLIP, settings.SPECTRAL_CLIP)


def _damping(energy: Tensor) -> Tensor:
    return (energy + energy.mean() / 2).clamp(min=1e-12).rsqrt()
