"""The flags that several subcommands share."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from click import Choice, argument, option

from pyrotensor import likelihoods
from pyrotensor.cli.output import save
from pyrotensor.errors import DataError

Command = Callable[..., None]
_LIKELIHOODS = ", ".join(name for name in likelihoods.__all__ if name != "Likelihood")


def _together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def split(text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",")]


def list_option(name: str, help: str, *aliases: str) -> Callable[[Command], Command]:
    return option(name, *aliases, metavar="A,B", callback=lambda context, flag, text: split(text), help=help)


def _by_mode(context: Any, flag: Any, pairs: tuple[str, ...]) -> dict[str, str]:
    files = dict(pair.partition("=")[::2] for pair in pairs)
    if not all(files.values()) or len(files) < len(pairs):
        raise DataError(
            "--features takes a mode and a file, as in --features item=items.csv, once for each mode"
        )
    return files


def saving(command: Command) -> Command:
    """The command gets `save(posterior, out)`, which writes what these flags say."""

    @option("--keep-rows", is_flag=True, help="Save a small table's rows too, for later updates.")
    @option("--past/--no-past", default=True, help="--no-past saves only what forecasts and updates need.")
    @wraps(command)
    def with_save(keep_rows: bool, past: bool, **others: Any) -> None:
        if keep_rows and not past:
            raise DataError("the rows are the past, so --keep-rows cannot go with --no-past")
        command(save=partial(save, keep_rows=keep_rows, past=past), **others)

    return with_save


def wide(command: Command) -> Command:
    """The command gets `wide`, which is None or the name of the headings."""

    @option("--wide", is_flag=True, help="Every column that no other flag names holds values.")
    @option(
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


def _zeros(command: Command) -> Command:
    """The command gets `zeros`, which is their weight, or whether there are any."""

    @option("--zeros", is_flag=True, help="Every absent cell is a 0, as in clicks or a log of sales.")
    @option("--zero-weight", type=float, metavar="W", help="The same, with the weight of each.")
    @wraps(command)
    def with_zeros(zeros: bool, zero_weight: float | None, **others: Any) -> None:
        command(zeros=zeros if zero_weight is None else zero_weight, **others)

    return with_zeros


FEATURES = option(
    "--features",
    multiple=True,
    metavar="MODE=FILE",
    callback=_by_mode,
    help="A row for each label of a mode.",
)
LEVEL = option("--level", default=0.9, show_default=True, help="The probability of the interval.")
RAW = option("--raw", is_flag=True, help="Put no apostrophe before text that looks like a formula.")
NAME = option("--table", "name", metavar="NAME", help="Which one, of a model of several tables.")
TARGET = option(
    "--target", metavar="FILE", help="The rows that will be asked about, which the folds imitate."
)
ASKED_WIDE = _together(
    option("--wide", is_flag=True, help="FILE has a column for each label of a mode, or for each time."),
    option("--columns", metavar="NAME", help="What those headings stand for. By default, what FILE lacks."),
)

SPELLING = _together(
    option("--decimal", type=Choice([".", ","]), help="The decimal mark, which settles 1,234."),
    option("--dayfirst/--monthfirst", default=None, help="How to read 01/02/2024."),
    option("--encoding", default="utf-8-sig", help="The file's encoding, if not UTF-8."),
    list_option("--names", "The columns of a file with no header."),
    option("--sep", metavar="TEXT", help="What separates the cells, if not one of , ; | or a tab."),
    option(
        "--missing", multiple=True, metavar="TEXT", help="A marker of a missing value. It may be repeated."
    ),
    option("--time-format", metavar="FORMAT", help="The times' spelling, such as '%d/%m/%Y %H.%M'."),
    option("--sheet", metavar="NAME", help="Which one, of a workbook."),
)

# The file to fit, its columns, and the flags that every fit has.
TABLE = _together(
    argument("file"),
    list_option(
        "--modes",
        "Label columns (one will do with --time), or a density's columns. A .tns or .mtx file needs none.",
    ),
    option("--value", metavar="COLUMN", help="The values. Without it, each row is an event of value 1."),
    option("--time", metavar="COLUMN", help="The times, as numbers or dates, for a model such as BCTT."),
    option("--weight", metavar="COLUMN", help="How many rows each row counts for."),
    option("--exposure", metavar="COLUMN", help="What multiplies a count's rate, or its trials."),
    list_option("--covariates", "Further columns to regress on."),
    FEATURES,
    _zeros,
    option("--likelihood", metavar="NAME", help=f"{_LIKELIHOODS}.  [default: Gaussian]"),
    option("--seed", default=0, show_default=True),
    option("--device", metavar="NAME", help="cuda fits on a GPU."),
)
