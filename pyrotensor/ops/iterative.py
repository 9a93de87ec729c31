"""Linear algebra on a symmetric matrix A that is known only by its product, `times(x)` = A x."""

from collections.abc import Callable

import torch
from torch import Tensor

Linear = Callable[[Tensor], Tensor]


def conjugate_gradients(
    times: Linear,
    target: Tensor,
    preconditioned: Linear,
    tolerance: float,
    steps: int,
    relative: bool = False,
) -> Tensor:
    """At most `steps` from zero toward the x, of any shape, with A x = `target`. A is positive definite.

    They end once the residual r has r . preconditioned(r) within `tolerance`, or if that is `relative`,
    within that share of its first value. A tolerance of 0 reads no number, so a GPU never waits.
    """
    solution, residual, direction = torch.zeros_like(target), target, preconditioned(target)
    size = (residual * direction).sum()
    enough = tolerance * size if relative else tolerance
    for _ in range(steps):
        if tolerance and size <= enough:
            break
        image = times(direction)
        length = (size / (direction * image).sum()).nan_to_num(0.0)
        solution, residual = solution + length * direction, residual - length * image
        last, size = size, (residual * (scaled := preconditioned(residual))).sum()
        direction = scaled + (size / last).nan_to_num(0.0) * direction
    return solution


def leading_eigenpairs(times: Linear, guess: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """By subspace iteration from `guess`, (n, k): A's min(n, k) eigenvalues and vectors, largest first."""
    basis = guess[:, : len(guess)]
    for _ in range(steps):
        basis = torch.linalg.qr(times(basis))[0].contiguous()
    values, rotation = torch.linalg.eigh(basis.T @ times(basis))
    rotation *= rotation.gather(0, rotation.abs().argmax(0)[None]).sign()  # or rounding picks the signs
    return values.flip(0), (basis @ rotation).flip(1)
