"""The solvers that work by repeated products, against dense linear algebra."""

import pytest
import torch

from pyrotensor.ops.iterative import conjugate_gradients, leading_eigenpairs
from pyrotensor.ops.offsets import Backfit


@pytest.fixture
def matrix(float64):
    vectors = torch.linalg.qr(torch.randn(8, 8))[0]
    return vectors * 2.0 ** torch.arange(8) @ vectors.T


@pytest.mark.parametrize(("tolerance", "relative"), [(0.0, False), (1e-20, False), (1e-20, True)])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_conjugate_gradients_solve_for_a_table(matrix, tolerance, relative, scale):
    target, diagonal = scale * torch.randn(8, 2), matrix.diagonal()[:, None]
    found = conjugate_gradients(matrix.matmul, target, lambda x: x / diagonal, tolerance, 30, relative)
    torch.testing.assert_close(found, torch.linalg.solve(matrix, target))


@pytest.mark.parametrize("count", [3, 12])
def test_the_leading_eigenpairs_come_largest_first(matrix, count):
    values, vectors = leading_eigenpairs(matrix.matmul, torch.randn(8, count), 60)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(matrix).flip(0)[:count])
    torch.testing.assert_close(matrix @ vectors, vectors * values)


def test_backfitting_is_weighted_least_squares_on_the_entries_that_are_not_held(float64):
    indexes = [(torch.randint(size, (200,)), size) for size in (5, 4)]
    values, weights = torch.randn(200), 0.5 + torch.rand(200)
    fit = Backfit(values.clone(), indexes, weights, held=torch.arange(20))
    for _ in range(50):
        fit.sweep()
    design = torch.cat([torch.eye(size)[index] for index, size in indexes], 1)
    root = weights.sqrt()[20:]
    offsets = torch.linalg.pinv(root[:, None] * design[20:]) @ (root * values[20:])
    torch.testing.assert_close(fit.residuals, values - design @ offsets)
