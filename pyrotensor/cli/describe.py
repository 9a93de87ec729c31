"""A decomposition, from its name or a TOML file, and the flags that override either."""

import tomllib
from pathlib import Path
from typing import Any

from pyrotensor.errors import DataError
from pyrotensor.models import Decomposition

RANK = 5
# For these, a bare name stands for {type = name}.
_PARTS = ("factors", "core", "weights", "bias", "series", "likelihood")


def describe_model(model: str, rank: str | None, likelihood: str | None) -> Decomposition:
    description = {"type": "CP", "rank": RANK}
    description |= read_toml(model) if model.lower().endswith(".toml") else {"type": model}
    if rank is not None:
        try:
            ranks = [int(part) for part in rank.split(",")]
        except ValueError:
            raise DataError(f"--rank is a whole number, or several such as 5,3,5, not {rank!r}") from None
        description["rank"] = ranks if len(ranks) > 1 else ranks[0]
    if likelihood is not None:
        description["likelihood"] = likelihood
    named = {key: {"type": description[key]} for key in _PARTS if isinstance(description.get(key), str)}
    decomposition: Decomposition = Decomposition.from_dict(description | named)
    return decomposition


def read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise DataError(f"{path} is not TOML in UTF-8: {error}") from None
