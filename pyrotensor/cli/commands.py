"""The subcommands and their flags."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from pyrotensor.auto import auto
from pyrotensor.auto.effort import EFFORTS
from pyrotensor.cli import flags
from pyrotensor.cli.chunks import fit_chunks, read_chunks
from pyrotensor.cli.describe import RANK, describe_model
from pyrotensor.cli.flags import listed
from pyrotensor.cli.output import means_of_folds, summary, write_csv
from pyrotensor.cli.reading import read_table, zeros_of
from pyrotensor.cli.saving import check_output, save
from pyrotensor.cli.tables import read_coupled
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
@flags.table
@click.option(
    "--model",
    default="CP",
    metavar="NAME|FILE.toml",
    help="CP (the default), Tucker, Neural, NeuralKernel, LatentClass, Density, a preset, a file, or auto.",
)
@click.option("--effort", type=click.Choice(list(EFFORTS)), help="That of --model auto.  [default: normal]")
@click.option(
    "--by", metavar="COLUMN", help="For --model auto: a mode whose new labels, or the time, to predict."
)
@click.option("--rank", metavar="R", help=f"A number, or for Tucker one for each mode.  [default: {RANK}]")
@click.option("--method", metavar="NAME", help=f"{', '.join(METHODS)}. By default, the best for the model.")
@click.option("--out", required=True, type=Path, metavar="MODEL", help="Where to save the posterior.")
@click.option(
    "--checkpoint", type=Path, metavar="FILE", help="Write the fit here every minute, and go on from it."
)
@click.option(
    "--distributed", is_flag=True, help="Under torchrun: each process reads FILE with its number for {rank}."
)
@flags.saving
@flags.wide
@flags.DECIMAL
@flags.spelling
def fit(
    file: str,
    modes: str | None,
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
    keep_rows: bool,
    past: bool,
    **reading: Any,
) -> None:
    """Fit a model to a FILE (text, a workbook, Parquet, .tns, .mtx, or - for standard input), and save it.

    A FILE that ends in .toml lists several tables, which are fitted together.
    """
    shards = range(int(os.environ.get("WORLD_SIZE", "1")) if distributed else 0)
    files = [file, *(file.replace("{rank}", str(shard)) for shard in shards)]
    models = [model] * model.lower().endswith(".toml")
    check_output(out := out.expanduser(), [*files, *models, *(reading["features"] or {}).values()])
    if model.lower() == "auto":
        if (
            rank
            or likelihood
            or method
            or device
            or checkpoint
            or distributed
            or file.lower().endswith(".toml")
        ):
            raise DataError(
                "--model auto fits one table, and takes no --rank, --likelihood, --method, --device, "
                "--checkpoint or --distributed"
            )
        mixture = auto(
            read_table(CP(RANK), file, modes, reading), effort=effort or "normal", by=by, seed=seed
        )
        save(mixture, out, keep_rows, past)
        if INTERRUPTED in mixture._history.warnings:
            raise click.Abort
        return
    if effort or by:
        raise DataError("--effort and --by are for --model auto")
    decomposition, process = (
        describe_model(model, rank, likelihood),
        os.environ.get("RANK", "0") if distributed else "0",
    )
    if distributed and "{rank}" not in file:
        raise DataError(
            "with --distributed, FILE must hold {rank}, or every process would read the same rows"
        )
    file = file.replace("{rank}", process) if distributed else file
    method = method.lower() if method else decomposition._method
    options: dict[str, Any] = {
        "seed": seed,
        "device": device,
        "checkpoint": checkpoint,
        "distributed": distributed,
    }
    if file.lower().endswith(".toml"):
        posterior: Any = fit_model(
            *read_coupled(file, model, rank, likelihood, reading | {"modes": modes}, out), method, **options
        )
    elif method == "adf" and not decomposition._takes_frames and zeros_of(reading) is None:
        del reading["zeros"], reading["zero_weight"]
        with closing(read_chunks(file, listed(modes), **reading)) as chunks:
            posterior = fit_chunks(decomposition, chunks, options)
    else:
        posterior = fit_model(
            decomposition, read_table(decomposition, file, modes, reading), method, **options
        )
    if process == "0":
        save(posterior, out, keep_rows, past)


@commands.command()
@flags.table
@click.option("--model", multiple=True, metavar="A,B", help="Names or TOML files, as for fit.  [default: CP]")
@click.option("--rank", multiple=True, metavar="R,S", help=f"Each model is tried at each.  [default: {RANK}]")
@click.option("--method", multiple=True, metavar="A,B", help="By default, the best for each model.")
@click.option("--folds", default=5, show_default=True, help="1 holds out a fifth of the rows.")
@click.option(
    "--horizon", type=int, metavar="H", help="Each fold forecasts so many times, by rolling origin."
)
@click.option("--top", metavar="MODE", help="Score the ranking of its labels. With --zeros, the last mode's.")
@flags.wide
@flags.DECIMAL
@flags.spelling
def compare(
    file: str,
    modes: str | None,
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
    names, ranks, methods = (listed(",".join(option) or None) for option in (model, rank, method))
    described = [
        (name, describe_model(name, size, likelihood)) for name in names or ["CP"] for size in ranks or [None]
    ]
    models: Any = {
        name + (f"({built.rank})" if hasattr(built, "rank") else ""): built for name, built in described
    }
    data = read_table(described[0][1], file, modes, reading)
    table = compare_models(
        models,
        data,
        methods and [word.lower() for word in methods],
        folds,
        seed,
        top=top,
        horizon=horizon,
        device=device,
    )
    write_csv(table.iloc[:, :2], table.iloc[:, 2:], raw=False)
    sys.stdout.flush()
    click.echo(means_of_folds(table), err=True)
    asked = table[table["model"].isin(list(models))]
    if asked["seconds"].isna().all():
        raise DataError(f"no model could be fitted: {asked['note'].iloc[0]}")


@commands.command()
@click.argument("model", type=Path)
@click.argument("file")
@click.option(
    "--forget", default=0.0, metavar="SHARE", help="The share of the earlier evidence to drop first."
)
@click.option("--out", type=Path, metavar="MODEL", help="Where to save the result, in place of MODEL.")
@flags.saving
@flags.FEATURES
@flags.NAME
@flags.wide
@flags.DECIMAL
@flags.spelling
def update(
    model: Path,
    file: str,
    forget: float,
    out: Path | None,
    keep_rows: bool,
    past: bool,
    name: str | None,
    **reading: Any,
) -> None:
    """Take the rows of FILE, or of - for standard input, into a saved MODEL."""
    table = _one_table(posterior := load(model), name)
    take_in = posterior.update  # which some kinds of posterior refuse
    if name is not None and forget:
        raise DataError("a model of several tables takes no --forget")
    check_output(out := (out or model).expanduser(), [file, *(reading["features"] or {}).values()])
    fitted = table._fitted
    dated = [mode for mode, labels in fitted.labels.items() if ISO_DATE.fullmatch(str(labels[0]))]
    time = fitted.clock and fitted.clock.name
    reading |= {"weight": fitted.weight, "may_lack_weight": True, "exposure": fitted.exposure}
    covariates = fitted.units.side.covariates
    reading |= {"levels": fitted.units.levels, "covariates": covariates and covariates.columns}
    reading |= {"categories": covariates and covariates.levels, "near": middle_year(fitted)}
    with closing(
        read_chunks(file, list(fitted.labels), fitted.value, time, dated=dated, **reading)
    ) as chunks:
        for chunk in chunks:
            if name is None:
                take_in(chunk, forget=forget)
            else:
                take_in({name: chunk})
            forget = 0.0
    save(posterior, out, keep_rows, past)


@commands.command()
@click.argument("model")
@click.argument("file")
@flags.LEVEL
@flags.RAW
@flags.FEATURES
@flags.NAME
@flags.DECIMAL
@flags.spelling
def predict(
    model: str,
    file: str,
    level: float,
    raw: bool,
    features: Any,
    name: str | None,
    **spelt: Any,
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
@click.argument("model")
@click.option("--horizon", required=True, type=int, metavar="H", help="How many times ahead.")
@click.option(
    "--freq", metavar="STEP", help="A number, a duration such as 1h, or MS. By default, the data's."
)
@flags.LEVEL
@flags.RAW
@flags.NAME
def forecast(model: str, horizon: int, freq: str | None, level: float, raw: bool, name: str | None) -> None:
    """Print each of MODEL's series at its next times, as CSV with predict's columns."""
    step = float(freq) if freq and NUMBER.fullmatch(freq) else freq
    table = _one_table(load(model), name).forecast(horizon, step, level)
    write_csv(table.iloc[:, : -len(COLUMNS)], table.iloc[:, -len(COLUMNS) :], raw)


@commands.command()
@click.argument("model")
def show(model: str) -> None:
    """Describe a saved MODEL."""
    click.echo(summary(load(model)))


def _one_table(posterior: Any, name: str | None) -> Any:
    if not isinstance(posterior, CoupledPosterior):
        if name is not None:
            raise DataError("--table is for a model of several tables, and this has one")
        return posterior
    if name is None:
        raise DataError(
            f"this is a model of several tables: choose one of {', '.join(posterior)} with --table"
        )
    return posterior[name]
