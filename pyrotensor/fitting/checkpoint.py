"""A saved posterior that says which fit it is on the way to, so that the same call can go on from it."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pyrotensor.data import Observations
from pyrotensor.data.entries import as_entries
from pyrotensor.data.sharded import require_same
from pyrotensor.data.side.side import NOTHING
from pyrotensor.data.tables import Tables
from pyrotensor.errors import DataError, require_positive
from pyrotensor.infer import Method, require_able
from pyrotensor.models.model import Model
from pyrotensor.ops import shards
from pyrotensor.ops.operands import hashed
from pyrotensor.posterior import Posterior, load
from pyrotensor.posterior.store import side_storage, storage
from pyrotensor.posterior.store.container import digest


class Checkpoint:
    """Once it is open, `earlier` is what the file held, and `finished` says whether that fit had ended."""

    earlier: Any = None
    finished, writes = False, True

    def __init__(self, path: str | PathLike[str], every: float) -> None:
        self.path, self.every = Path(path).expanduser(), require_positive("checkpoint_every", every)
        self.written, self.mark = time.monotonic(), dict[str, Any]()
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise DataError(
                f"cannot write {path}: a checkpoint must be a file in a folder that you can write to"
            )

    def open(self, model: Model, data: Any, method: Method | None, call: str) -> None:
        _require_resumable(method)
        self.writes = shards.rank() == 0
        tables = data.each.values() if isinstance(data, Tables) else [data]
        described = [call, *(part for table in tables for part in _described(table))]
        self.fit = hashlib.sha256(json.dumps(described).encode()).hexdigest()
        if self.path.exists():
            self.mark = storage.read_mark(self.path)
            if self.mark.get("fit") != self.fit:
                raise DataError(
                    f"{self.path} is no checkpoint of this model, data, method, seed and init: "
                    "name another file"
                )
            self.earlier, self.finished = load(self.path, _classes(model)), self.mark["finished"]
        steps = self.earlier and len(self.earlier.history)
        require_same(f"steps in {self.path}, which they must share", steps)

    def write_if_due(self, snapshot: Callable[[], Posterior]) -> None:
        if self.writes and time.monotonic() - self.written > self.every:
            self.write(snapshot(), finished=False)

    def write(self, posterior: Posterior, finished: bool, **more: Any) -> None:
        if self.writes and not self.finished:
            mark = {"fit": self.fit, "finished": finished, **more}
            storage.write(self.path, posterior._contents().shared(), mark)
            self.written = time.monotonic()


class MemberCheckpoint(Checkpoint):
    """That of an ensemble's member after those that are `done`. The file holds them all, `mixed`."""

    def __init__(
        self, whole: Checkpoint, done: list[Posterior], mixed: Callable[[list[Posterior]], Posterior]
    ) -> None:
        super().__init__(whole.path, whole.every)
        self.whole, self.done, self.mixed = whole, list(done), mixed
        if whole.earlier and len(done) < len(whole.earlier.members):
            self.earlier = whole.earlier.members[len(done)]
            self.finished = whole.finished or len(done) < whole.mark["members"]

    def open(self, model: Model, data: Any, method: Method | None, call: str) -> None:
        _require_resumable(method)

    def write(self, posterior: Posterior, finished: bool, **more: Any) -> None:
        if not self.finished:
            self.whole.write(self.mixed([*self.done, posterior]), False, members=len(self.done) + finished)
            self.written = time.monotonic()


def _require_resumable(method: Method | None) -> None:
    if method is not None:
        require_able(method, lambda kind: kind.resumes, "resume from a checkpoint")


def _described(data: Observations) -> list[Any]:
    """It does not depend on the entries' order, or on how they are cut into shards."""
    columns = (data.values, data.times, data.weights, data.exposures)
    numbers = [column.contiguous().view(torch.int64) for column in columns if column is not None]
    numbers += [] if data._covariates is None else data._covariates.keys(data.values.device)
    (entries,) = shards.total(hashed([*data.index.values(), *numbers]).sum())
    labels = [list(map(str, [mode, *known])) for mode, known in data.labels.items()]
    described = [labels, str(data._value_name), str(data._time_name), int(entries)]
    if data._zeros:
        described.append(data._zeros)
    if (side := as_entries(data).units.side) is not NOTHING:
        features = {mode: encoded.features for mode, encoded in side.features.items()}
        described.append(digest(side_storage.pack((side.covariates and side.covariates.columns, features))))
    return described


def _classes(part: Any) -> list[type]:
    """Those of a model and of all its parts, some of which may be the user's own."""
    if hasattr(part, "to_dict"):
        return [type(part), *(kind for field in fields(part) for kind in _classes(getattr(part, field.name)))]
    items = part.values() if hasattr(part, "values") else part if isinstance(part, tuple) else ()
    return [kind for item in items for kind in _classes(item)]
