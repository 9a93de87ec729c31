"""A model, from its name or a TOML file, and the flags that override either."""

import tomllib
from pathlib import Path
from typing import Any

from pyrotensor.errors import DataError
from pyrotensor.models.model import Model

RANK = 5
# For these, a bare name stands for {type = name}.
_PARTS = ("factors", "core", "weights", "bias", "series", "likelihood")


def describe_model(model: str, rank: str | None, likelihood: str | None, variables: str | None = None) -> Any:
    """`variables` is the mode of a wide file's headings, by which a bare `Mixed` goes."""
    description = read_toml(model) if is_toml(model) else model
    return Model.from_dict(_completed(description, rank, likelihood, variables))


def _completed(given: Any, rank: str | None, likelihood: str | None, variables: str | None) -> dict[str, Any]:
    """The flags hold for each member of an ensemble."""
    given = given if isinstance(given, dict) else {"type": given}
    if str(given.get("type")).lower().removeprefix("models.") == "ensemble":
        if isinstance(members := given.get("models"), list):
            return given | {"models": [_completed(member, rank, likelihood, variables) for member in members]}
        return given
    description = {"type": "CP", "rank": RANK} | given
    if rank is not None:
        try:
            ranks = [int(part) for part in rank.split(",")]
        except ValueError:
            raise DataError(f"--rank is a whole number, or several such as 5,3,5, not {rank!r}") from None
        description["rank"] = ranks if len(ranks) > 1 else ranks[0]
    if likelihood is not None:
        description["likelihood"] = likelihood
    named = {key: {"type": description[key]} for key in _PARTS if isinstance(description.get(key), str)}
    if str(description.get("likelihood")).lower() == "mixed":
        if variables is None:
            raise DataError(
                'Mixed needs --wide, or a TOML file with likelihood = {type = "Mixed", by = "MODE"}'
            )
        named["likelihood"]["by"] = variables
    return description | named


def is_toml(name: str) -> bool:
    return name.lower().endswith(".toml")


def read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise DataError(f"{path} is not TOML in UTF-8: {error}") from None
