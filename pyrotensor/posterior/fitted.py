"""What a fit leaves behind."""

import pickle
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.timing import clock_of
from pyrotensor.engine.beliefs import Sampled, State
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import DataError
from pyrotensor.infer import ADF
from pyrotensor.infer.method import Method
from pyrotensor.infer.plan import MOST
from pyrotensor.likelihoods.units import Units
from pyrotensor.models import Decomposition
from pyrotensor.ops import shards
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.update.first_rows import Lost, Opening

MOST_SERIES = 2**12


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that predictions and updates depend on.

    `empty` marks the labels that have had no entry, of those that the first fit was given. `stream` is
    what `adf` remembers, and `options` how it takes in a batch. Updates change `empty` and `stream` in place.
    A model that reads times has a `clock`, and `seen` is the first and the last time that it has seen.
    A sampler's fit predicts from what it has `sampled`, and its `beliefs` are where an update starts.
    """

    model: Decomposition
    labels: dict[Hashable, pd.Index]
    value: Hashable
    units: Units
    entries: int
    beliefs: dict[str, Belief]
    empty: dict[Hashable, Tensor]
    options: ADF
    stream: Stream | None
    opening: Opening | None
    clock: Clock | None
    seen: tuple[float, float]
    method: str
    sampled: Sampled | None
    check: Check = field(default_factory=Check)
    weight: Hashable | None = None  # the names of those columns
    exposure: Hashable | None = None
    order: tuple[int, ...] | None = None  # of the components as they are shown, where other tables share them
    series: Tensor | None = None  # the combinations of labels that have entries, over time and while few
    recipe: Method | None = None  # the method with its options
    is_default: bool = True  # whether the user left the method open
    seed: int = 0
    lost: Lost | None = None  # what came before the `opening`
    derived: dict[Any, Any] = field(default_factory=dict, init=False)  # what predictions keep for the next

    @classmethod
    def of(cls, model: Decomposition, data: Observations, method: Method, timed: bool) -> "Fitted":
        """All but what the method finds, which `at` adds."""
        units, clock = model._units(data), clock_of(data) if timed else None
        counts = shards.total(
            *(data.index[mode].bincount(minlength=size) for mode, size in data.size.items())
        )
        settled = 0 if isinstance(method, ADF) else len(data)
        opens = model._kind == "predictor" and not shards.active() and not units.zeros
        return cls(
            model=model,
            labels=dict(data.labels),
            value=data._value_name,
            units=units,
            entries=shards.count(len(data)),
            beliefs={},
            empty={mode: counts.cpu() == 0 for mode, counts in zip(data.size, counts, strict=True)},
            options=method if isinstance(method, ADF) else ADF(),
            stream=None,
            opening=Opening.of(data, timed, settled) if opens else None,
            clock=clock,
            seen=(0.0, 0.0) if clock is None else (clock.start, clock.end),
            method=method._name,
            sampled=None,
            weight=data._weight_name,
            exposure=data._exposure_name,
            series=series_of(data) if timed else None,
            recipe=method,
        )

    def at(self, state: State) -> "Fitted":
        return replace(self, beliefs=dict(state.settled()), stream=state.stream, sampled=state.sampled)

    @property
    def linearised(self) -> bool:
        """Whether the beliefs were last fitted by handlers, for which `entrywise` is its tangent plane."""
        return self.method != "svi" or self.stream is not None

    @property
    def shown(self) -> dict[str, Belief]:
        """The beliefs that people read."""
        self.require_finished()
        return self.sampled.summary if self.sampled else self.beliefs

    def require_finished(self) -> None:
        if self.sampled and not self.sampled.summary:
            raise DataError("this sampler's checkpoint can only predict; the same call to pt.fit finishes it")

    @property
    def device(self) -> torch.device:
        return next(iter(self.beliefs.values())).mean.device

    @property
    def latest(self) -> Tensor:
        """The last time seen, as a tensor of one."""
        return torch.tensor(self.seen[1:], dtype=torch.float64, device=self.device)

    def copy(self) -> "Fitted":
        empty = {mode: empty.clone() for mode, empty in self.empty.items()}
        return replace(self, empty=empty, stream=self.stream and self.stream.copy())

    def without_rows(self) -> "Fitted":
        """With a count of its first entries in their place, for as long as a fresh fit may come."""
        if (opening := self.opening) is None:
            return self
        settled = self.lost.settled if self.lost else opening.settled
        shows_units = self.lost.shows_units if self.lost else opening.shows_units
        lost = Lost(self.entries, self.seen[1], settled, (settled or self.entries) + 1, shows_units)
        is_young = self.entries <= MOST and (settled or not shows_units)
        return replace(self, opening=None, lost=lost if is_young else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the rows. Tensors go as bytes, since a pool of processes would open a file for each.

        The user's own objects stay outside those bytes, for whichever pickler can handle their classes.
        """
        given = {name: getattr(self, name) for name in ("model", "labels", "recipe")}
        rest = vars(replace(self.without_rows(), **dict.fromkeys(given)))  # type: ignore[arg-type]
        return _unpickled, (given, pickle.dumps(rest))

    def to(self, device: torch.device) -> "Fitted":
        """A fit that has no stream, on a device."""
        beliefs = {name: belief.map(lambda part: part.to(device)) for name, belief in self.beliefs.items()}
        sampled = self.sampled and replace(
            self.sampled, draws={n: x.to(device) for n, x in self.sampled.draws.items()}
        )
        return replace(self, beliefs=beliefs, sampled=sampled)

    def units_with(self, data: Observations) -> Units:
        """Its own, and those of the labels that are new in `data`."""
        return self.units.extended(self.model.likelihood._measured(data)).beside(data)

    def mark_seen(self, data: Observations) -> None:
        for mode, empty in self.empty.items():
            index = data.index[mode].cpu()
            empty[index[index < len(empty)]] = False

    def series_with(self, data: Observations) -> Tensor | None:
        return None if self.series is None else series_of(data, self.series)

    def seen_with(self, data: Observations) -> tuple[float, float]:
        if self.clock is None or data.times is None:
            return self.seen
        return min(self.seen[0], float(data.times.min())), max(self.seen[1], float(data.times.max()))


@torch.inference_mode(False)
def _unpickled(given: dict[str, Any], rest: bytes) -> Fitted:
    fitted = object.__new__(Fitted)
    vars(fitted).update(pickle.loads(rest) | given)
    return fitted


def series_of(data: Observations, *known: Tensor) -> Tensor | None:
    """The distinct combinations of labels, (series, modes), unless they are too many to keep."""
    if max(data.size.values()) > MOST_SERIES or shards.active():
        return None
    every = torch.cat([*known, torch.stack([data.index[mode] for mode in data.modes], 1).cpu()])
    numbers = cell_numbers(list(every.T))
    if (count := int(numbers.max()) + 1) > MOST_SERIES:
        return None
    return every.new_empty(count, every.shape[1]).index_copy_(0, numbers, every)
