"""What the commands print, and where they save a model, which is never over one of their inputs."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

import click
import pandas as pd

from pyrotensor.data.files.table import Spelling, Table
from pyrotensor.data.frames.columns import unused
from pyrotensor.errors import DataError
from pyrotensor.posterior import Posterior

# What a spreadsheet would run. A signed number is no formula.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?![\d.,]+(?:[eE][+-]?\d+)?\s*$))")


def write_csv(cells: pd.DataFrame, predictions: pd.DataFrame, raw: bool) -> None:
    """The user's `cells`, then `predictions`, on standard output in UTF-8."""
    taken = [*cells.columns, *predictions.columns]
    moved = {name: unused(f"input_{name}", taken) for name in predictions.columns if name in cells.columns}
    for name, new in moved.items():
        warnings.warn(
            f"the predictions have a column {name!r}, so the input's is written as {new!r}", stacklevel=2
        )
    parts = escaped(cells.rename(columns=moved), raw), predictions
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    table.to_csv(sys.stdout.buffer, index=False, lineterminator="\n")


def write_like(
    table: Table,
    spelling: Spelling,
    cells: pd.DataFrame,
    out: Path | None,
    escape: Callable[[pd.DataFrame], pd.DataFrame],
) -> None:
    """As the name of `out` says, and otherwise as text with the separator of the `table` that was read."""
    kind = out.suffix.lower() if out else ""
    if kind in (".parquet", ".pq"):
        (cells if table.delimiter is None else cells.astype(str)).to_parquet(out, index=False)
    elif kind in (".xlsx", ".ods"):
        escape(cells).to_excel(out, index=False)
    else:
        sep = (table.delimiter or ",").replace(r"\t", "\t").replace(r"\s+", " ")
        escape(cells).to_csv(
            out or sys.stdout.buffer,
            sep=sep if len(sep) == 1 else ",",
            header=spelling.names is None or table.cells.index[0] != 1,
            index=False,
            encoding="utf-8" if out is None or spelling.encoding == "utf-8-sig" else spelling.encoding,
            lineterminator="\n",
        )


def escaped(cells: pd.DataFrame, raw: bool, numbers: Container[int] = ()) -> pd.DataFrame:
    """With an apostrophe before what looks like a formula, but in the columns at the positions `numbers`."""
    found = []

    def escape(cell: Any) -> Any:
        if raw or not isinstance(cell, str) or not _FORMULA.match(cell):
            return cell
        found.append(cell)
        return "'" + cell

    safe = cells.copy(deep=False)
    for k, (_, column) in enumerate(cells.items()):
        if column.dtype.kind not in "biufmM" and k not in numbers:
            safe.isetitem(k, pd.Series([*map(escape, column)], cells.index, object))
    safe.columns = pd.Index([escape(str(name)) for name in cells.columns], object)
    if found:
        warnings.warn(
            f"{len(found):,} cell(s) such as {found[0]!r} get a leading apostrophe, so that a "
            "spreadsheet keeps them as text; --raw turns that off",
            stacklevel=2,
        )
    return safe


def means_of_folds(table: pd.DataFrame) -> str:
    means = table.drop(columns=["fold", "note"]).groupby(["model", "method"], sort=False).mean()
    shown = means.reset_index().to_string(index=False, float_format="{:.4g}".format, na_rep="-")
    return f"\nThe means over {table['fold'].nunique()} fold(s):\n{shown}"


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
