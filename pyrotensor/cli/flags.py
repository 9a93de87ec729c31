"""The flags that several subcommands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from pyrotensor import likelihoods
from pyrotensor.errors import DataError

_LIKELIHOODS = ", ".join(name for name in likelihoods.__all__ if name != "Likelihood")
DECIMAL = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, which settles 1,234."
)


def spelling(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that say how a file is written."""
    options = [
        click.option("--dayfirst/--monthfirst", default=None, help="How to read 01/02/2024."),
        click.option("--encoding", default="utf-8-sig", help="The file's encoding, if not UTF-8."),
        click.option(
            "--names",
            metavar="A,B",
            callback=lambda *given: listed(given[2]),
            help="The columns of a file with no header.",
        ),
        click.option("--sep", metavar="TEXT", help="What separates the cells, if not one of , ; | or a tab."),
        click.option(
            "--missing",
            multiple=True,
            metavar="TEXT",
            help="A marker of a missing value. It may be repeated.",
        ),
        click.option(
            "--time-format", metavar="FORMAT", help="The times' spelling, such as '%d/%m/%Y %H.%M'."
        ),
        click.option("--sheet", metavar="NAME", help="Which one, of a workbook."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def saving(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that say what a saved model holds."""

    @click.option("--keep-rows", is_flag=True, help="Save a small table's rows too, for later updates.")
    @click.option(
        "--past/--no-past", default=True, help="--no-past saves only what forecasts and updates need."
    )
    @wraps(command)
    def checked(keep_rows: bool, past: bool, **others: Any) -> None:
        if keep_rows and not past:
            raise DataError("the rows are the past, so --keep-rows cannot go with --no-past")
        command(keep_rows=keep_rows, past=past, **others)

    return checked


def wide(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `wide`, which is None or the name of the headings."""

    @click.option("--wide", is_flag=True, help="Every column that no other flag names holds values.")
    @click.option(
        "--columns",
        metavar="NAME",
        help="With --wide, the headings' name. Times need that of --time.  [default: series]",
    )
    @wraps(command)
    def with_headings(wide: bool, columns: str | None, **others: Any) -> None:
        if columns and not wide:
            raise DataError("--columns is for --wide")
        command(wide=(columns or "series") if wide else None, **others)

    return with_headings


def _by_mode(context: Any, option: Any, pairs: tuple[str, ...]) -> dict[str, str] | None:
    files = dict(pair.partition("=")[::2] for pair in pairs)
    if not all(files.values()) or len(files) < len(pairs):
        raise DataError(
            "--features takes a mode and a file, as in --features item=items.csv, once for each mode"
        )
    return files or None


FEATURES = click.option(
    "--features",
    multiple=True,
    metavar="MODE=FILE",
    callback=_by_mode,
    help="A row for each label of a mode.",
)
LEVEL = click.option("--level", default=0.9, show_default=True, help="The probability of the interval.")
RAW = click.option("--raw", is_flag=True, help="Put no apostrophe before text that looks like a formula.")
NAME = click.option("--table", "name", metavar="NAME", help="Which one, of a model of several tables.")


def table(command: Callable[..., None]) -> Callable[..., None]:
    """The file to fit, its columns, and the flags that every fit has."""
    options = [
        click.argument("file"),
        click.option(
            "--modes",
            metavar="A,B",
            help="Label columns (one will do with --time), or a density's columns. "
            "A .tns or .mtx file needs none.",
        ),
        click.option(
            "--value", metavar="COLUMN", help="The values. Without it, each row is an event of value 1."
        ),
        click.option(
            "--time", metavar="COLUMN", help="The times, as numbers or dates, for a model such as BCTT."
        ),
        click.option("--weight", metavar="COLUMN", help="How many rows each row counts for."),
        click.option("--exposure", metavar="COLUMN", help="What multiplies a count's rate, or its trials."),
        click.option(
            "--covariates",
            metavar="A,B",
            callback=lambda *given: listed(given[2]),
            help="Further columns to regress on.",
        ),
        FEATURES,
        click.option("--zeros", is_flag=True, help="Every absent cell is a 0, as in a table of clicks."),
        click.option("--zero-weight", type=float, metavar="W", help="The same, with the weight of each."),
        click.option("--likelihood", metavar="NAME", help=f"{_LIKELIHOODS}.  [default: Gaussian]"),
        click.option("--seed", default=0, show_default=True),
        click.option("--device", metavar="NAME", help="cuda fits on a GPU."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def listed(text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",")]
