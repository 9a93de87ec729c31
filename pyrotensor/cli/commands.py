"""The subcommands."""

import click

from pyrotensor.cli.asking import aggregate, forecast, predict, show
from pyrotensor.cli.filling import impute
from pyrotensor.cli.fitting import compare, fit, update


@click.group(
    commands=[fit, compare, update, predict, forecast, aggregate, impute, show],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="pyrotensor")
def commands() -> None:
    """Bayesian tensor decompositions: from a table to predictions with error bars."""
