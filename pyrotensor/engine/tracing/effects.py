"""The effects through which a model tells the handlers which blocks meet in which entries."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from pyro.poutine.runtime import effectful, get_plates
from torch import Tensor

from pyrotensor.engine.tracing.varying import Varying, as_pairs, spell_out, spell_out_function
from pyrotensor.errors import DataError

Operand = Tensor | Varying | tuple[Tensor | Varying, Tensor]
EFFECTS = ("contract", "entrywise")  # the types of their messages, and the names of their records
_PER_ENTRY = "Data with a row for each entry go in as (x, torch.arange(len(x)))"


def contract(equation: str, *operands: Operand) -> Tensor:
    """`torch.einsum`, where a pair `(table, index)` stands for `table[index]`.

    >>> f = contract("nr,nr->n", (u, i), (v, j))  # doctest: +SKIP

    With no handler it computes the value. Under ours, each `table[j]`, flattened, is one Gaussian
    block, and so is a latent operand with no index. Axes in front of an operand's subscripts are
    taken as Pyro's batch axes, such as vectorised particles.
    """
    return _contract(*spell_out(equation.replace(" ", ""), operands))


def entrywise(function: Callable[..., Tensor], *operands: Operand) -> Tensor:
    """`function` of one entry's operands, for every entry. It returns one number, and `torch.vmap` runs it.

    >>> f = entrywise(lambda a, b, w: w @ (a * b).tanh(), (u, i), (v, j), w)  # doctest: +SKIP

    A pair `(table, index)` gives entry n the row `table[index[n]]`, and any other operand is shared. Our
    handlers replace the function by its tangent plane.
    """
    return _entrywise(*spell_out_function(function, operands))


def add_regression(loc: Tensor, design: Any, coefficients: Tensor) -> Tensor:
    """A prior's `loc`, which has a row for each of the design's, plus the design times `coefficients`."""
    explained = design.times(coefficients)
    tables = -1, *explained.shape[-2:]
    return (loc.reshape(tables) + explained.reshape(tables)).view_as(loc)


def apply(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """The value of `entrywise`. Operands may start with the axes of Pyro's vectorised particles."""
    pairs = as_pairs(operands)
    tables, indexes = [table for table, _ in pairs], [index for _, index in pairs]
    sizes = {frame.dim: frame.size for frame in get_plates() if frame.vectorized and frame.dim < -1}
    batch = tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0), 0))
    axes = [0 if batch and table.shape[: len(batch)] == batch else None for table in tables]

    def particle(*tables: Tensor) -> Tensor:
        return _each_entry(function, list(zip(tables, indexes, strict=True)))

    if 0 not in axes:
        return particle(*tables)
    flat = [t if axis is None else t.flatten(0, len(batch) - 1) for t, axis in zip(tables, axes, strict=True)]
    return torch.vmap(particle, tuple(axes))(*flat).reshape(*batch[:-1], -1)


def entry_count(pairs: list[Any]) -> int:
    shapes = {tuple(torch.as_tensor(index).shape) for _, index in pairs if index is not None}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        raise DataError(
            "entrywise needs operands (table, index) whose indexes each have one label for every entry, and "
            f"got the shapes {sorted(shapes)}. {_PER_ENTRY}"
        )
    return int(min(shapes)[0])


def one_number(value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise DataError(f"entrywise's function must give one number for an entry, not {got}. {_PER_ENTRY}")
    return value.reshape(())


def _each_entry(function: Callable[..., Tensor], pairs: list[Any]) -> Tensor:
    entry_count(pairs)
    tensors = [table if index is None else _gather((table, index), None) for table, index in pairs]
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    tensors = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
    axes = tuple(None if index is None else 0 for _, index in pairs)
    return torch.vmap(lambda *row: one_number(function(*row)), axes)(*tensors)


def evaluate(equation: str, *operands: Any) -> Tensor:
    """The value of `contract`."""
    inputs, arrow, output = equation.partition("->")
    subscripts = inputs.split(",")
    if len(subscripts) != len(operands):
        raise ValueError(f"{equation!r} has {len(subscripts)} operands, but {len(operands)} were given")
    explicit = bool(arrow) and "." not in equation
    tensors = [_gather(x, axes if explicit else None) for x, axes in zip(operands, subscripts, strict=True)]
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    tensors = [tensor.to(dtype) for tensor in tensors]
    if explicit and any(tensor.dim() > len(axes) for tensor, axes in zip(tensors, subscripts, strict=True)):
        batched = torch.einsum(",".join("..." + axes for axes in subscripts) + "->..." + output, *tensors)
        # Pyro leaves an axis of size 1 for the data plate, whose place the entries now take.
        return batched.squeeze(-len(output) - 1)
    first = subscripts[0]
    if len(output) == 1 and set(subscripts) == {first} and first[:1] == output and len(set(first)) == 2:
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


_contract = effectful(evaluate, type="contract")
regress = effectful(add_regression, type="regress")
_entrywise = effectful(apply, type="entrywise")
