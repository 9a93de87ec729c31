"""Distributions that are made of simpler ones, each of which a handler can fit by its own rules."""

from copy import copy
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.ops.operands import broadcast_shapes


class Piece(NamedTuple):
    """The log density is the sum of each piece's `fn.log_prob(value) + constant`, where its `mask` holds."""

    fn: Any
    value: Tensor
    mask: Tensor | float = 1.0
    constant: Tensor | float = 0.0


def pieces_of(fn: Any, value: Tensor) -> list[Piece]:
    """Those that `fn` has by its method `pieces(value)`, and theirs, or else itself."""
    if not hasattr(fn, "pieces"):
        return [Piece(fn, value)]
    return [
        Piece(inner.fn, inner.value, outer.mask * inner.mask, inner.constant + outer.constant * (not k))
        for outer in fn.pieces(value)
        for k, inner in enumerate(pieces_of(outer.fn, outer.value))
    ]


class Scalar(dist.TorchDistribution):
    """One number for each entry. Its tensors broadcast where they are used, and nothing checks them."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, *shapes: torch.Size) -> None:
        super().__init__(broadcast_shapes(*shapes), validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> Any:
        expanded = copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded


class Pieced(Scalar):
    def pieces(self, value: Tensor) -> list[Piece]:
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        first, *others = (
            (fn.log_prob(piece) + constant) * mask for fn, piece, mask, constant in self.pieces(value)
        )
        return sum(others, first)
