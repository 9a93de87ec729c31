"""Any distribution as a function of the tensors that it holds."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform

INVERSE = type(ExpTransform().inv)  # the kind of transform that is defined by another


def tensors_of(fn: Any) -> list[Tensor]:
    """Its own, and those of the distributions and the transforms inside it."""
    if isinstance(fn, Tensor):
        return [fn]
    parts = fn if type(fn) in (list, tuple) else _attributes(fn).values()
    return [tensor for part in parts for tensor in tensors_of(part)]


def with_tensors(fn: Any, tensors: Iterable[Tensor]) -> Any:
    """A copy that holds `tensors` in place of its `tensors_of`, and validates nothing."""
    remaining = iter(tensors)
    return _rebuilt(fn, lambda _: next(remaining), lambda shape: shape)


def rows_of(fn: Any, rows: Tensor, shape: torch.Size) -> Any:
    """The distribution of some rows of a table of `shape`."""

    def has_rows(part_shape: torch.Size) -> bool:
        return len(part_shape) >= len(shape) and part_shape[0] == shape[0]

    if not has_rows(fn.batch_shape):
        return fn
    return _rebuilt(
        fn,
        lambda tensor: tensor[rows] if has_rows(tensor.shape) else tensor,
        lambda part_shape: torch.Size([len(rows), *part_shape[1:]]) if has_rows(part_shape) else part_shape,
    )


def rebatched(fn: Any, change: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Any:
    """With each tensor changed, such that it broadcasts to the batch `shape`."""
    return _rebuilt(fn, change, lambda _: torch.Size(shape))


def _rebuilt(fn: Any, change: Callable[[Tensor], Tensor], reshape: Callable[[torch.Size], torch.Size]) -> Any:
    if isinstance(fn, Tensor):
        return change(fn)
    if type(fn) in (list, tuple):
        return type(fn)(_rebuilt(part, change, reshape) for part in fn)
    if not isinstance(fn, Distribution | Transform):
        return fn
    new = object.__new__(type(fn))
    vars(new).update({key: _rebuilt(part, change, reshape) for key, part in _attributes(fn).items()})
    if isinstance(fn, Distribution):
        vars(new).update(_batch_shape=reshape(fn.batch_shape), _validate_args=False)
    return new


def _attributes(fn: Any) -> dict[str, Any]:
    """Without what a transform remembers of its last call and of its inverse."""
    if isinstance(fn, Transform):
        return vars(fn) | {"_cached_x_y": (None, None), "_inv": fn.inv if isinstance(fn, INVERSE) else None}
    return vars(fn) if isinstance(fn, Distribution) else {}
