"""What a fit leaves behind: the bound model, and what a method has learned of its latents."""

import pickle
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.data.first_rows import MOST, FirstRows, Lost
from pyrotensor.engine.beliefs import Sampled, State
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import DataError
from pyrotensor.evaluation.check import Check
from pyrotensor.infer import ADF, METHODS, Method
from pyrotensor.models import Decomposition
from pyrotensor.models.bound import Bound
from pyrotensor.ops import shards
from pyrotensor.predict.answers import Answer


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Bound):
    """All that predictions and updates depend on.

    A sampler's fit predicts from what it has `sampled`, and its `beliefs` are where an update starts.
    `stream` is what `adf` remembers, and `updates` how it takes in a batch. That changes `empty` and
    `stream` in place.
    """

    beliefs: dict[str, Belief]
    sampled: Sampled | None = None
    method: str
    options: Method | None  # unless a saved file could not hold them
    linearises: bool
    is_default: bool = True  # whether the user left the method open
    reason: str = ""  # why the default was this method
    seed: int = 0
    check: Check = field(default_factory=Check)
    latest_check: Answer | None = None  # of its forecast of its own latest rows
    loadings: tuple[Tensor, Tensor] | None = None  # of its series, where their past has been dropped
    order: tuple[int, ...] | None = None  # of the components as they are shown, where other tables share them
    updates: ADF
    stream: Stream | None = None
    first_rows: FirstRows | None = None
    lost: Lost | None = None  # what came before the `first_rows`

    @classmethod
    def blank(cls, model: Decomposition, data: Entries, method: Method, **more: Any) -> "Fitted":
        """All but what the method finds, which `at` adds."""
        updates = method if isinstance(method, ADF) else ADF()
        of_method = {"method": method.name, "options": method, "linearises": method.linearises}
        return cls.of(model, data, beliefs={}, updates=updates, **of_method, **more)

    def at(self, state: State) -> "Fitted":
        return replace(self, beliefs=dict(state.settled()), stream=state.stream, sampled=state.sampled)

    @property
    def kind(self) -> type[Method]:
        """Its method's class. A user's own is unknown once it has been saved."""
        return type(self.options) if self.options else METHODS.get(self.method, Method)

    @property
    def linearised(self) -> bool:
        """Whether the beliefs were last fitted to the tangent plane of `entrywise`."""
        return self.linearises or self.stream is not None

    @property
    def shown(self) -> dict[str, Belief]:
        """The beliefs that people read."""
        self.require_finished()
        return self.sampled.summary if self.sampled else self.beliefs

    def require_finished(self) -> None:
        if self.sampled and not self.sampled.summary:
            raise DataError("this sampler's checkpoint can only predict; the same call to pt.fit finishes it")

    def copy(self) -> "Fitted":
        empty = {mode: empty.clone() for mode, empty in self.empty.items()}
        return replace(self, empty=empty, stream=self.stream and self.stream.copy())

    def keeping(self, data: Entries) -> "Fitted":
        """With `data`, which it has just been fitted to, as its first rows, if they are few."""
        if shards.active() or self.units.zeros:
            return self
        rows = data.unpooled
        return replace(self, first_rows=FirstRows.of(rows, 0 if self.stream else len(rows)), lost=None)

    def without_rows(self) -> "Fitted":
        """With a count of its first entries in their place, for as long as a fresh fit may come."""
        if self.first_rows is None:
            return self
        young = self.lost or self.first_rows
        due = (young.settled or self.entries) + 1
        lost = Lost(self.entries, self.seen[1], young.settled, due, young.shows_units)
        is_young = self.entries <= MOST and (young.settled or not young.shows_units)
        return replace(self, first_rows=None, lost=lost if is_young else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the rows. Tensors go as bytes, since a pool of processes would open a file for each.

        The user's own objects stay outside those bytes, for whichever pickler can handle their classes.
        """
        given = {name: getattr(self, name) for name in ("model", "labels", "options")}
        rest = vars(replace(self.without_rows(), **dict.fromkeys(given)))  # type: ignore[arg-type]
        return _unpickled, (given, pickle.dumps(rest))

    def to(self, device: torch.device) -> "Fitted":
        """A fit that has no stream, on a device."""
        beliefs = {name: belief.map(lambda part: part.to(device)) for name, belief in self.beliefs.items()}
        return replace(self, beliefs=beliefs, sampled=self.sampled and self.sampled.to(device), device=device)


@torch.inference_mode(False)
def _unpickled(given: dict[str, Any], rest: bytes) -> Fitted:
    return Fitted(**pickle.loads(rest) | given)
