"""Where a command saves its model, which is never over one of its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from pyrotensor.errors import DataError
from pyrotensor.posterior import Posterior


def check_output(out: Path, inputs: Iterable[str | Path]) -> None:
    """An input may be a folder of parts, or - for a file that the shell has opened."""
    if out.is_dir() or not os.access(out.parent, os.W_OK) or not out.parent.is_dir():
        raise DataError(f"cannot write {out}: --out must be a file in a folder that you can write to")
    places = [out, *out.resolve().parents] if out.exists() else []
    for given in (Path("/dev/stdin" if path == "-" else path).expanduser() for path in inputs):
        if given.exists() and any(map(given.samefile, places)):
            raise DataError(f"--out would overwrite the input {out}")


def save(posterior: Posterior, out: Path, keep_rows: bool, past: bool) -> None:
    posterior.save(out, keep_rows=keep_rows, past=past)
    click.echo(f"{posterior}\n  saved: {out}", err=True)
