"""A saved posterior that says which fit it is on the way to, so that the same call can go on from it."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch

from pyrotensor.data import Observations
from pyrotensor.data.sharded import require_same
from pyrotensor.data.side.side import NOTHING
from pyrotensor.errors import DataError, require_positive
from pyrotensor.infer.method import Method, refuse_unless
from pyrotensor.models import Decomposition
from pyrotensor.ops import shards
from pyrotensor.ops.operands import hashed
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.store import side_storage, storage
from pyrotensor.posterior.store.container import digest


class Checkpoint:
    """`earlier` is what the file holds, if there is one, and `finished` says whether that fit had ended."""

    def __init__(
        self,
        path: str | PathLike[str],
        every: float,
        blank: Fitted,
        data: Observations,
        method: Method,
        call: str,
    ) -> None:
        self.path, self.every, self.written = (
            Path(path).expanduser(),
            require_positive("checkpoint_every", every),
            time.monotonic(),
        )
        refuse_unless(lambda kind: kind._resumes, method, "resume from a checkpoint")
        if self.path.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise DataError(
                f"cannot write {path}: a checkpoint must be a file in a folder that you can write to"
            )
        self.fit, self.writes = _fingerprint(blank, data, call), shards.rank() == 0
        self.earlier: tuple[Fitted, History] | None = None
        self.finished = False
        if self.path.exists():
            mark = storage.read_mark(path)
            if mark.get("fit") != self.fit:
                raise DataError(
                    f"{path} is no checkpoint of this model, data, method, seed and init: name another file"
                )
            fitted, history = cast(storage.Fit, storage.read(path, _classes(blank.model)))
            fitted = replace(fitted.to(data.values.device), opening=blank.opening, lost=None)
            self.earlier, self.finished = (fitted, history), mark["finished"]
        require_same(f"steps in {path}, which they must share", self.earlier and self.earlier[1].steps)

    def write_if_due(self, snapshot: Callable[[], Posterior]) -> None:
        if self.writes and time.monotonic() - self.written > self.every:
            self.write(snapshot(), finished=False)

    def write(self, posterior: Posterior, finished: bool) -> None:
        if self.writes:
            mark = {"fit": self.fit, "finished": finished}
            storage.write(self.path, posterior._fitted.without_rows(), posterior._history, mark)
            self.written = time.monotonic()


def _fingerprint(blank: Fitted, data: Observations, call: str) -> str:
    """It does not depend on the entries' order, or on how they are cut into shards."""
    numbers = [
        column.contiguous().view(torch.int64)
        for column in (data.values, data.times, data._weights, data._exposures)
        if column is not None
    ]
    numbers += [] if data._covariates is None else data._covariates.keys(data.values.device)
    (entries,) = shards.total(hashed([*data.index.values(), *numbers]).sum())
    columns = [list(map(str, [mode, *mode_labels])) for mode, mode_labels in blank.labels.items()]
    described = [call, columns, str(blank.value), str(data._time_name), int(entries)]
    described += [data._zeros] if data._zeros else []
    if blank.units.side is not NOTHING:
        covariates, features = blank.units.side.covariates, blank.units.side.features
        packed = side_storage.pack(
            (covariates and covariates.columns, {m: own.features for m, own in features.items()})
        )
        described.append(digest(packed))
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def describe_call(model: Decomposition, method: Method | None, seed: int, init: Posterior | None) -> str:
    """All that a fit depends on but its data."""
    options = {
        n: option if isinstance(option, int | float) else type(option).__name__
        for n, option in vars(method or Method()).items()
    }
    start = init and [
        int(hashed([belief.mean.contiguous().view(torch.int64)]).sum())
        for belief in init._fitted.beliefs.values()
    ]
    return json.dumps([model.to_dict(), type(method).__name__, options, int(seed), start and sum(start)])


def _classes(part: Any) -> list[type]:
    """Those of a model and of all its parts, some of which may be the user's own."""
    if hasattr(part, "to_dict"):
        return [type(part), *(kind for field in fields(part) for kind in _classes(getattr(part, field.name)))]
    items = part.values() if hasattr(part, "values") else part if isinstance(part, tuple) else ()
    return [kind for item in items for kind in _classes(item)]
