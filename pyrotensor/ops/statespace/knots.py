"""The times at which some trajectories are held."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Knots:
    """`labels`, (K, modes), say which trajectory each of `times` is on. With no modes there is only one.

    Sorted by their labels and then their times, the trajectories follow each other in one long chain.
    """

    labels: Tensor
    times: Tensor

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Tensor) -> "Knots":
        return Knots(self.labels[rows], self.times[rows])

    def distinct(self) -> tuple["Knots", Tensor]:
        """The distinct knots in order, and each knot's position among them."""
        chosen, position = representatives(ranks([*self.labels.T, self.times]))
        return self[chosen], position

    @cached_property
    def gaps(self) -> Tensor:
        """The time since the knot before, which is infinite for a trajectory's first."""
        first = self.labels.diff(dim=0).any(1)
        return torch.cat(
            [self.times.new_full((1,), torch.inf), self.times.diff().masked_fill(first, torch.inf)]
        )

    def distinct_steps(self, by_time: bool, zone: str | None) -> tuple[Tensor, Tensor, Tensor]:
        """One knot after each kind of step, which of those each knot has, and how far the clocks jump in it.

        Steps differ in their gap, in that jump of the wall clock in `zone`, and if `by_time` in their time.
        """
        if (key := (by_time, zone)) not in self._steps:
            jumps = torch.zeros_like(self.times)
            if zone is not None:
                (times, position), wall = self.times.unique(return_inverse=True), ZoneInfo(zone)
                offsets = (wall.utcoffset(datetime.fromtimestamp(time, wall)) for time in times.tolist())
                ahead = jumps.new_tensor([offset.total_seconds() if offset else 0.0 for offset in offsets])[
                    position
                ]
                jumps = (ahead - ahead.roll(1)).masked_fill(self.gaps.isinf(), 0.0)
            first, kind = representatives(ranks([self.gaps, *[self.times] * by_time, *[jumps] * bool(zone)]))
            self._steps[key] = first, kind, jumps[first]
        return self._steps[key]

    @cached_property
    def _steps(self) -> dict[tuple[bool, str | None], tuple[Tensor, Tensor, Tensor]]:
        return {}

    @cached_property
    def is_last(self) -> Tensor:
        """Whether each knot ends its trajectory."""
        return self.gaps.roll(-1).isinf()

    @property
    def span(self) -> float:
        return float(self.times.max() - self.times.min())

    @cached_property
    def trajectory(self) -> Tensor:
        """The number of each knot's trajectory."""
        return self.gaps.isinf().cumsum(0) - 1

    def shares_trajectory(self, other: "Knots") -> Tensor:
        """Whether each knot is on a trajectory that `other` has too."""
        both = joined(self, other)
        number = ranks([*both.labels.T, torch.zeros_like(both.times)])
        return torch.isin(number[: len(self)], number[len(self) :])


def joined(*parts: Knots) -> Knots:
    return Knots(torch.cat([part.labels for part in parts]), torch.cat([part.times for part in parts]))


def merged(*parts: Knots) -> tuple[Knots, tuple[Tensor, ...]]:
    """The distinct knots of all parts in order, and where each part's went."""
    knots, position = joined(*parts).distinct()
    return knots, position.split([len(part) for part in parts])


def representatives(rank: Tensor) -> tuple[Tensor, Tensor]:
    """A position that has each rank, and the ranks."""
    chosen = rank.new_empty(int(rank.max()) + 1)
    return chosen.index_copy_(0, rank, torch.arange(len(rank), device=rank.device)), rank


def ranks(columns: list[Tensor]) -> Tensor:
    """Each row's position among the distinct rows, in dictionary order."""
    rank = columns[0].unique(return_inverse=True)[1]
    for column in columns[1:]:
        rank = (rank * len(column) + column.unique(return_inverse=True)[1]).unique(return_inverse=True)[1]
    return rank
