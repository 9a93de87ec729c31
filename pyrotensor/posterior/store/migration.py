"""The header of a file that an earlier release saved, as the present format has it."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from pyrotensor.data.time.calendar import calendar_of
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.wall_clock import on_the_wall

VERSION = 3


def migrated(header: dict[str, Any]) -> dict[str, Any]:
    if header["version"] < 3:
        for k, fit in enumerate(header.get("tables", {"": header}).values()):
            # The seed and the method's options were not saved. An ensemble's members need seeds that differ.
            fit |= {"seed": k, "options": None, "is_default": True, "lost": None}
            if fit["clock"] and fit["clock"].get("calendar"):
                fit["clock"]["calendar"] = _calendar(**fit["clock"])
        if header.get("about"):
            header["about"]["warnings"] = []
    return header


def _calendar(calendar: str, **fields: Any) -> dict[str, Any] | None:
    """From pandas' name for it. Thirty steps show any such rule."""
    clock = Clock(**fields)
    dates = pd.date_range(clock.show([clock.start])[0].tz_localize(None), periods=30, freq=calendar)
    found = calendar_of(on_the_wall((dates - pd.Timestamp(0)).total_seconds().to_numpy(), None))
    return asdict(found) if found else None
