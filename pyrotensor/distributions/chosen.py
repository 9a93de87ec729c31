"""A label, from the row of a table that a class picks."""

from typing import Any

import pyro.distributions as dist
from pyro.distributions import constraints
from pyro.ops.indexing import Vindex
from torch import Tensor

from pyrotensor.distributions.pieces import Scalar


class Chosen(Scalar):
    """`Categorical(table[classes])`, without a copy of a row for each entry. Rows of `table` sum to 1."""

    def __init__(self, table: Tensor, classes: Tensor) -> None:
        self.table, self.classes = table, classes
        super().__init__(table.shape[:-2], classes.shape)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.table.shape[-1] - 1)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        rows = Vindex(self.table)[..., self.classes, :]
        return dist.Categorical(rows).expand(self.batch_shape).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return Vindex(self.table.log())[..., self.classes, value]
