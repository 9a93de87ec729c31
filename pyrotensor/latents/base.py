"""What the handlers need from the prior of a latent whose belief is Gaussian blocks."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from pyrotensor.latents.families import Belief, GaussianBelief
from pyrotensor.ops.gaussian import Message
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import Node, sites_of


class BlockPrior:
    """The prior of `rows` blocks of `d` numbers. `parents` are the latents that it depends on."""

    parents: frozenset[str] = frozenset()

    def __init__(self, site: Site) -> None:
        self.name, self.shape, self.block_dims = site.name, site.shape, site.block_dims
        self.rows, self.d = site.blocks

    def message(self, beliefs: Mapping[str, Belief]) -> Message:
        """The Gaussian that stands for the prior of each block."""
        raise NotImplementedError

    def combine(self, evidence: Message | None, beliefs: Mapping[str, Belief]) -> GaussianBelief:
        """The belief: this prior times `evidence`, the product of all other messages."""
        raise NotImplementedError

    def divergence(self, beliefs: Mapping[str, Belief]) -> Tensor:
        """KL(belief || prior), averaged over the parents."""
        raise NotImplementedError

    def steady(self) -> Self:
        """This prior, such that `combine` keeps its present `message`."""
        return self

    def take(self, rows: Tensor) -> Self:
        """The prior of some rows of a table."""
        taken = copy(self)
        taken.rows, taken.shape = len(rows), torch.Size([len(rows), *self.shape[1:]])
        return taken


def take_rows(value: Any, rows: Tensor, dims: int) -> Any:
    """Some rows of a constant or a record that broadcasts to `dims` axes. One that all rows share stays."""
    if len(value.shape) < dims or value.shape[0] == 1:
        return value
    if isinstance(value, Node):
        shape = torch.Size([len(rows), *value.shape[1:]])
        return Node("index_select", shape, sites_of(value), torch.index_select, (value, 0, rows))
    return value[rows]
