"""One safetensors file with a JSON header. It is replaced whole, and reading it runs no code from it."""

import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeAlias

import safetensors
import safetensors.torch
from torch import Tensor

from pyrotensor.data.files.formats import name_of
from pyrotensor.errors import DataError
from pyrotensor.posterior.store.migration import VERSION

_KEY = "pyrotensor"
File: TypeAlias = str | PathLike[str] | IO[bytes]


def write_file(path: File, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    header = header | {"digest": digest(tensors)}
    content = safetensors.torch.save(tensors, {_KEY: json.dumps(header)})
    if isinstance(path, str | PathLike):
        _write_atomically(Path(path).expanduser(), content)
    else:
        _binary(path, "write").write(content)


def _binary(file: Any, action: str) -> IO[bytes]:
    if not hasattr(file, action) or isinstance(file, io.TextIOBase):
        raise DataError(f"expected a path, or a file that is open in binary mode, not {type(file).__name__}")
    return file


@contextmanager
def opened(source: File) -> Iterator[tuple[Callable[[], dict[str, Tensor]], Any]]:
    """What reads the tensors, and the header, which safetensors puts first, after its length."""
    path = name_of(source)
    source = Path(source).expanduser() if isinstance(source, str | PathLike) else source
    if isinstance(source, Path) and not source.is_file():
        raise DataError(f"cannot read {path}: there is no such file")
    content = source.read_bytes() if isinstance(source, Path) else _binary(source, "read").read()
    try:
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY])
        if header["version"] > VERSION:
            raise DataError(f"{path} has format version {header['version']}, and needs a newer pyrotensor")
        yield partial(safetensors.torch.load, content), header
    except DataError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} is not a pyrotensor posterior, or is cut short") from error


def digest(tensors: dict[str, Tensor]) -> str:
    total = hashlib.sha256()
    for key in sorted(tensors):
        total.update(tensors[key].numpy().tobytes())
    return total.hexdigest()


def _write_atomically(path: Path, content: bytes) -> None:
    """A link keeps its target, and a file its permissions. A device or a pipe is written as it is."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with open(draft, "wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
