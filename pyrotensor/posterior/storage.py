"""The saved format, which docs/format.md describes. Reading it runs no code from the file."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pyrotensor.data.labels import as_index, from_json, to_json
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Units
from pyrotensor.models import Decomposition
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.poutine.families import GaussianBelief, PrecisionBelief

VERSION = 1
_KEY = "pyrotensor"
_FAMILIES: dict[str, Any] = {"gaussian": GaussianBelief, "precision": PrecisionBelief}


def write(
    path: str | PathLike[str], fitted: Fitted, method: str, history: pd.DataFrame, converged: bool
) -> None:
    families = {kind: name for name, kind in _FAMILIES.items()}
    tensors = {
        f"beliefs/{site}/{field.name}": getattr(belief, field.name)
        .cpu()
        .clone(memory_format=torch.contiguous_format)
        for site, belief in fitted.beliefs.items()
        for field in fields(belief)
    }
    tensors["history"] = torch.tensor(history.to_numpy(dtype=float)).contiguous()
    # The header has a limit of 100 MB, which labels can exceed.
    labels = json.dumps([[to_json(label) for label in labels] for labels in fitted.labels.values()])
    tensors["labels"] = torch.frombuffer(bytearray(labels.encode()), dtype=torch.uint8)
    header = {
        "version": VERSION,
        "model": fitted.model.to_dict(),
        "modes": [to_json(mode) for mode in fitted.labels],
        "value": to_json(fitted.value),
        "units": fitted.units._asdict(),
        "entries": fitted.entries,
        "sites": {site: families[type(belief)] for site, belief in fitted.beliefs.items()},
        "method": method,
        "converged": converged,
        "history": {"index": history.index.name, "columns": list(history.columns)},
        "digest": _digest(tensors),
    }
    _write_atomically(Path(path), safetensors.torch.save(tensors, {_KEY: json.dumps(header)}))


def read(path: str | PathLike[str], classes: Iterable[type]) -> tuple[Fitted, str, pd.DataFrame, bool]:
    if not Path(path).is_file():
        raise DataError(f"cannot read {path}: there is no such file")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            if header["version"] > VERSION:
                raise DataError(
                    f"{path} has format version {header['version']}, and needs a newer pyrotensor"
                )
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if _digest(tensors) != header["digest"]:
            raise DataError(f"{path} is damaged: its numbers are not those that were saved")
        return _unpack(header, tensors, classes)
    except DataError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} is not a pyrotensor posterior, or is cut short") from error


def _unpack(
    header: Any, tensors: dict[str, Tensor], classes: Iterable[type]
) -> tuple[Fitted, str, pd.DataFrame, bool]:
    labels = [as_index(map(from_json, labels)) for labels in json.loads(tensors["labels"].numpy().tobytes())]
    beliefs = {
        site: _FAMILIES[kind](*(tensors[f"beliefs/{site}/{field.name}"] for field in fields(_FAMILIES[kind])))
        for site, kind in header["sites"].items()
    }
    fitted = Fitted(
        model=Decomposition.from_dict(header["model"], classes),
        labels=dict(zip(map(from_json, header["modes"]), labels, strict=True)),
        value=from_json(header["value"]),
        units=Units(**header["units"]),
        entries=header["entries"],
        beliefs=beliefs,
    )
    steps = pd.RangeIndex(1, len(tensors["history"]) + 1, name=header["history"]["index"])
    history = pd.DataFrame(tensors["history"].numpy(), steps, header["history"]["columns"])
    return fitted, header["method"], history, header["converged"]


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(tensors[key].numpy().tobytes())
    return digest.hexdigest()


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
