"""Several tables about the same things."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.tables import Tables
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.evaluation.splits import Pair, cross_validation
from pyrotensor.guide.base import Guide, GuideOf
from pyrotensor.guide.mean_field import AutoMeanField
from pyrotensor.likelihoods.base import PART
from pyrotensor.models.base import Decomposition
from pyrotensor.models.joint import require_predictor
from pyrotensor.models.model import Model
from pyrotensor.models.names import names_for_autoguides
from pyrotensor.models.plates import labels_plate
from pyrotensor.models.simulation import Latents, cells_of, drawn, standard_entries, with_values
from pyrotensor.models.training import Training
from pyrotensor.priors.base import OverTime, factor_site, part_prefix


@dataclass(frozen=True)
class Coupled(Model):
    """A decomposition for each of some `tables`, by name. Modes of the same name share their rows.

    Each table keeps its own offsets, likelihood and weights of the components.
    """

    tables: Mapping[str, Decomposition] = field(metadata=PART)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tables, Mapping) or not self.tables:
            raise DataError(
                'Coupled takes a dict of decompositions, such as {"ratings": pt.CP(5), "tags": pt.CP(5)}'
            )
        for name, model in self.tables.items():
            if not isinstance(name, str) or "/" in name:
                raise DataError(f"a table's name must be text with no slash, not {name!r}")
            require_predictor(f"table {name!r}", model)

    def model(self, data: Mapping[str, Observations] | Tables, batch: Tensor | None = None) -> None:
        """The Pyro model. A site that is not shared is named `<table>/<site>`."""
        tables, shared = self._prepared(data), dict[str, Tensor]()
        batches = {} if batch is None else dict(tables.positions(batch))
        for name, rows in tables.each.items():
            if (positions := batches.get(name)) is not None and not len(positions):
                positions = torch.randint(len(rows), (1,), device=positions.device)
            member, training = self._member(name), None
            if not isinstance(data, Tables):
                training = Training(self, data[name], name)
                rows = rows if (recalled := training.recalled(member)) is None else recalled
            with names_for_autoguides(), training.on(rows) if training else nullcontext():  # noqa: SIM117
                with _Sharing(name, tables.shared, shared):
                    member.model(rows, positions)

    guide = GuideOf()

    def simulate(self, rows: Mapping[str, Any], seed: int = 0) -> tuple[dict[str, Observations], Latents]:
        """A table for each of the frames or `Observations` in `rows`, from the prior, and the latents."""
        self._require_each(rows)
        tables = self._joined({name: cells_of(rows[name]) for name in self.tables}, standard_entries)
        latents = drawn(self.model, tables, seed)
        each = tables.each.items()
        return {name: with_values(data, latents.pop(f"{part_prefix(name)}y")) for name, data in each}, latents

    def _guide(self) -> Guide:
        return AutoMeanField(self.model, self._prepared)

    def _member(self, name: str) -> Decomposition:
        return self.tables[name]._weighted()

    def _prepared(self, data: Any) -> Tables:
        if isinstance(data, Tables):
            return data
        return self._joined(
            self._each_prepared(data), lambda model, rows: Entries.of(rows, model._units(rows))
        )

    def _joined(
        self, given: Mapping[str, Observations], as_entries: Callable[[Decomposition, Observations], Entries]
    ) -> Tables:
        tables = Tables.joined(given)
        for mode in tables.shared:
            self._require_alike(mode, [name for name, rows in tables.each.items() if mode in rows.modes])
        each, bends = {}, max(model.bends or 0 for model in self.tables.values())
        for name, rows in tables.each.items():
            entries = as_entries(self._member(name), replace(rows, _features={}))
            units = replace(entries.units, side=tables.with_features(name, entries.units.side, bends))
            each[name] = replace(entries, _features=rows._features, units=units)
        return replace(tables, each=each)

    def _require_alike(self, mode: Hashable, names: list[str]) -> None:
        priors = {name: self.tables[name]._factor_prior(mode, binned=False) for name in names}
        if any(prior != priors[names[0]] for prior in priors.values()):
            raise DataError(
                f"the rows of {mode!r} are shared, and so need one prior in every table, not {priors}"
            )
        if isinstance(priors[names[0]], OverTime):
            raise UnsupportedError(f"site {factor_site(mode)!r}: rows that vary with time cannot be shared")

    def _each_prepared(self, data: Any) -> dict[str, Observations]:
        self._require_each(data)
        return {name: model._prepared(data[name]) for name, model in self.tables.items()}

    def _require_each(self, data: object) -> None:
        if not isinstance(data, Mapping) or set(data) != set(self.tables):
            given = list(data) if isinstance(data, Mapping) else type(data).__name__
            raise DataError(
                f"data must be a dict with Observations for each of {list(self.tables)}, not {given}"
            )

    def _folds(self, data: Any, folds: int, seed: int) -> list[Pair]:
        return cross_validation(self._each_prepared(data), folds, seed)

    def _baselines(self) -> dict[str, "Coupled"]:
        """Each table's own, which share nothing."""
        each = {name: model._baselines() for name, model in self.tables.items()}
        return {kind: Coupled({name: each[name][kind] for name in each}) for kind in ("mean", "biases")}

    @property
    def _nll_of(self) -> Hashable:
        return tuple(sorted((name, model.likelihood.nll_of) for name, model in self.tables.items()))


def joint_name(site: str, table: str, shared: tuple[Hashable, ...]) -> str:
    """What the whole model calls a site of one table's."""
    return site if is_shared(site, shared) else f"{part_prefix(table)}{site}"


def is_shared(site: str, shared: tuple[Hashable, ...]) -> bool:
    return any(f"{site}.".startswith(f"{factor_site(m)}.") or site == labels_plate(m) for m in shared)


class _Sharing(Messenger):
    """Names one table's sites. A shared one that an earlier table has `drawn` is not drawn again."""

    def __init__(self, table: str, shared: tuple[Hashable, ...], drawn: dict[str, Tensor]) -> None:
        super().__init__()
        self.table, self.shared, self.drawn = table, shared, drawn

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        name = msg["name"] = joint_name(msg["name"], self.table, self.shared)
        msg["cond_indep_stack"] = tuple(
            frame._replace(name=joint_name(frame.name, self.table, self.shared))
            for frame in msg["cond_indep_stack"]
        )
        if name in self.drawn and is_shared(name, self.shared):
            value, shape = self.drawn[name], getattr(msg["fn"], "event_shape", ())  # a plate has none
            if value.shape[value.dim() - len(shape) :] != shape:
                raise DataError(
                    f"the tables share {str(name).partition('.')[0]!r}, and so need the same rank for it"
                )
            msg["value"], msg["done"], msg["stop"] = value, True, True

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        self.drawn[msg["name"]] = msg["value"]
