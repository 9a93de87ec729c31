"""The subcommands and their flags."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

import click
from click import argument, option

from pyrotensor.auto import auto
from pyrotensor.auto.effort import EFFORTS
from pyrotensor.cli import flags
from pyrotensor.cli.chunks import fit_chunks, read_chunks
from pyrotensor.cli.describe import RANK, describe_model, is_toml
from pyrotensor.cli.output import check_output, means_of_folds, write_csv
from pyrotensor.cli.tables import read_coupled, read_table
from pyrotensor.compare import compare as compare_models
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.parts import read_feature_files
from pyrotensor.data.files.table import Spelling
from pyrotensor.data.frames.labels import ISO_DATE, NUMBER
from pyrotensor.errors import DataError
from pyrotensor.fit import fit as fit_model
from pyrotensor.infer import METHODS
from pyrotensor.models import CP
from pyrotensor.models.rows import middle_year
from pyrotensor.posterior import load
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.posterior.findings import INTERRUPTED
from pyrotensor.predict.predictions import COLUMNS


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pyrotensor")
def commands() -> None:
    """Bayesian tensor decompositions: from a table to predictions with error bars."""


@commands.command()
@flags.TABLE
@option(
    "--model",
    default="CP",
    metavar="NAME|FILE.toml",
    help="CP (the default), Tucker, Neural, NeuralKernel, LatentClass, Density, a preset, a file, or auto.",
)
@option("--effort", type=click.Choice(list(EFFORTS)), help="That of --model auto.  [default: normal]")
@option("--by", metavar="COLUMN", help="For --model auto: a mode whose new labels, or the time, to predict.")
@option("--rank", metavar="R", help=f"A number, or for Tucker one for each mode.  [default: {RANK}]")
@option("--method", metavar="NAME", help=f"{', '.join(METHODS)}. By default, the best for the model.")
@option("--out", required=True, type=Path, metavar="MODEL", help="Where to save the posterior.")
@option("--checkpoint", type=Path, metavar="FILE", help="Write the fit here every minute, and go on from it.")
@option(
    "--distributed", is_flag=True, help="Under torchrun: each process reads FILE with its number for {rank}."
)
@flags.saving
@flags.wide
@flags.SPELLING
def fit(
    file: str,
    model: str,
    rank: str | None,
    likelihood: str | None,
    method: str | None,
    seed: int,
    device: str | None,
    out: Path,
    checkpoint: Path | None,
    distributed: bool,
    effort: str | None,
    by: str | None,
    save: Callable[..., None],
    **reading: Any,
) -> None:
    """Fit a model to a FILE (text, a workbook, Parquet, .tns, .mtx, or - for standard input), and save it.

    A FILE that ends in .toml lists several tables, which are fitted together.
    """
    shards = range(int(os.environ.get("WORLD_SIZE", "1")) if distributed else 0)
    files = [file, *(file.replace("{rank}", str(shard)) for shard in shards)]
    check_output(out := out.expanduser(), [*files, *filter(is_toml, [model]), *reading["features"].values()])
    if model.lower() == "auto":
        if any([rank, likelihood, method, device, checkpoint, distributed, is_toml(file)]):
            raise DataError(
                "--model auto fits one table, and takes no --rank, --likelihood, --method, --device, "
                "--checkpoint or --distributed"
            )
        mixture = auto(read_table(CP(RANK), file, **reading), effort=effort or "normal", by=by, seed=seed)
        save(mixture, out)
        if INTERRUPTED in mixture._history.warnings:
            raise click.Abort
        return
    if effort or by:
        raise DataError("--effort and --by are for --model auto")
    described = describe_model(model, rank, likelihood)
    if distributed and "{rank}" not in file:
        raise DataError(
            "with --distributed, FILE must hold {rank}, or every process would read the same rows"
        )
    process = os.environ.get("RANK", "0") if distributed else "0"
    file = file.replace("{rank}", process) if distributed else file
    method = method.lower() if method else described._method
    options: Any = {"seed": seed, "device": device, "checkpoint": checkpoint, "distributed": distributed}
    if is_toml(file):
        coupled, tables = read_coupled(file, model, rank, likelihood, reading, out)
        posterior: Any = fit_model(coupled, tables, method, **options)
    elif method == "adf" and not described._takes_frames and reading["zeros"] is False:
        del reading["zeros"]
        with closing(read_chunks(file, **reading)) as chunks:
            posterior = fit_chunks(described, chunks, options)
    else:
        posterior = fit_model(described, read_table(described, file, **reading), method, **options)
    if process == "0":
        save(posterior, out)


@commands.command()
@flags.TABLE
@option("--model", multiple=True, metavar="A,B", help="Names or TOML files, as for fit.  [default: CP]")
@option("--rank", multiple=True, metavar="R,S", help=f"Each model is tried at each.  [default: {RANK}]")
@option("--method", multiple=True, metavar="A,B", help="By default, the best for each model.")
@option("--folds", default=5, show_default=True, help="1 holds out a fifth of the rows.")
@option("--horizon", type=int, metavar="H", help="Each fold forecasts so many times, by rolling origin.")
@option("--top", metavar="MODE", help="Score the ranking of its labels. With --zeros, the last mode's.")
@flags.wide
@flags.SPELLING
def compare(
    file: str,
    model: tuple[str, ...],
    rank: tuple[str, ...],
    likelihood: str | None,
    method: tuple[str, ...],
    folds: int,
    top: str | None,
    horizon: int | None,
    seed: int,
    device: str | None,
    **reading: Any,
) -> None:
    """Cross-validate models and methods on FILE. Print a row for each fit as CSV, and the means after it."""
    names, ranks, methods = (flags.split(",".join(given) or None) for given in (model, rank, method))
    methods = methods and [word.lower() for word in methods]
    tried = product(names or ["CP"], ranks or [None])
    described = [(name, describe_model(name, size, likelihood)) for name, size in tried]
    models: Any = {
        name + (f"({built.rank})" if hasattr(built, "rank") else ""): built for name, built in described
    }
    data = read_table(described[0][1], file, **reading)
    table = compare_models(models, data, methods, folds, seed, top=top, horizon=horizon, device=device)
    write_csv(table.iloc[:, :2], table.iloc[:, 2:], raw=False)
    sys.stdout.flush()
    click.echo(means_of_folds(table), err=True)
    asked = table[table["model"].isin(list(models))]
    if asked["seconds"].isna().all():
        raise DataError(f"no model could be fitted: {asked['note'].iloc[0]}")


@commands.command()
@argument("model", type=Path)
@argument("file")
@option("--forget", default=0.0, metavar="SHARE", help="The share of the earlier evidence to drop first.")
@option("--out", type=Path, metavar="MODEL", help="Where to save the result, in place of MODEL.")
@flags.saving
@flags.FEATURES
@flags.NAME
@flags.wide
@flags.SPELLING
def update(
    model: Path,
    file: str,
    forget: float,
    out: Path | None,
    save: Callable[..., None],
    name: str | None,
    **reading: Any,
) -> None:
    """Take the rows of FILE, or of - for standard input, into a saved MODEL."""
    table = _one_table(posterior := load(model), name)
    take_in = posterior.update  # which some kinds of posterior refuse
    if name is not None and forget:
        raise DataError("a model of several tables takes no --forget")
    check_output(out := (out or model).expanduser(), [file, *reading["features"].values()])
    fitted = table._fitted
    dated = [mode for mode, labels in fitted.labels.items() if ISO_DATE.fullmatch(str(labels[0]))]
    time = fitted.clock and fitted.clock.name
    reading |= {"weight": fitted.weight, "may_lack_weight": True, "exposure": fitted.exposure}
    covariates = fitted.units.side.covariates
    reading |= {"levels": fitted.units.levels, "covariates": covariates and covariates.columns}
    reading |= {"categories": covariates and covariates.levels, "near": middle_year(fitted)}
    chunks = read_chunks(file, list(fitted.labels), fitted.value, time, dated=dated, **reading)
    with closing(chunks):
        for chunk in chunks:
            if name is None:
                take_in(chunk, forget=forget)
            else:
                take_in({name: chunk})
            forget = 0.0
    save(posterior, out)


@commands.command()
@argument("model")
@argument("file")
@flags.LEVEL
@flags.RAW
@flags.FEATURES
@flags.NAME
@flags.SPELLING
def predict(
    model: str, file: str, level: float, raw: bool, features: Any, name: str | None, **spelt: Any
) -> None:
    """Print FILE's rows as CSV, each followed by MODEL's mean, std, lower, upper and mean_std."""
    posterior, spelling = _one_table(load(model), name), Spelling(**spelt)
    fitted = posterior._fitted
    modes, clock, amounts = list(fitted.labels), fitted.clock, [fitted.weight, fitted.exposure]
    encoded = fitted.units.side.covariates
    covariates, categories = (encoded.columns, encoded.levels) if encoded else ((), ())
    (table,) = read_tables(file, [*modes, *([clock.name] if clock else []), *covariates], spelling)
    if posterior.model._takes_frames:
        rows = table.numbers(spelling)
    else:
        known: Any = {"variables": covariates, "categories": categories, "near": middle_year(fitted)}
        rows = table.with_any(amounts).parse(None, clock and clock.name, spelling, amounts=amounts, **known)
    more = {"features": read_feature_files(features, spelling)} if features else {}
    write_csv(table.cells, posterior.predict(rows, level, **more), raw)


@commands.command()
@argument("model")
@option("--horizon", required=True, type=int, metavar="H", help="How many times ahead.")
@option("--freq", metavar="STEP", help="A number, a duration such as 1h, or MS. By default, the data's.")
@flags.LEVEL
@flags.RAW
@flags.NAME
def forecast(model: str, horizon: int, freq: str | None, level: float, raw: bool, name: str | None) -> None:
    """Print each of MODEL's series at its next times, as CSV with predict's columns."""
    step = float(freq) if freq and NUMBER.fullmatch(freq) else freq
    table = _one_table(load(model), name).forecast(horizon, step, level)
    write_csv(table.iloc[:, : -len(COLUMNS)], table.iloc[:, -len(COLUMNS) :], raw)


@commands.command()
@argument("model")
def show(model: str) -> None:
    """Describe a saved MODEL."""
    posterior = load(model)
    click.echo("\n  ".join([repr(posterior), *posterior._described()]))


def _one_table(posterior: Any, name: str | None) -> Any:
    if not isinstance(posterior, CoupledPosterior):
        if name is not None:
            raise DataError("--table is for a model of several tables, and this has one")
        return posterior
    if name is None:
        names = ", ".join(posterior)
        raise DataError(f"this is a model of several tables: choose one of {names} with --table")
    return posterior[name]
