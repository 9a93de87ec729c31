"""Several tables, as a TOML file lists them."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pyrotensor.cli.describe import describe_model, read_toml
from pyrotensor.cli.saving import check_output
from pyrotensor.data import Observations
from pyrotensor.data.files.table import Spelling
from pyrotensor.errors import DataError, unknown
from pyrotensor.models.coupled import Coupled

COLUMNS = ("modes", "value", "time", "weight", "exposure", "covariates")
SPELLING = tuple(option.name for option in fields(Spelling))
KEYS = ("file", *COLUMNS, "features", "zeros", *SPELLING, "model", "likelihood")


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
        described = (
            str(folder / described) if "model" in keys and described.lower().endswith(".toml") else described
        )
        models[name] = describe_model(described, rank, keys.get("likelihood", likelihood))
        reading = {key: flags[key] for key in SPELLING} | {
            key: keys[key] for key in (*COLUMNS, *SPELLING) if key in keys
        }
        features = {mode: folder / str(file) for mode, file in files.items()}
        check_output(
            out,
            [folder / keys["file"], *[described] * described.lower().endswith(".toml"), *features.values()],
        )
        tables[name] = with_zeros(
            Observations.read(folder / keys["file"], features=features, **reading), keys.get("zeros")
        )
    return Coupled(models), tables


def with_zeros(data: Observations, zeros: bool | float | None) -> Observations:
    """`zeros` is their weight, or whether there are any."""
    return data if zeros is None or zeros is False else data.with_zeros(None if zeros is True else zeros)
