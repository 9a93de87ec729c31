"""The table that a fit is given, as its flags describe it, or several, as a TOML file lists them."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pyrotensor.cli.describe import describe_model, is_toml, read_toml
from pyrotensor.cli.output import check_output
from pyrotensor.data import Observations
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.parts import read_parts
from pyrotensor.data.files.table import Spelling
from pyrotensor.errors import DataError, unknown
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.model import Model

COLUMNS = ("modes", "value", "time", "weight", "exposure", "covariates")
SPELLING = tuple(option.name for option in fields(Spelling))
KEYS = ("file", *COLUMNS, "features", "zeros", *SPELLING, "model", "likelihood")


def spelling_of(flags: dict[str, Any]) -> Spelling:
    return Spelling(**{name: flags[name] for name in SPELLING})


def read_table(model: Model, file: str, zeros: bool | float, modes: list[str] | None, **reading: Any) -> Any:
    """`Observations`, or a frame of numbers for a density."""
    if not model._takes_frames:
        (part,) = read_parts(file, modes, **reading)
        return _with_zeros(Observations._of_part(part), zeros)
    spelling = spelling_of(reading)
    if modes is None or zeros or any(value for name, value in reading.items() if name not in SPELLING):
        raise DataError(
            "a density takes its columns in --modes, and no --value or --time, nor other flags of a table"
        )
    if len(set(modes)) < len(modes):
        raise DataError(f"--modes names a column twice: {', '.join(modes)}")
    (table,) = read_tables(file, modes, spelling)
    return table.numbers(spelling)


def read_coupled(
    path: str, model: str, rank: str | None, likelihood: str | None, flags: dict[str, Any], out: Path
) -> tuple[Coupled, dict[str, Observations]]:
    """The flags for the model and for the spelling hold for each table that has no key of its own.

    No file that it lists may be `out`.
    """
    models, tables, folder = {}, {}, Path(path).expanduser().parent
    for name in (name for name, value in flags.items() if value and name not in SPELLING):
        raise DataError(f"{path} lists several tables, so each gives its own {name} there")
    for name, keys in read_toml(path).items():
        if not isinstance(keys, dict) or not isinstance(keys.get("file"), str):
            raise DataError(f'{path}: each table needs a section such as [{name}], with a line file = "..."')
        for key in (key for key in keys if key not in KEYS):
            raise unknown(f"key of [{name}]", key, KEYS)
        if not isinstance(files := keys.get("features", {}), dict):
            raise DataError(f'{path}: features go by mode, as in features = {{item = "items.csv"}}')
        described = str(keys.get("model", model))
        if "model" in keys and is_toml(described):
            described = str(folder / described)
        models[name] = describe_model(described, rank, keys.get("likelihood", likelihood))
        reading = {key: keys.get(key, flags[key]) for key in (*COLUMNS, *SPELLING)}
        features = {mode: folder / str(file) for mode, file in files.items()}
        check_output(out, [folder / keys["file"], *filter(is_toml, [described]), *features.values()])
        data = Observations.read(folder / keys["file"], features=features, **reading)
        tables[name] = _with_zeros(data, keys.get("zeros", False))
    return Coupled(models), tables


def _with_zeros(data: Observations, zeros: bool | float) -> Observations:
    """`zeros` is their weight, or whether there are any."""
    return data if zeros is False else data.with_zeros(None if zeros is True else zeros)
