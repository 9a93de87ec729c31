"""The `pyrotensor` command. A user's mistake is one line on standard error, and exit status 2."""

import warnings
from collections.abc import Sequence
from typing import Any

import click
from tqdm import tqdm

from pyrotensor.cli.commands import commands
from pyrotensor.errors import DataError, UnsupportedError


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            return int(commands.main(arguments, prog_name="pyrotensor", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
    except click.ClickException as error:
        _say("error", error.format_message())
    except (DataError, UnsupportedError, OSError) as error:
        _say("error", error)
    except click.Abort:
        return 130
    return 2


def _say(kind: str, message: Any) -> None:
    with tqdm.external_write_mode():
        click.echo(f"{kind}: {' '.join(str(message).splitlines())}", err=True)
