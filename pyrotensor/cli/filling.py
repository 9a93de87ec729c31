"""The subcommand that returns a file with its gaps filled."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from click import argument, option

from pyrotensor.cli import flags
from pyrotensor.cli.describe import RANK, describe_model, is_toml
from pyrotensor.cli.output import check_output, escaped, write_like
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.table import Spelling, match
from pyrotensor.data.frames.columns import unused
from pyrotensor.errors import DataError
from pyrotensor.impute.files import reader_of
from pyrotensor.impute.frames import VARIABLE, completed, keys_of, of_totals, read_variables
from pyrotensor.impute.gaps import Request
from pyrotensor.impute.totals import total_rows


@click.command()
@argument("file")
@flags.list_option(
    "--labels", "Columns that identify a row. Every other but the time is a variable.", "--modes"
)
@option("--time", metavar="COLUMN", help="The rows' times, as numbers or dates.")
@option("--model", default="auto", show_default=True, metavar="NAME|FILE.toml", help="As for fit.")
@option("--rank", metavar="R", help=f"That of --model.  [default: {RANK}]")
@option("--draws", type=int, metavar="M", help="So many imputations, one after another and numbered.")
@option("--seed", default=0, show_default=True)
@option("--out", type=Path, metavar="FILE", help="Where to write the table, in place of standard output.")
@flags.RAW
@flags.SPELLING
def impute(
    file: str,
    labels: list[str] | None,
    time: str | None,
    model: str,
    rank: str | None,
    draws: int | None,
    seed: int,
    out: Path | None,
    raw: bool,
    **spelt: Any,
) -> None:
    """Print FILE as it is, but with its gaps filled."""
    if out is not None:
        check_output(out := out.expanduser(), [file, *filter(is_toml, [model])])
    if (is_auto := model.lower() == "auto") and rank:
        raise DataError("--rank is for a --model other than auto")
    request = Request(None if is_auto else describe_model(model, rank, None, VARIABLE), draws, seed)
    (table,) = read_tables(file, [], spelling := Spelling(**spelt))
    if table.delimiter is None and any(table.cells.index.names):  # Parquet keeps pandas' index
        table = replace(table, cells=table.cells.reset_index())
    whole, names = table.cells, [*(labels or ()), *filter(None, [time])]
    is_empty = table.empty.all(axis=1)
    table = replace(table, cells=whole[~is_empty], found=match(names, list(whole.columns)))
    if is_empty.all():
        raise DataError("the table has no rows")
    named, is_total = (
        np.flatnonzero(whole.columns.isin(table.found.values())).tolist(),
        np.zeros_like(is_empty),
    )
    is_total[~is_empty] = total_rows(table.cells.reset_index(drop=True), named, reader_of(table, spelling))
    table = replace(table, cells=whole[is_row := ~is_empty & ~is_total])
    keys, dated = keys_of(table.parse(None, time, spelling) if names else table.cells, labels or [], time)
    variables = read_variables(table.cells, named, reader_of(table, spelling))
    filled = [whole.copy() for _ in range(request.copies(whole.size))]
    for copy, rows in zip(filled, completed(table.cells, variables, keys, dated, request), strict=True):
        for k in (k for k, variable in variables.items() if variable.gaps.any()):
            copy.iloc[is_row, k] = rows.iloc[:, k].array
    result = pd.concat(filled)
    numbers = [k for k, variable in variables.items() if variable.levels is None]
    if draws is not None:
        result.insert(0, unused("draw", list(whole.columns)), np.arange(draws).repeat(len(whole)) + 1)
    write_like(table, spelling, result, out, partial(escaped, raw=raw, numbers=np.add(numbers, bool(draws))))
    counts = [int(variable.gaps.sum()) for variable in variables.values() if variable.gaps.any()]
    empty = f"; {is_empty.sum():,} row(s) with nothing in them stay empty" * bool(is_empty.any())
    totals = f"; {of_totals(whole.index[is_total], whole.index.name or 'row')}" if is_total.any() else ""
    click.echo(f"filled {sum(counts):,} gap(s) in {len(counts):,} column(s){empty}{totals}", err=True)
