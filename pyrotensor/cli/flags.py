"""The flags that several subcommands share."""

from collections.abc import Callable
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
    dayfirst = click.option("--dayfirst/--monthfirst", default=None, help="How to read 01/02/2024.")
    encoding = click.option("--encoding", default="utf-8-sig", help="The file's encoding, if not UTF-8.")
    return dayfirst(encoding(command))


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
            help="Label columns (one will do with --time), or a density's columns. A .tns file needs none.",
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
