"""The file that a fit is given, as its flags describe it."""

from typing import Any

from pyrotensor.cli.flags import listed
from pyrotensor.cli.tables import with_zeros
from pyrotensor.data import Observations
from pyrotensor.data.files import read_tables
from pyrotensor.errors import DataError
from pyrotensor.models import Decomposition


def zeros_of(reading: dict[str, Any]) -> bool | float | None:
    return reading["zeros"] or None if reading["zero_weight"] is None else reading["zero_weight"]


def read_table(model: Decomposition, file: str, modes: str | None, reading: dict[str, Any]) -> Any:
    if model._takes_frames:
        return _read_columns(file, listed(modes), **reading)
    columns = {key: value for key, value in reading.items() if key not in ("zeros", "zero_weight")}
    return with_zeros(Observations.read(file, listed(modes), **columns), zeros_of(reading))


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
