"""Observations as a bound model's programs get them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.side.side import side_of
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.units import Units


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Entries(Observations):
    """Any part of them keeps the `units` and the `clock` of the fit, and so means what the whole does.

    Where a fit has pooled the rows of each cell, its entries have those rows as their `source`.
    A minibatch has the `whole` that it was taken from, and its positions there.
    """

    units: Units
    clock: Clock | None = None
    source: "Entries | None" = None
    whole: tuple["Entries", Tensor] | None = None

    @property
    def unpooled(self) -> "Entries":
        return self if self.source is None else self.source

    @staticmethod
    def of(data: Observations, units: Units, clock: Clock | None = None) -> "Entries":
        if isinstance(data, Entries):
            return replace(data, units=units, clock=clock)
        return Entries(**_columns(data), units=units, clock=clock)

    @property
    def observations(self) -> Observations:
        """The data alone, which can be bound afresh."""
        return Observations(**_columns(self))

    @property
    def power(self) -> Tensor | None:
        """That of each entry's likelihood."""
        return self.weights if self.units.repeats is None else self.units.repeats.power(self)

    @property
    def time_scale(self) -> Clock:
        """The fit's clock, or outside a fit that of the whole table."""
        return self.clock or (self.whole[0] if self.whole else self)._clock

    @property
    def progress(self) -> Tensor:
        """Each time, from 0 at the fit's first to 1 at its last and beyond. Its reader cannot forecast."""
        clock = self.time_scale
        return ((self._required_times("the model") - clock.start) / clock.span).clamp(0, 1)

    @property
    def steps(self) -> Tensor:
        """Each time's step on the clock. A time before its first counts as that."""
        times = self._required_times("the model")
        return torch.from_numpy(self.time_scale.steps(times.cpu().numpy())).clamp(min=0).to(times.device)

    def changed(self, **changes: Any) -> Self:
        """As `replace`, but `attributes_read` does not take it for a look at all the other fields."""
        return type(self)(**_fields(self) | changes)

    def batch(self, positions: Tensor) -> Self:
        return replace(self._take(positions), whole=(self, positions))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = super()._map(change)
        return changed if self.source is None else replace(changed, source=None)


def as_entries(data: Observations) -> Entries:
    """For a prior or a predictor that is called outside a fit, where the values have no units."""
    return data if isinstance(data, Entries) else _unbound(data)


def attributes_read(program: Callable[[Entries], object], data: Entries) -> set[str]:
    """Run `program` on `data`, and tell what it looked at."""
    looks = set()

    class Watched(Entries):
        def __getattribute__(self, name: str) -> Any:
            looks.add(name)
            return super().__getattribute__(name)

        def _take(self, positions: Any) -> Any:
            """It carries each column along, which is not to look at it."""
            return Watched(**_fields(Entries(**_fields(self))._take(positions)))

    program(Watched(**_fields(data)))
    return looks


@memoised
def _unbound(data: Observations) -> Entries:
    return Entries.of(data, Units(side=side_of(data, 0)))


def _fields(data: Entries) -> dict[str, Any]:
    return {field.name: vars(data)[field.name] for field in fields(Entries)}


def _columns(data: Observations) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(Observations)}
