"""Each entry's gradient of a function of one entry's operands, by autograd.

An entry's gradient in a network's weight matrix is as large as the matrix. Where the function only computes
`matrix @ vector`, that gradient is the outer product of two vectors, and is kept as those two.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pyrotensor.errors import DataError

MAX_DENSE = 2**28  # numbers in the gradients of one shared operand
_PRODUCTS = {"matmul", "__matmul__", "mv", "linear"}


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The matrix J whose row n is the outer product of `left[n]` and `right[n]`, flattened."""

    left: Tensor
    right: Tensor

    def times(self, vector: Tensor) -> Tensor:
        """J vector, which has a value for each entry."""
        matrix = vector.reshape(self.left.shape[1], -1)
        return (self.right @ matrix.T).mul_(self.left).sum(1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """J' weights."""
        return ((self.left * weights[:, None]).T @ self.right).flatten()

    def dense(self) -> Tensor:
        return (self.left[:, :, None] * self.right[:, None]).flatten(1)

    def squared(self) -> "Jacobian":
        return Jacobian(self.left.square(), self.right.square())


class _OtherUse(Exception):
    """The operand at a position is used other than in one product with a vector."""


class _Taps(TorchFunctionMode):
    """Adds a zero to each watched matrix's product, whose gradient is then `left`, and keeps its vector."""

    def __init__(self, matrices: Mapping[int, Tensor], zeros: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.positions, self.zeros = {id(matrix): k for k, matrix in matrices.items()}, zeros
        self.vectors: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        watched = [self.positions[id(leaf)] for leaf in leaves if id(leaf) in self.positions]
        if not watched or isinstance(result, torch.Size | torch.dtype | torch.device | int):
            return result
        k = watched[0]
        if func.__name__ in _PRODUCTS and len(watched) == 1 and len(args) > 1 and k not in self.vectors:
            matrix, vector = args[1::-1] if func.__name__ == "linear" else args[:2]
            if id(matrix) in self.positions and vector.dim() == 1:
                self.vectors[k] = vector
                return result + self.zeros[k]
        raise _OtherUse(k)


def linearise(
    function: Callable[..., Tensor], operands: Sequence[Tensor], each: Sequence[bool], wanted: Sequence[int]
) -> tuple[Tensor, dict[int, Jacobian]]:
    """Each entry's value, and the Jacobians in the operands at the positions `wanted`.

    An operand has a first axis of entries where `each` says so, and is otherwise shared. One at least has.
    """
    count = len(operands[each.index(True)])
    tapped = [k for k in wanted if not each[k] and operands[k].dim() == 2]
    while True:
        try:
            return _linearise(function, list(operands), list(each), wanted, tapped, count)
        except _OtherUse as use:
            tapped.remove(use.args[0])


def _linearise(
    function: Callable[..., Tensor],
    operands: list[Tensor],
    each: list[bool],
    wanted: Sequence[int],
    tapped: Sequence[int],
    count: int,
) -> tuple[Tensor, dict[int, Jacobian]]:
    leaves = {}
    for k in wanted:  # with a copy for each entry, the gradient of the sum holds each entry's own
        operand = operands[k].detach()
        if k in tapped:
            leaves[k] = operand.new_zeros(()).expand(count, len(operand)).requires_grad_()
            operands[k] = operand
        elif not each[k] and count * operand.numel() > MAX_DENSE:
            raise DataError(
                f"the gradients of {count:,} entries in an operand of {operand.numel():,} numbers would need "
                f"over {MAX_DENSE * 8 // 2**30} GiB: use it only as matrix @ vector, or take batches"
            )
        else:
            copies = operand if each[k] else operand.expand(count, *operand.shape)
            leaves[k] = operands[k] = copies.requires_grad_()
            each[k] = True

    def one(zeros: dict[int, Tensor], *operands: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        with _Taps({k: operands[k] for k in tapped}, zeros) as taps:
            return function(*operands).reshape(()), taps.vectors

    with torch.enable_grad():
        axes = 0, *(0 if split_up else None for split_up in each)
        values, vectors = torch.vmap(one, axes)({k: leaves[k] for k in tapped}, *operands)
        gradients = torch.autograd.grad(values.sum(), list(leaves.values()), materialize_grads=True)
    jacobians = {}
    for k, gradient in zip(wanted, gradients, strict=True):
        if k in tapped:
            right = vectors[k].detach() if k in vectors else gradient.new_zeros(count, operands[k].shape[1])
            jacobians[k] = Jacobian(gradient, right)
        else:
            jacobians[k] = Jacobian(gradient.new_ones(count, 1), gradient.reshape(count, -1))
    return values.detach(), jacobians
