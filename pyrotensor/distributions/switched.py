"""A distribution for each group of entries."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.bounds import ends_of
from pyrotensor.distributions.pieces import Scalar
from pyrotensor.distributions.ranges import Ranges, levels_in, shared
from pyrotensor.distributions.stacked import mean_of, variance_of


class Groups:
    """The positions of each group's entries. Each entry is in one."""

    def __init__(self, rows: Sequence[Tensor]) -> None:
        self.rows, self.order = list(rows), torch.cat(list(rows)).argsort()

    def split(self, table: Tensor) -> list[Tensor]:
        return [table.expand(*table.shape[:-1], len(self.order))[..., rows] for rows in self.rows]

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """Along the last axis."""
        front = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        whole = [part.expand(*front, len(rows)) for part, rows in zip(parts, self.rows, strict=True)]
        return torch.cat(whole, -1)[..., self.order]

    def support(self, each: Sequence[Any]) -> Ranges:
        """From that of each group."""
        like = self.order.double()
        lower, upper = (
            self.joined([torch.atleast_2d(end.to(like))[0] for end in ends])
            for ends in zip(*map(ends_of, each), strict=True)
        )
        whole = self.joined([like.new_tensor(0) + _is_whole(support) for support in each]) > 0
        return Ranges(lower, upper, whole, shared(list(map(_listed, each))))


def _is_whole(support: Any) -> Any:
    if isinstance(support, Ranges):
        return support.whole
    return support.is_discrete and not (hasattr(support, "levels") and (support.levels % 1).any())


def _listed(support: Any) -> Any:
    if isinstance(support, Ranges):
        return support.listed
    return {float(level): level for level in levels_in(support) or ()}


class Switched(Scalar):
    """Each of `parts` is that of one of the `groups`."""

    def __init__(self, parts: Sequence[Any], groups: Groups) -> None:
        self.parts, self.groups = list(parts), groups
        super().__init__(*((*part.batch_shape[:-1], len(groups.order)) for part in parts))  # type: ignore[arg-type]

    @property
    def support(self) -> Ranges:
        return self.groups.support([part.support for part in self.parts])

    @property
    def mean(self) -> Tensor:
        return self.groups.joined(list(map(mean_of, self.parts)))

    @property
    def variance(self) -> Tensor:
        return self.groups.joined(list(map(variance_of, self.parts)))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        shapes = ((*self.batch_shape[:-1], len(rows)) for rows in self.groups.rows)
        pairs = zip(self.parts, shapes, strict=True)
        return self.groups.joined([part.expand(shape).sample(sample_shape).double() for part, shape in pairs])

    def log_prob(self, value: Tensor) -> Tensor:
        pairs = zip(self.parts, self.groups.split(value), strict=True)
        return self.groups.joined([part.log_prob(own) for part, own in pairs])
