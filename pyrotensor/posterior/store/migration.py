"""A file that an earlier release saved, as the present format has it."""

from dataclasses import asdict
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.time.calendar import calendar_of
from pyrotensor.data.time.clock import Clock, on_the_wall
from pyrotensor.evaluation.check import Check
from pyrotensor.predict.answers import Answers

VERSION = 3


def migrate(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """In place. Nothing else knows of an earlier version."""
    if "tables" not in header:
        _migrate_fit(header["version"], header, tensors, "", seed=0)
        return
    for k, fit in enumerate(header["tables"].values()):  # an ensemble's members need seeds that differ
        _migrate_fit(header["version"], fit, tensors, f"tables/{k}/", seed=k)
    about = header.setdefault("about", {})
    header.setdefault("history", None)
    about.get("check", {}).pop("signal", None)
    if about and header["version"] < 3:
        about["warnings"] = []
    if "check" in about:
        about["answers"] = Answers.plain(header["model"]["weights"], Check(**about.pop("check"))).to_dict()


def _migrate_fit(
    version: int, fit: dict[str, Any], tensors: dict[str, Tensor], prefix: str, seed: int
) -> None:
    if version < 3:
        lacking = {"texts": {}, "check": {}, "seed": seed, "is_default": True}
        fit |= lacking | dict.fromkeys(["weight", "exposure", "order", "options", "lost", "pooled"]) | fit
        fit["history"] = {"notes": [[], []], "afresh": 0} | fit["history"]
        if fit["units"]["by"] is not None and (table := tensors[f"{prefix}units"]).shape[1] < 3:
            tensors[f"{prefix}units"] = torch.nn.functional.pad(table, (0, 1))
        if fit["clock"] and fit["clock"].get("calendar"):
            fit["clock"]["calendar"] = _calendar(**fit["clock"])
    fit.setdefault("packed", {})
    groups = fit["units"].pop("groups", None)
    fit["units"].setdefault("repeats", groups and _repeats(*groups))
    fit.setdefault("reason", "")
    fit.setdefault("latest_check", None)
    fit.setdefault("log_of", None)
    fit["check"].pop("signal", None)
    fit.setdefault("linearises", fit["method"] != "svi")
    fit["history"]["notes"][1] = [line.removesuffix(".") for line in fit["history"]["notes"][1]]


def _repeats(scale: float, rho: float) -> dict[str, float]:
    """A mean of w values had (rho + (1 - rho) / w) / scale times the noise's variance."""
    return {"typical": (1 - rho) / scale, "shared": rho / scale}


def _calendar(calendar: str, **fields: Any) -> dict[str, Any] | None:
    """From pandas' name for it. Thirty steps show any such rule."""
    clock = Clock(**fields)
    dates = pd.date_range(clock.show([clock.start])[0].tz_localize(None), periods=30, freq=calendar)
    found = calendar_of(on_the_wall((dates - pd.Timestamp(0)).total_seconds().to_numpy(), None))
    return asdict(found) if found else None
