"""The subcommands that ask a saved model."""

from dataclasses import replace
from typing import Any

import click
import pandas as pd
from click import argument, option

from pyrotensor.cli import flags
from pyrotensor.cli.output import write_csv
from pyrotensor.cli.rows import asked_table, one_table, parsed_rows
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.parts import read_feature_files
from pyrotensor.data.files.table import Spelling, folded, match
from pyrotensor.data.frames.labels import NUMBER
from pyrotensor.posterior import load
from pyrotensor.predict.predictions import COLUMNS


@click.command()
@argument("model")
@argument("file")
@flags.LEVEL
@flags.RAW
@flags.FEATURES
@flags.NAME
@flags.ASKED_WIDE
@flags.SPELLING
def predict(
    model: str,
    file: str,
    level: float,
    raw: bool,
    features: Any,
    name: str | None,
    wide: bool,
    columns: str | None,
    **spelt: Any,
) -> None:
    """Print FILE's rows as CSV, each followed by MODEL's mean, std, lower, upper and mean_std."""
    posterior, spelling = one_table(load(model), name), Spelling(**spelt)
    table = asked_table(fitted := posterior._fitted, file, spelling, wide, columns)
    rows = table.numbers(spelling) if posterior.model._takes_frames else parsed_rows(fitted, table, spelling)
    more = {"features": read_feature_files(features, spelling)} if features else {}
    write_csv(table.cells, posterior.predict(rows, level, **more), raw)


@click.command()
@argument("model")
@option("--horizon", required=True, type=int, metavar="H", help="How many times ahead.")
@option("--freq", metavar="STEP", help="A number, a duration such as 1h, or MS. By default, the data's.")
@option("--covariates", metavar="FILE", help="Their values at the times to come, by time and any modes.")
@flags.LEVEL
@flags.RAW
@flags.NAME
@flags.SPELLING
def forecast(
    model: str,
    horizon: int,
    freq: str | None,
    covariates: str | None,
    level: float,
    raw: bool,
    name: str | None,
    **spelt: Any,
) -> None:
    """Print each of MODEL's series at its next times, as CSV with predict's columns."""
    step = float(freq) if freq and NUMBER.fullmatch(freq) else freq
    posterior, spelling, coming = one_table(load(model), name), Spelling(**spelt), None
    if covariates is not None and (fitted := posterior._fitted).clock:
        encoded = fitted.units.side.covariates
        (given,) = read_tables(
            covariates, [fitted.clock.name, *(encoded.columns if encoded else ())], spelling
        )
        coming = parsed_rows(fitted, given.with_any(fitted.labels), spelling)
    table = posterior.forecast(horizon, step, level, covariates=coming)
    write_csv(table.iloc[:, : -len(COLUMNS)], table.iloc[:, -len(COLUMNS) :], raw)


@click.command()
@argument("model")
@argument("file")
@flags.list_option("--by", "Columns of FILE whose groups each get a total. By default there is one.")
@option(
    "--weights", metavar="COLUMN", help="What multiplies each row: 1/n for a mean, 1 and -1 for a contrast."
)
@flags.LEVEL
@flags.RAW
@flags.NAME
@flags.ASKED_WIDE
@flags.SPELLING
def aggregate(
    model: str,
    file: str,
    by: list[str] | None,
    weights: str | None,
    level: float,
    raw: bool,
    name: str | None,
    wide: bool,
    columns: str | None,
    **spelt: Any,
) -> None:
    """Print the total of the values of FILE's rows as CSV: MODEL's mean, std, lower and upper."""
    posterior, spelling = one_table(load(model), name), Spelling(**spelt)
    ask, fitted = posterior.aggregate, posterior._fitted  # which some kinds of posterior refuse
    table = asked_table(fitted, file, spelling, wide, columns)
    known = {folded(column): column for column in table.found}
    *groups, amount = (column and known.get(folded(column), column) for column in [*(by or ()), weights])
    further = match([column for column in [*groups, amount] if column], list(table.cells.columns))
    numbers = [amount] if amount and amount not in table.found else []
    rows = parsed_rows(fitted, replace(table, found=further | table.found), spelling, numbers)
    rows = rows.astype(dict.fromkeys(rows[groups].select_dtypes("category"), object))  # to sort by value
    totals = ask(rows, groups or None, amount, level)
    write_csv(totals.index.to_frame() if groups else pd.DataFrame(index=totals.index), totals, raw)


@click.command()
@argument("model")
def show(model: str) -> None:
    """Describe a saved MODEL."""
    posterior = load(model)
    click.echo("\n  ".join([repr(posterior), *posterior._described()]))
