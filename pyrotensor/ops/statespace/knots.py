"""The times at which some trajectories are held."""

from collections.abc import Hashable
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

    def __getitem__(self, rows: Tensor | slice) -> "Knots":
        return Knots(self.labels[rows], self.times[rows])

    def distinct(self) -> tuple["Knots", Tensor]:
        """The distinct knots in order, and each knot's position among them."""
        chosen, position = _distinct([*self.labels.T, self.times])
        return self[chosen], position

    @cached_property
    def gaps(self) -> Tensor:
        """The time since the knot before, which is infinite for a trajectory's first."""
        first = self.labels.diff(dim=0).any(1)
        gaps = self.times.diff().masked_fill(first, torch.inf)
        return torch.cat([gaps.new_full((1,), torch.inf), gaps])

    def distinct_steps(
        self, origin: float | None, zone: str | None, by_trajectory: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One knot after each kind of step, which of those each knot has, and how far the clocks jump in it.

        Steps differ in their gap, in that jump of the wall clock in `zone`, and perhaps `by_trajectory`.
        Those that begin before a trend's `origin` differ in their time too.
        """
        if (key := (origin, zone, by_trajectory)) not in self._steps:
            jumps = torch.zeros_like(self.times)
            if zone is not None:
                (times, position), wall = self.times.unique(return_inverse=True), ZoneInfo(zone)
                offsets = (wall.utcoffset(datetime.fromtimestamp(time, wall)) for time in times.tolist())
                ahead = jumps.new_tensor([offset.total_seconds() if offset else 0.0 for offset in offsets])
                jumps = (ahead[position] - ahead[position.roll(1)]).masked_fill(self.gaps.isinf(), 0.0)
            keys = [self.gaps, *[jumps] * bool(zone), *[self.trajectory] * by_trajectory]
            if origin is not None:
                keys.append(self.times.masked_fill(self.times - self.gaps >= origin, torch.inf))
            first, kind = _distinct(keys)
            self._steps[key] = first, kind, jumps[first]
        return self._steps[key]

    @cached_property
    def _steps(self) -> dict[Hashable, tuple[Tensor, Tensor, Tensor]]:
        return {}

    @cached_property
    def is_last(self) -> Tensor:
        """Whether each knot ends its trajectory."""
        return self.gaps.roll(-1).isinf()

    @cached_property
    def trajectory(self) -> Tensor:
        """The number of each knot's trajectory."""
        return self.gaps.isinf().cumsum(0) - 1

    def shares_trajectory(self, other: "Knots") -> Tensor:
        """Whether each knot is on a trajectory that `other` has too."""
        both = joined(self, other)
        _, number = _distinct([*both.labels.T, torch.zeros_like(both.times)])
        return torch.isin(number[: len(self)], number[len(self) :])


def joined(*parts: Knots) -> Knots:
    return Knots(torch.cat([part.labels for part in parts]), torch.cat([part.times for part in parts]))


def merged(*parts: Knots) -> tuple[Knots, tuple[Tensor, ...]]:
    """The distinct knots of all parts in order, and where each part's went."""
    knots, position = joined(*parts).distinct()
    return knots, position.split([len(part) for part in parts])


def _distinct(columns: list[Tensor]) -> tuple[Tensor, Tensor]:
    """A position of each distinct row, in dictionary order, and each row's place among those."""
    distinct, rank = columns[0].unique(return_inverse=True)
    for column in columns[1:]:
        codes = rank * len(column) + column.unique(return_inverse=True)[1]
        distinct, rank = codes.unique(return_inverse=True)
    positions = torch.arange(len(rank), device=rank.device)
    return rank.new_empty(len(distinct)).index_copy_(0, rank, positions), rank
