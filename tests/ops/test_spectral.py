import torch

from pyrotensor.ops.operands import Index
from pyrotensor.ops.spectral import leading_vectors


def test_the_vectors_span_a_planted_factor(float64):
    factors = [torch.randn(size, 2) for size in (40, 15, 15)]
    indexes = [Index(torch.randint(len(u), (5000,)), len(u)) for u in factors]
    values = torch.stack([u[i.rows] for u, i in zip(factors, indexes, strict=True)]).prod(0).sum(1)
    found = leading_vectors(indexes[0], indexes[1:], values, torch.randn(40, 6))[:, :2]
    cosines = torch.linalg.svdvals(torch.linalg.qr(found)[0].T @ torch.linalg.qr(factors[0])[0])
    assert cosines.min() > 0.85  # a random plane has about 0.1
    torch.testing.assert_close(found.square().mean(0), torch.ones(2))
