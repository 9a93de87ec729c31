"""The subcommands that learn from a file."""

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
from pyrotensor.cli.rows import one_table, target_rows
from pyrotensor.cli.tables import read_coupled, read_table, spelling_of
from pyrotensor.compare import compare as compare_models
from pyrotensor.data.frames.labels import ISO_DATE
from pyrotensor.errors import DataError
from pyrotensor.fit import fit as fit_model
from pyrotensor.infer import METHODS
from pyrotensor.models import CP
from pyrotensor.models.rows import middle_year
from pyrotensor.posterior import load
from pyrotensor.posterior.findings import INTERRUPTED


@click.command()
@flags.TABLE
@option(
    "--model",
    default="CP",
    metavar="NAME|FILE.toml",
    help="CP (the default), Tucker, Neural, NeuralKernel, LatentClass, Density, a preset, a file, or auto.",
)
@option("--effort", type=click.Choice(list(EFFORTS)), help="That of --model auto.  [default: normal]")
@option("--by", metavar="COLUMN", help="For --model auto: a mode whose new labels, or the time, to predict.")
@flags.TARGET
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
    target: str | None,
    save: Callable[..., None],
    **reading: Any,
) -> None:
    """Fit a model to a FILE (text, a workbook, Parquet, .tns, .mtx, or - for standard input), and save it.

    A FILE that ends in .toml lists several tables, which are fitted together.
    """
    shards = range(int(os.environ.get("WORLD_SIZE", "1")) if distributed else 0)
    files = [file, *(file.replace("{rank}", str(shard)) for shard in shards)]
    files += [*filter(is_toml, [model]), *filter(None, [target]), *reading["features"].values()]
    check_output(out := out.expanduser(), files)
    if model.lower() == "auto":
        if any([rank, likelihood, method, device, checkpoint, distributed, is_toml(file)]):
            raise DataError(
                "--model auto fits one table, and takes no --rank, --likelihood, --method, --device, "
                "--checkpoint or --distributed"
            )
        data = read_table(CP(RANK), file, **reading)
        asked = target_rows(data, target, spelling_of(reading)) if target else None
        mixture = auto(data, effort=effort or "normal", target=asked, by=by, seed=seed)
        save(mixture, out)
        if INTERRUPTED in mixture._history.warnings:
            raise click.Abort
        return
    if effort or by or target:
        raise DataError("--target, --effort and --by are for --model auto")
    described = describe_model(model, rank, likelihood, reading["wide"])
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


@click.command()
@flags.TABLE
@option("--model", multiple=True, metavar="A,B", help="Names, TOML files or auto, as for fit.  [default: CP]")
@option("--rank", multiple=True, metavar="R,S", help=f"Each model is tried at each.  [default: {RANK}]")
@option("--method", multiple=True, metavar="A,B", help="By default, the best for each model.")
@option("--folds", default=5, show_default=True, help="1 holds out a fifth of the rows.")
@option("--horizon", type=int, metavar="H", help="Each fold forecasts so many times, by rolling origin.")
@option("--top", metavar="MODE", help="Score the ranking of its labels. With --zeros, the last mode's.")
@flags.TARGET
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
    target: str | None,
    seed: int,
    device: str | None,
    **reading: Any,
) -> None:
    """Cross-validate models and methods on FILE. Print a row for each fit as CSV, and the means after it."""
    names, ranks, methods = (flags.split(",".join(given) or None) for given in (model, rank, method))
    methods = methods and [word.lower() for word in methods]
    tried = product(names or ["CP"], ranks or [None])
    described: list[tuple[str, Any]] = [
        (name, "auto" if name.lower() == "auto" else describe_model(name, size, likelihood, reading["wide"]))
        for name, size in tried
    ]
    models: Any = {
        name + (f"({built.rank})" if hasattr(built, "rank") else ""): built for name, built in described
    }
    data = read_table(next((built for _, built in described if built != "auto"), CP(RANK)), file, **reading)
    asked_about = target_rows(data, target, spelling_of(reading)) if target else None
    table = compare_models(
        models, data, methods, folds, seed, target=asked_about, top=top, horizon=horizon, device=device
    )
    write_csv(table.iloc[:, :2], table.iloc[:, 2:], raw=False)
    sys.stdout.flush()
    click.echo(means_of_folds(table), err=True)
    asked = table[table["model"].isin(list(models))]
    if asked["seconds"].isna().all():
        raise DataError(f"no model could be fitted: {asked['note'].iloc[0]}")


@click.command()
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
    table = one_table(posterior := load(model), name)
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
    value = None if fitted.log_of == "events" else fitted.value
    chunks = read_chunks(
        file, list(fitted.labels), value, time, is_whole=bool(fitted.log_of), dated=dated, **reading
    )
    with closing(chunks):
        for chunk in chunks:
            if name is None:
                take_in(chunk, forget=forget)
            else:
                take_in({name: chunk})
            forget = 0.0
    save(posterior, out)
