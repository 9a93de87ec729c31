"""Leading singular vectors of a sparse tensor's unfolding: a start that sees the signs of the factors."""

from collections.abc import Sequence

import torch
from scipy import sparse
from torch import Tensor

from pyrotensor import settings
from pyrotensor.ops import shards
from pyrotensor.ops.einsum import per_row
from pyrotensor.ops.operands import Index, Operand, hashed

SPARE = 4  # vectors beyond those asked for, which speed up the iteration
POWERS = 6  # of that iteration, where no cell is missing


def leading_vectors(index: Index, others: Sequence[Index], values: Tensor, guess: Tensor) -> Tensor:
    """Columns of mean square 1, (rows, k), that span most of the unfolding M along `index`.

    `guess` is random, (rows, k + SPARE). With few entries, the leading vectors of M M' show only which
    rows are busy. So outliers are clipped, busy rows and columns count less, and the diagonal is left out.
    """
    rows, columns, values = _unfolding(index, others, values)
    values = (
        (values / values.square().mean().sqrt())
        .nan_to_num(0.0)
        .clamp(-settings.SPECTRAL_CLIP, settings.SPECTRAL_CLIP)
    )
    weighted = values * _damping(rows, values) * _damping(columns, values)
    shared = columns.bincount()[columns] > 1  # the rest add only to the diagonal
    wanted = guess.shape[1] - SPARE
    if not shared.any():
        return guess[:, :wanted]
    cells, cell = (columns[shared] * index.size + rows[shared]).unique(return_inverse=True)
    weights = Operand(values.new_zeros(len(cells)).index_add_(0, cell, weighted[shared]), "n")
    columns = (cells // index.size).unique_consecutive(return_inverse=True)[1]
    left, right = Index(cells % index.size, index.size), Index(columns, int(columns[-1]) + 1)
    diagonal = per_row([weights, weights], "", len(cells), left)
    lift = (diagonal.max() - diagonal)[:, None]  # keeps the eigenvalues positive

    def times(basis: Tensor) -> Tensor:
        half = per_row([Operand(basis, "na", left), weights], "a", len(cells), right)
        return per_row([Operand(half, "na", right), weights], "a", len(cells), left) + lift * basis

    basis = guess[:, : index.size]
    for _ in range(settings.SPECTRAL_ITERATIONS):
        basis = torch.linalg.qr(times(basis))[0].contiguous()
    rotation = torch.linalg.eigh(basis.T @ times(basis))[1]
    rotation *= rotation.gather(0, rotation.abs().argmax(0)[None]).sign()  # or rounding picks the signs
    vectors = (basis @ rotation).flip(1)[:, :wanted] * index.size**0.5
    return shards.first(torch.cat([vectors, guess[:, vectors.shape[1] : wanted]], dim=1))


def singular_vectors(
    index: Index, others: Sequence[Index], values: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The `count` leading left ones of the unfolding whose absent cells are 0, and their singular values.

    Each sums to at least 0. Past the unfolding's rank they are random, and slight.
    """
    columns = hashed([other.rows for other in others]).unique(return_inverse=True)[1].cpu()
    shape = index.size, int(columns.max()) + 1
    matrix = sparse.csr_array((values.cpu().numpy(), (index.rows.cpu(), columns)), shape=shape)
    guess = torch.randn(index.size, count + SPARE, generator=generator, dtype=torch.float64, device="cpu")
    basis = guess[:, : index.size]
    for _ in range(POWERS):
        basis = torch.linalg.qr(torch.from_numpy(matrix @ (matrix.T @ basis.numpy())))[0]
    image = torch.from_numpy(matrix.T @ basis.numpy())
    squares, rotation = torch.linalg.eigh(image.T @ image)
    vectors = torch.cat([basis @ rotation.flip(1), guess / index.size**0.5], 1)[:, :count]
    sizes = (
        torch.nn.functional.pad(squares.flip(0), (0, count))[:count].clamp(min=1e-4 * squares.max()).sqrt()
    )
    return (vectors * torch.where(vectors.sum(0) < 0, -1.0, 1.0)).to(values), sizes.to(values)


def _unfolding(index: Index, others: Sequence[Index], values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each entry's row, column and value. Which columns are sampled depends on their labels alone."""
    hashes, rows = hashed([other.rows for other in others] or [torch.zeros_like(index.rows)]), index.rows
    if (every := shards.count(len(values)) // settings.SPECTRAL_SAMPLE) > 1:
        lots = hashes % every
        kept = (lots == min(shards.each(int(lots.min())))).nonzero()[:, 0]
        rows, hashes, values = rows[kept], hashes[kept], values[kept]
    return shards.joined(rows), shards.joined(hashes).unique(return_inverse=True)[1], shards.joined(values)


def _damping(groups: Tensor, values: Tensor) -> Tensor:
    energy = values.new_zeros(int(groups.max()) + 1).index_add_(0, groups, values.square())
    return (energy + energy.mean() / 2).clamp(min=1e-12).rsqrt()[groups]
