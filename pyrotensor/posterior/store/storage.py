"""A fit as the header and the tensors that docs/reference/format.md describes."""

from collections.abc import Iterable
from dataclasses import asdict, fields, is_dataclass, replace
from os import PathLike
from typing import Any

import pandas as pd
import torch
from pyro.infer import autoguide
from torch import Tensor

from pyrotensor.data.files.formats import name_of
from pyrotensor.data.first_rows import FirstRows, Lost
from pyrotensor.data.frames.labels import as_index, from_json, to_json
from pyrotensor.data.repeats import Repeats
from pyrotensor.data.side.side import NOTHING
from pyrotensor.data.time.calendar import Calendar
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.units import Units
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.latents.belief import FAMILIES
from pyrotensor.engine.stream.chain_filter import ChainFilter
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import DataError
from pyrotensor.evaluation.check import Check
from pyrotensor.infer import ADF, METHODS, Method
from pyrotensor.models import Decomposition
from pyrotensor.models.model import Model
from pyrotensor.ops.row_evidence import Page, RowEvidence
from pyrotensor.posterior.findings import Finding
from pyrotensor.posterior.history import History
from pyrotensor.posterior.store import kinds_storage, packing, side_storage
from pyrotensor.posterior.store.container import File, digest, opened, write_file
from pyrotensor.posterior.store.migration import VERSION, migrate
from pyrotensor.posterior.store.saved import Fit, Saved
from pyrotensor.predict.answers import Answer
from pyrotensor.predict.fitted import Fitted

_COUNTERS = ("seed", "entries", "batches", "due", "clock")
_UNITS = ("offset", "scale", "levels", "zeros")


def write(path: File, saved: Saved, mark: Any = None) -> None:
    """`mark` is a checkpoint's."""
    if None in saved.fits:
        header, tensors = _pack(*saved.fits[None])
    else:
        history = None if saved.history is None else saved.history.to_dict("list")
        header = {"model": saved.model.to_dict(), "tables": {}, "about": saved.about, "history": history}
        tensors = {}
        for k, (name, fit) in enumerate(saved.fits.items()):
            header["tables"][name], packed = _pack(*fit)
            tensors |= {f"tables/{k}/{key}": tensor for key, tensor in packed.items()}
    write_file(path, {"version": VERSION} | header | ({"checkpoint": mark} if mark else {}), tensors)


def _pack(fitted: Fitted, history: History) -> tuple[dict[str, Any], dict[str, Tensor]]:
    stream, sampled, units = fitted.stream, fitted.sampled, fitted.units
    groups: dict[str, Any] = {f"beliefs/{site}": belief for site, belief in fitted.beliefs.items()}
    if fitted.first_rows is not None:
        groups["opening"] = replace(fitted.first_rows, covariates=None)
    if sampled is not None:
        groups |= {f"summary/{site}": belief for site, belief in sampled.summary.items()}
    if stream is not None:
        groups |= {f"ledgers/{site}": evidence.page for site, evidence in stream.evidence.items()}
    parts = {f"{key}/{name}": getattr(part, name) for key, part in groups.items() for name in _names(part)}
    for site, natural in stream.noise.items() if stream else ():
        parts |= {f"noise/{site}/{name}": part for name, part in zip(("shape", "rate"), natural, strict=True)}
    tensors = {key: part for key, part in parts.items() if isinstance(part, Tensor)}
    tensors |= {f"empty/{k}": empty for k, empty in enumerate(fitted.empty.values())}
    if sampled is not None:
        tensors |= {f"draws/{site}": table for site, table in sampled.draws.items()}
    if units.table is not None:
        tensors["units"] = units.table
    if units.side is not NOTHING:
        tensors |= side_storage.pack((units.side, fitted.first_rows and fitted.first_rows.covariates))
    if fitted.series is not None:
        tensors["series"] = fitted.series
    if fitted.loadings is not None:
        tensors["loadings/series"], tensors["loadings/table"] = fitted.loadings
    tensors["history"] = torch.tensor(history.frame.to_numpy(dtype=float))
    tensors = {key: part.cpu() for key, part in tensors.items()}
    packed = packing.pack(tensors)
    tensors = {key: part.clone(memory_format=torch.contiguous_format) for key, part in tensors.items()}
    tensors["labels"] = side_storage.as_bytes([list(map(to_json, each)) for each in fitted.labels.values()])
    header = {
        "model": fitted.model.to_dict(),
        "modes": [to_json(mode) for mode in fitted.labels],
        "value": to_json(fitted.value),
        "weight": to_json(fitted.weight),
        "exposure": to_json(fitted.exposure),
        "units": {name: getattr(units, name) for name in _UNITS}
        | {"by": to_json(units.by), "repeats": units.repeats and asdict(units.repeats)}
        | kinds_storage.pack(units),
        "clock": fitted.clock and asdict(fitted.clock) | {"name": to_json(fitted.clock.name)},
        "seen": fitted.seen,
        "log_of": fitted.log_of,
        "entries": fitted.entries,
        "sites": {site: belief.family for site, belief in fitted.beliefs.items()},
        "texts": {key: part for key, part in parts.items() if key not in tensors and part is not None},
        "packed": packed,
        "method": history.method,
        "options": _options(fitted.options) if type(fitted.options) is METHODS.get(fitted.method) else None,
        "linearises": fitted.linearises,
        "is_default": fitted.is_default,
        "reason": fitted.reason,
        "seed": fitted.seed,
        "lost": fitted.lost and fitted.lost._asdict(),
        "pooled": sampled and sampled.pooled,
        "converged": history.converged,
        "history": {
            "index": history.frame.index.name,
            "columns": list(history.frame),
            "steps": history.steps,
            "notes": [list(map(str, notes)) for notes in (history.warnings, history.advice)],
            "afresh": history.afresh,
        },
        "check": fitted.check._asdict(),
        "latest_check": fitted.latest_check and fitted.latest_check.to_dict(),
        "adf": asdict(fitted.updates),
        "stream": stream
        and {key: getattr(stream, key) for key in _COUNTERS}
        | {"ledgers": list(stream.evidence), "beliefs": list(stream.beliefs), "noise": list(stream.noise)},
        "order": fitted.order,
    }
    return header, tensors


def read(path: File, classes: Iterable[type]) -> Saved:
    with opened(path) as (load, header):
        tensors, classes = load(), list(classes)
        if digest(tensors) != header["digest"]:
            raise DataError(f"{name_of(path)} is damaged: its numbers are not those that were saved")
        migrate(header, tensors)
        if "tables" not in header:
            fit = _unpack(header, tensors, classes, {})
            return Saved(fit[0].model, {None: fit})
        fits, labels = {}, dict[bytes, Any]()
        for k, (name, described) in enumerate(header["tables"].items()):
            renamed = {key.removeprefix(f"tables/{k}/"): tensor for key, tensor in tensors.items()}
            fits[name] = _unpack(described, renamed, classes, labels)
        history = header["history"] and pd.DataFrame(header["history"])
        return Saved(Model.from_dict(header["model"], classes), fits, header["about"], history)


def read_mark(path: str | PathLike[str]) -> dict[str, Any]:
    with opened(path) as (_, header):
        return dict(header.get("checkpoint", {}))


def _unpack(header: Any, tensors: dict[str, Tensor], classes: Iterable[type], known: dict[bytes, Any]) -> Fit:
    """Fits that have the same labels share them through `known`, so that rows are looked up once."""
    packing.unpack(tensors, header["packed"])
    if (text := tensors["labels"].numpy().tobytes()) not in known:
        known[text] = [as_index(map(from_json, each)) for each in side_storage.from_bytes(tensors["labels"])]
    labels = known[text]
    modes = list(map(from_json, header["modes"]))

    parts = tensors | header["texts"]

    def build(kind: Any, key: str) -> Any:
        return kind(**{name: parts[f"{key}/{name}"] for name in _names(kind) if f"{key}/{name}" in parts})

    beliefs = {site: build(FAMILIES[kind], f"beliefs/{site}") for site, kind in header["sites"].items()}
    stream = (saved := header["stream"]) and Stream(
        **{key: saved[key] for key in _COUNTERS},
        evidence={site: RowEvidence(build(Page, f"ledgers/{site}")) for site in saved["ledgers"]},
        beliefs={site: beliefs[site] for site in saved["beliefs"]},
        noise={n: (tensors[f"noise/{n}/shape"], tensors[f"noise/{n}/rate"]) for n in saved["noise"]},
        filters={site: ChainFilter.of(belief) for site, belief in beliefs.items() if belief.over_time},
    )
    draws = {site: tensors[f"draws/{site}"] for site in beliefs if f"draws/{site}" in tensors}
    summarised = any(key.startswith("summary/") for key in tensors)
    summary = {site: build(type(belief), f"summary/{site}") for site, belief in beliefs.items() if summarised}
    side, covariates = side_storage.unpack(tensors) if side_storage.KEY in tensors else (NOTHING, None)
    units = _with_tuples(header["units"]) | {"by": from_json(header["units"]["by"])}
    units |= kinds_storage.unpack(header["units"])
    units["repeats"] = units["repeats"] and Repeats(**_with_tuples(units["repeats"]))
    has_rows = "opening/values" in tensors
    fitted = Fitted(
        model=Decomposition.from_dict(header["model"], classes),
        labels=dict(zip(modes, labels, strict=True)),
        value=from_json(header["value"]),
        weight=from_json(header["weight"]),
        exposure=from_json(header["exposure"]),
        units=Units(**units, table=tensors.get("units"), side=side),
        entries=header["entries"],
        beliefs=beliefs,
        empty={mode: tensors[f"empty/{k}"] for k, mode in enumerate(modes)},
        updates=ADF(**header["adf"]),
        stream=stream,
        first_rows=replace(build(FirstRows, "opening"), covariates=covariates) if has_rows else None,
        clock=(saved := header["clock"]) and _clock(**saved),
        seen=tuple(header["seen"]),
        log_of=header["log_of"],
        method=header["method"],
        sampled=Sampled(draws, summary, header["pooled"]) if draws else None,
        order=header["order"] and tuple(header["order"]),
        series=tensors.get("series"),
        check=Check(**header["check"]),
        latest_check=header["latest_check"] and Answer.from_dict(header["latest_check"]),
        loadings=(tensors["loadings/series"], tensors["loadings/table"])
        if "loadings/table" in tensors
        else None,
        options=None if header["options"] is None else _method(header["method"], header["options"]),
        linearises=header["linearises"],
        is_default=header["is_default"],
        reason=header["reason"],
        seed=header["seed"],
        device=torch.device("cpu"),
        lost=header["lost"] and Lost(**header["lost"]),
    )
    index = pd.RangeIndex(1, len(tensors["history"]) + 1, name=header["history"]["index"])
    frame = pd.DataFrame(tensors["history"].numpy(), index, header["history"]["columns"])
    warned, advice = (tuple(map(Finding, notes)) for notes in header["history"]["notes"])
    steps, afresh = header["history"]["steps"], header["history"]["afresh"]
    return fitted, History(header["method"], header["converged"], steps, frame, warned, advice, afresh)


def _clock(name: Any, calendar: dict[str, Any] | None = None, **others: Any) -> Clock:
    return Clock(from_json(name), calendar=Calendar(**_with_tuples(calendar)) if calendar else None, **others)


def _with_tuples(parts: dict[str, Any]) -> dict[str, Any]:
    """JSON has only lists."""
    return {name: tuple(part) if isinstance(part, list) else part for name, part in parts.items()}


def _options(method: Any) -> dict[str, Any] | None:
    """All but the user's objects, such as an ELBO. Without its guide, a method would be another one."""
    plain = {name: x.item() if hasattr(x, "item") else x for name, x in vars(method).items()}
    if (guide := plain.get("guide")) is not None:
        if getattr(autoguide, name := getattr(guide, "__name__", ""), None) is not guide:
            return None
        plain["guide"] = name
    return {name: option for name, option in plain.items() if isinstance(option, int | float | str)}


def _method(name: str, options: dict[str, Any]) -> Method:
    guides = {key: getattr(autoguide, key) for key in autoguide.__all__}
    return METHODS[name](**options | ({"guide": guides[options["guide"]]} if "guide" in options else {}))


def _names(group: Any) -> list[str]:
    """The fields of a dataclass or a named tuple of tensors."""
    return [field.name for field in fields(group)] if is_dataclass(group) else list(group._fields)
