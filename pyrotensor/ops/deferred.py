"""Tensors with a number for each cell of a large array, which are worked out only when something reads them.

The sums over a grid need to know what such a tensor is, and not what it holds. To all else it is a tensor.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


class Deferred(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def _empty(cls, count: int, dtype: torch.dtype, device: torch.device) -> Self:
        return Tensor._make_wrapper_subclass(cls, (count,), dtype=dtype, device=device)

    def whole(self) -> Tensor:
        raise NotImplementedError

    def _quickly(self, operation: Any, arguments: Sequence[Any]) -> Tensor | None:
        """An operation's result, if it does not need the `whole`."""
        return None

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for deferred in (deferred for deferred in args if isinstance(deferred, Deferred) and not kwargs):
            if (result := deferred._quickly(operation, args)) is not None:
                return result
        args, kwargs = tree_map_only(Deferred, whole, (args, kwargs or {}))
        return operation(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> Any:
        return self.whole().numpy(force=force)

    def tolist(self) -> list[Any]:
        return self.whole().tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.whole())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.whole().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self


def whole(tensor: Tensor) -> Tensor:
    return tensor.whole() if isinstance(tensor, Deferred) else tensor


class Multiple(Deferred):
    """`values` times one number."""

    values_: Tensor
    factor: Tensor

    @classmethod
    def of(cls, values: Tensor, factor: Tensor) -> "Multiple":
        multiple = cls._empty(len(values), values.dtype, values.device)
        multiple.values_, multiple.factor = values, factor.reshape(())
        return multiple

    def whole(self) -> Tensor:
        return self.values_ * self.factor

    def _quickly(self, operation: Any, arguments: Sequence[Any]) -> Tensor | None:
        return self.values_[arguments[1][0]] * self.factor if operation is aten.index.Tensor else None


class Positions(Deferred):
    """Each cell's position along one `axis` of an array of these `sizes`, with the last axis fastest."""

    sizes: tuple[int, ...]
    axis: int

    @classmethod
    def of(cls, sizes: Sequence[int], axis: int, device: torch.device) -> "Positions":
        positions = cls._empty(math.prod(sizes), torch.int64, device)
        positions.sizes, positions.axis = tuple(sizes), axis
        return positions

    def whole(self) -> Tensor:
        along = torch.arange(self.sizes[self.axis], device=self.device)
        return along[:, None].expand(self._around).flatten()

    def laid(self, values: Tensor) -> Tensor:
        """A view of a number for each cell: (cells before the axis, the axis, cells after it)."""
        return values.reshape(self._around)

    @property
    def _around(self) -> tuple[int, int, int]:
        sizes, axis = self.sizes, self.axis
        return math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])

    def _quickly(self, operation: Any, arguments: Sequence[Any]) -> Tensor | None:
        before, size, after = self._around
        if operation is aten.index.Tensor and arguments[0] is self and arguments[1][0].dtype == torch.int64:
            return arguments[1][0] // after % size
        if operation is aten.bincount.default and arguments[0] is self:
            weights, least = (*arguments[1:], None, 0)[0], (*arguments[2:], 0)[0]
            if weights is None:
                sums = torch.full((size,), before * after, device=self.device)
            else:  # the longer side goes first, so that little is left
                sums = self.laid(weights).sum(0 if before > after else 2).sum(1 if before > after else 0)
            return torch.nn.functional.pad(sums, (0, max(least - size, 0)))
        return Positions.of(self.sizes, self.axis, self.device) if operation is aten.detach.default else None


def subtract(values: Tensor, table: Tensor, index: Tensor) -> None:
    """`values -= table[index]`."""
    if isinstance(index, Positions):
        index.laid(values).sub_(table[: index.sizes[index.axis], None])
    else:
        values -= table.index_select(0, index)
