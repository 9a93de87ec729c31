"""A label, from the row of a table that a class picks."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from pyro.ops.indexing import Vindex
from torch import Tensor

from pyrotensor.ops.operands import broadcast_shapes


class Chosen(dist.TorchDistribution):
    """`Categorical(table[classes])`, without a copy of a row for each entry. Rows of `table` sum to 1."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, table: Tensor, classes: Tensor, batch_shape: torch.Size | None = None) -> None:
        self.table, self.classes = table, classes
        super().__init__(batch_shape or broadcast_shapes(table.shape[:-2], classes.shape))

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.table.shape[-1] - 1)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "Chosen":
        return Chosen(self.table, self.classes, torch.Size(batch_shape))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        rows = Vindex(self.table)[..., self.classes, :]
        return dist.Categorical(rows).expand(self.batch_shape).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return Vindex(self.table.log())[..., self.classes, value]
