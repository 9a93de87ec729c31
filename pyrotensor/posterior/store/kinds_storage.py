"""The kinds of a fit's variables, in the types that JSON has."""

import math
from dataclasses import fields
from typing import Any

from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.units import Units


def pack(units: Units) -> dict[str, Any]:
    """Nothing, where there are none."""
    parts = [[k, own.offset, own.scale, own.levels] for k, own in units.parts.items()]
    return {"kinds": [kind and _written(kind) for kind in units.kinds], "parts": parts} if units.kinds else {}


def unpack(header: dict[str, Any]) -> dict[str, Any]:
    parts = {
        k: Units(offset, scale, levels=levels and tuple(levels))
        for k, offset, scale, levels in header.get("parts", ())
    }
    return {"kinds": tuple(kind and _read(kind) for kind in header.get("kinds", ())), "parts": parts}


def _written(kind: Kind) -> dict[str, Any]:
    """Without the limits that are infinite."""
    values = {field.name: getattr(kind, field.name) for field in fields(kind)}
    return {name: value for name, value in values.items() if value not in (-math.inf, math.inf)}


def _read(written: dict[str, Any]) -> Kind:
    values: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in written.items()}
    return Levelled(**values) if "levels" in values else Measured(**values)
