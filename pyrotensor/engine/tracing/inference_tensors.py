"""Entries that were built in torch's inference mode, whose tensors autograd refuses to work with."""

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.ops.deferred import Positions


def differentiable(data: Observations) -> Observations:
    """The same entries in ordinary tensors. They are copied only if they have to be."""
    if not any(column.is_inference() for column in (data.values, *data.index.values())):
        return data
    with torch.inference_mode(False):
        return data._map(_copy)


def _copy(column: Tensor) -> Tensor:
    if isinstance(column, Positions):
        return Positions.of(column.sizes, column.axis, column.device)
    return column.clone()
