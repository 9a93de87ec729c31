"""The subcommands and their flags."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pyrotensor import likelihoods
from pyrotensor.cli.chunks import fit_chunks, read_chunks
from pyrotensor.cli.describe import RANK, describe_model
from pyrotensor.cli.output import means_of_folds, summary, write_csv
from pyrotensor.cli.tables import read_coupled, with_zeros
from pyrotensor.compare import compare as compare_models
from pyrotensor.data import Observations
from pyrotensor.data.files import read_tables
from pyrotensor.data.labels import ISO_DATE, NUMBER
from pyrotensor.data.parts import read_feature_files
from pyrotensor.errors import DataError
from pyrotensor.fit import fit as fit_model
from pyrotensor.infer.method import METHODS
from pyrotensor.models import Decomposition
from pyrotensor.posterior import Posterior, load
from pyrotensor.posterior.coupled_posterior import CoupledPosterior
from pyrotensor.posterior.predict.predictions import COLUMNS

_LIKELIHOODS = ", ".join(name for name in likelihoods.__all__ if name != "Likelihood")
_DECIMAL = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, which settles 1,234."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pyrotensor")
def commands() -> None:
    """Bayesian tensor decompositions: from a table to predictions with error bars."""


def _spelling(command: Callable[..., None]) -> Callable[..., None]:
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


_FEATURES = click.option(
    "--features",
    multiple=True,
    metavar="MODE=FILE",
    callback=_by_mode,
    help="A row for each label of a mode.",
)
_NAME = click.option("--table", "name", metavar="NAME", help="Which one, of a model of several tables.")


def _table(command: Callable[..., None]) -> Callable[..., None]:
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
            callback=lambda *given: _listed(given[2]),
            help="Further columns to regress on.",
        ),
        _FEATURES,
        click.option("--zeros", is_flag=True, help="Every absent cell is a 0, as in a table of clicks."),
        click.option("--zero-weight", type=float, metavar="W", help="The same, with the weight of each."),
        click.option("--likelihood", metavar="NAME", help=f"{_LIKELIHOODS}.  [default: Gaussian]"),
        click.option("--seed", default=0, show_default=True),
        click.option("--device", metavar="NAME", help="cuda fits on a GPU."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@commands.command()
@_table
@click.option(
    "--model",
    default="CP",
    metavar="NAME|FILE.toml",
    help="CP (the default), Tucker, Neural, NeuralKernel, LatentClass, Density, a preset, or a file.",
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
@_DECIMAL
@_spelling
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
    **reading: Any,
) -> None:
    """Fit a model to a CSV, TSV, Parquet or .tns FILE, or to - for standard input, and save the posterior.

    A FILE that ends in .toml lists several tables, which are fitted together.
    """
    decomposition, process = (
        describe_model(model, rank, likelihood),
        os.environ.get("RANK", "0") if distributed else "0",
    )
    if distributed and "{rank}" not in file:
        raise DataError(
            "with --distributed, FILE must hold {rank}, or every process would read the same rows"
        )
    file = file.replace("{rank}", process) if distributed else file
    _check_output(out, file, model)
    method = method.lower() if method else decomposition._method
    options: dict[str, Any] = {
        "seed": seed,
        "device": device,
        "checkpoint": checkpoint,
        "distributed": distributed,
    }
    if file.lower().endswith(".toml"):
        posterior: Any = fit_model(
            *read_coupled(file, model, rank, likelihood, reading | {"modes": modes}), method, **options
        )
    elif method == "adf" and not decomposition._takes_frames and _zeros(reading) is None:
        del reading["zeros"], reading["zero_weight"]
        posterior = fit_chunks(decomposition, read_chunks(file, _listed(modes), **reading), options)
    else:
        posterior = fit_model(decomposition, _read(decomposition, file, modes, reading), method, **options)
    if process == "0":
        _save(posterior, out)


@commands.command()
@_table
@click.option("--model", multiple=True, metavar="A,B", help="Names or TOML files, as for fit.  [default: CP]")
@click.option("--rank", multiple=True, metavar="R,S", help=f"Each model is tried at each.  [default: {RANK}]")
@click.option("--method", multiple=True, metavar="A,B", help="By default, the best for each model.")
@click.option("--folds", default=5, show_default=True, help="1 holds out a fifth of the rows.")
@click.option(
    "--horizon", type=int, metavar="H", help="Each fold forecasts so many times, by rolling origin."
)
@click.option("--top", metavar="MODE", help="Score the ranking of its labels. With --zeros, the last mode's.")
@_DECIMAL
@_spelling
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
    names, ranks, methods = (_listed(",".join(option) or None) for option in (model, rank, method))
    described = [
        (name, describe_model(name, size, likelihood)) for name in names or ["CP"] for size in ranks or [None]
    ]
    models: Any = {f"{name}({decomposition.rank})": decomposition for name, decomposition in described}
    data = _read(described[0][1], file, modes, reading)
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


@commands.command()
@click.argument("model", type=Path)
@click.argument("file")
@click.option(
    "--forget", default=0.0, metavar="SHARE", help="The share of the earlier evidence to drop first."
)
@click.option("--out", type=Path, metavar="MODEL", help="Where to save the result, in place of MODEL.")
@_FEATURES
@_DECIMAL
@_spelling
def update(model: Path, file: str, forget: float, out: Path | None, **reading: Any) -> None:
    """Take the rows of FILE, or of - for standard input, into a saved MODEL."""
    posterior = load(model)
    if isinstance(posterior, CoupledPosterior):
        raise DataError(f"{model} is a model of several tables, which are fitted together: fit them again")
    posterior._require_updates()
    _check_output(out or model, file)
    fitted = posterior._fitted
    dated = [mode for mode, labels in fitted.labels.items() if ISO_DATE.fullmatch(str(labels[0]))]
    time = fitted.clock and fitted.clock.name
    reading |= {"weight": fitted.weight, "may_lack_weight": True, "exposure": fitted.exposure}
    covariates = fitted.units.side.covariates
    reading |= {"levels": fitted.units.levels, "covariates": covariates and covariates.columns}
    for chunk in read_chunks(file, list(fitted.labels), fitted.value, time, dated=dated, **reading):
        posterior.update(chunk, forget=forget)
        forget = 0.0
    _save(posterior, out or model)


@commands.command()
@click.argument("model")
@click.argument("file")
@click.option("--level", default=0.9, show_default=True, help="The probability of the interval.")
@click.option("--raw", is_flag=True, help="Put no apostrophe before text that looks like a formula.")
@_FEATURES
@_NAME
@_DECIMAL
@_spelling
def predict(
    model: str,
    file: str,
    level: float,
    raw: bool,
    features: Any,
    name: str | None,
    decimal: str | None,
    dayfirst: bool | None,
    encoding: str,
) -> None:
    """Print FILE's rows as CSV, each followed by MODEL's mean, std, lower, upper and mean_std."""
    posterior = _one_table(load(model), name)
    fitted = posterior._fitted
    modes, clock, amounts = list(fitted.labels), fitted.clock, [fitted.weight, fitted.exposure]
    encoded = fitted.units.side.covariates
    covariates, categories = (encoded.columns, encoded.levels) if encoded else ((), ())
    (table,) = read_tables(file, [*modes, *([clock.name] if clock else []), *covariates], encoding)
    if posterior.model._takes_frames:
        rows = table.numbers(decimal)
    else:
        numbers = [*amounts, *(column for column in covariates if column not in categories)]
        rows = table.with_any(amounts).parse(None, clock and clock.name, decimal, dayfirst, amounts=numbers)
    more = {"features": read_feature_files(features, decimal, dayfirst, encoding)} if features else {}
    write_csv(table.cells, posterior.predict(rows, level, **more), raw)


@commands.command()
@click.argument("model")
@click.option("--horizon", required=True, type=int, metavar="H", help="How many times ahead.")
@click.option(
    "--freq", metavar="STEP", help="A number, a duration such as 1h, or MS. By default, the data's."
)
@click.option("--level", default=0.9, show_default=True, help="The probability of the interval.")
@click.option("--raw", is_flag=True, help="Put no apostrophe before text that looks like a formula.")
@_NAME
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


def _listed(text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",")]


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


def _zeros(reading: dict[str, Any]) -> bool | float | None:
    return reading["zeros"] or None if reading["zero_weight"] is None else reading["zero_weight"]


def _read(model: Decomposition, file: str, modes: str | None, reading: dict[str, Any]) -> Any:
    if model._takes_frames:
        return _read_columns(file, _listed(modes), **reading)
    columns = {key: value for key, value in reading.items() if key not in ("zeros", "zero_weight")}
    return with_zeros(Observations.read(file, _listed(modes), **columns), _zeros(reading))


def _read_columns(
    file: str, names: list[str] | None, decimal: str | None, encoding: str, **others: Any
) -> Any:
    if names is None or any(given for name, given in others.items() if name != "dayfirst"):
        raise DataError(
            "a density takes its columns in --modes, and no --value or --time, nor other flags of a table"
        )
    if len(set(names)) < len(names):
        raise DataError(f"--modes names a column twice: {', '.join(names)}")
    (table,) = read_tables(file, names, encoding)
    return table.numbers(decimal)


def _check_output(out: Path, *inputs: str) -> None:
    if out.is_dir() or not os.access(out.parent, os.W_OK) or not out.parent.is_dir():
        raise DataError(f"cannot write {out}: --out must be a file in a folder that you can write to")
    if out.exists() and any(Path(given).exists() and out.samefile(given) for given in inputs):
        raise DataError(f"--out would overwrite the input {out}")


def _save(posterior: Posterior, out: Path) -> None:
    posterior.save(out)
    click.echo(f"{posterior}\n  saved: {out}", err=True)
