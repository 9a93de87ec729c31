"""`contract`, the effect through which a model tells the handlers which blocks meet in which entries."""

from functools import reduce
from typing import Any

import torch
from pyro.poutine.runtime import effectful
from torch import Tensor

from pyrotensor.poutine.varying import Varying, spell_out

Operand = Tensor | Varying | tuple[Tensor | Varying, Tensor]


def contract(equation: str, *operands: Operand) -> Tensor:
    """`torch.einsum`, where a pair `(table, index)` stands for `table[index]`.

    >>> f = contract("nr,nr->n", (u, i), (v, j))  # doctest: +SKIP

    With no handler it computes the value. Under ours, each `table[j]`, flattened, is one Gaussian
    block, and so is a latent operand with no index. Axes in front of an operand's subscripts are
    taken as Pyro's batch axes, such as vectorised particles.
    """
    return _effect(*spell_out(equation.replace(" ", ""), operands))


def evaluate(equation: str, *operands: Any) -> Tensor:
    """The value of `contract`."""
    inputs, arrow, output = equation.partition("->")
    subscripts = inputs.split(",")
    if len(subscripts) != len(operands):
        raise ValueError(f"{equation!r} has {len(subscripts)} operands, but {len(operands)} were given")
    explicit = bool(arrow) and "." not in equation
    tensors = [
        _gather(operand, axes if explicit else None)
        for operand, axes in zip(operands, subscripts, strict=True)
    ]
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    tensors = [tensor.to(dtype) for tensor in tensors]
    if explicit and any(tensor.dim() > len(axes) for tensor, axes in zip(tensors, subscripts, strict=True)):
        batched = torch.einsum(",".join("..." + axes for axes in subscripts) + "->..." + output, *tensors)
        # Pyro leaves an axis of size 1 for the data plate, whose place the entries now take.
        return batched.squeeze(-len(output) - 1)
    if (
        len(output) == 1
        and len(set(subscripts)) == 1
        and subscripts[0][:1] == output
        and len(set(subscripts[0])) == 2
    ):
        return reduce(torch.mul, tensors).flatten(1).sum(1)  # several times faster than einsum's tiny matmuls
    return torch.einsum(equation, *tensors)


def _gather(operand: Tensor | tuple[Tensor, Tensor], axes: str | None) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    table, index = operand[0], torch.as_tensor(operand[1])
    batch_dims = table.dim() - len(axes) if axes is not None and index.dim() == 1 else 0
    if index.dim() == 1 and index.dtype == torch.long and len(index) and index.min() >= 0:
        return table.index_select(max(batch_dims, 0), index)  # its gradient is faster, and repeatable
    return table[(slice(None),) * batch_dims + (index,)]


_effect = effectful(evaluate, type="contract")
