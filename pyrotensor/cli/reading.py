"""The file that a fit is given, as its flags describe it."""

from typing import Any

from pyrotensor.cli.flags import listed
from pyrotensor.cli.tables import SPELLING, with_zeros
from pyrotensor.data import Observations
from pyrotensor.data.files.formats import read_tables
from pyrotensor.data.files.parts import read_parts
from pyrotensor.data.files.table import Spelling
from pyrotensor.errors import DataError
from pyrotensor.models.model import Model


def zeros_of(reading: dict[str, Any]) -> bool | float | None:
    return reading["zeros"] or None if reading["zero_weight"] is None else reading["zero_weight"]


def read_table(model: Model, file: str, modes: str | None, reading: dict[str, Any]) -> Any:
    if model._takes_frames:
        return _read_columns(file, listed(modes), **reading)
    columns = {key: value for key, value in reading.items() if key not in ("zeros", "zero_weight")}
    (part,) = read_parts(file, listed(modes), **columns)
    return with_zeros(Observations._of_part(part), zeros_of(reading))


def _read_columns(file: str, columns: list[str] | None, **reading: Any) -> Any:
    spelling = Spelling(**{name: reading.pop(name) for name in SPELLING})
    if columns is None or any(reading.values()):
        raise DataError(
            "a density takes its columns in --modes, and no --value or --time, nor other flags of a table"
        )
    if len(set(columns)) < len(columns):
        raise DataError(f"--modes names a column twice: {', '.join(columns)}")
    (table,) = read_tables(file, columns, spelling)
    return table.numbers(spelling)
