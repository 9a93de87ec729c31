"""The absent cells of a tensor, as zeros under the same Gaussian noise as its entries."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.ops.grid import Grid


class Absent(NamedTuple):
    """The `cells` that no entry has. Each is a 0 of that `weight`.

    `beside` is the entries' site, less any prefix that the two share.
    The cells are the `grid`, whose operands are `tables`, less each entry's share of its own cell, which is 1
    unless the cell has several.
    """

    beside: str
    weight: float
    cells: float
    shares: Tensor
    grid: Grid
    tables: Mapping[Hashable, Tensor]


class Zeros(dist.TorchDistribution):
    """The event that all the `absent` cells are 0. `loc` is the predictor at the entries."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, absent: Absent, loc: Tensor, scale: Tensor) -> None:
        self.absent, self.loc, self.scale = absent, loc, scale
        super().__init__(torch.Size([*loc.shape[:-1], 1] if loc.dim() > 1 else []), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Zeros":
        return self

    def log_prob(self, value: Tensor) -> Tensor:
        absent, means = self.absent, {}
        for table in (table for term in absent.grid.terms for table in term):
            whole = absent.tables[table.key]
            batch = whole.shape[: whole.dim() - len(table.shape) - (table.mode is not None)]
            means[table.key] = whole.reshape(*batch, -1, math.prod(table.shape))
        everywhere = absent.grid.squares(means, {key: rows.mT @ rows for key, rows in means.items()})
        squares = everywhere - (absent.shares * self.loc**2).sum(-1, keepdim=self.loc.dim() > 1)
        scale = self.scale[..., :1].reshape(squares.shape)
        return -absent.weight * (squares / (2 * scale**2) + absent.cells * (scale * math.tau**0.5).log())
