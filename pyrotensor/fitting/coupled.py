"""A fit of several tables, which ends in an ordinary posterior for each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pyrotensor.data.tables import Tables
from pyrotensor.engine.beliefs import Sampled, State
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.errors import DataError, unknown
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.task import Task, bind_or_refuse, chains_of, require_rows
from pyrotensor.models.coupled import Coupled, joint_name
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.posterior.history import History
from pyrotensor.posterior.read.components import explained
from pyrotensor.posterior.single import SinglePosterior
from pyrotensor.predict.fitted import Fitted


class CoupledTask(Task):
    """`names` has, for each table, what the whole model calls each of its sites."""

    def __init__(self, model: Coupled, tables: Tables, call: Call) -> None:
        self.starts = call.init.of_tables(tables.each)
        if call.validation is not None and not (isinstance(call.validation, Mapping) and call.validation):
            raise DataError(f"validation must be a dict by table, with rows for some of {list(model.tables)}")
        for name, rows in (call.validation or {}).items():
            if name not in model.tables:
                raise unknown("table", name, model.tables)
            require_rows(rows)
        each = {
            name: bind_or_refuse(model._member(name), data, keeps_units=True)
            for name, data in tables.each.items()
        }
        tables = replace(tables, each={name: pair[0] for name, pair in each.items()})
        super().__init__(model, tables, call, read_model(model.model, tables), call.method)
        self.readers = {name: pair[1] for name, pair in each.items()}
        self.names = {
            name: {site: joint_name(site, name, tables.shared) for site in reader.latent}
            for name, reader in self.readers.items()
        }

    def start(self) -> dict[str, Belief]:
        starts = {
            name: start.beliefs(self.model._member(name), self.readers[name], self.data.each[name])
            for name, start in self.starts.items()
        }
        return self._joined(starts)

    def assembler(self) -> Callable[[State, History], CoupledPosterior]:
        """A table is never fitted again on its own, so it keeps no rows."""
        blanks = {}
        for name, data in self.data.each.items():
            empty = {mode: self.data.empty(mode) for mode in data.modes}
            blanks[name] = replace(
                Fitted.blank(self.model._member(name), data, self.method, reason=self.reason), empty=empty
            )

        def assemble(state: State, history: History) -> CoupledPosterior:
            fits = {name: blank.at(_part_of(state, self.names[name])) for name, blank in blanks.items()}
            fits = fits if state.sampled and not state.sampled.summary else _in_one_order(fits)
            tables = {name: SinglePosterior(fit, history) for name, fit in fits.items()}
            return CoupledPosterior(self.model, tables, history)

        return assemble

    def state_of(self, posterior: CoupledPosterior) -> State:
        fits = {name: posterior[name]._fitted for name in posterior}
        beliefs = self._joined({name: fit.beliefs for name, fit in fits.items()})
        draws = self._joined({name: fit.sampled.draws for name, fit in fits.items() if fit.sampled})
        return State(beliefs=beliefs, sampled=Sampled(draws, {}) if draws else None)

    def chains(self, posterior: CoupledPosterior) -> np.ndarray:
        each = [chains_of(table, data) for _, table, data in posterior._each(self.data.each)]
        return np.concatenate(each, -1)

    def check(self, posterior: CoupledPosterior, cavity: Any) -> None:
        for _, table, data in posterior._each(self.data.each):
            table._settle(data)
            table._check(data, None, thorough=False)

    def examine(self, posterior: CoupledPosterior) -> None:
        history, common, found = posterior._history, self.unfinished(posterior), []
        for name, table, data in posterior._each(self.data.each):
            warnings, advice = table._examine(data, self.readers[name])
            table._history = replace(history.copy(), warnings=(*common, *warnings), advice=tuple(advice))
            found += [finding.about(f"table {name!r}") for finding in warnings]
        history.warnings = (*common, *found)

    def _joined(self, parts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """What is by table and then by site, under the whole model's names."""
        return {self.names[name][site]: part for name, sites in parts.items() for site, part in sites.items()}


def _part_of(state: State, names: dict[str, str]) -> State:
    """One table's part, under the `names` that its own model gives the sites."""

    def renamed(parts: dict[str, Any]) -> dict[str, Any]:
        return {site: parts[joint] for site, joint in names.items() if joint in parts}

    sampled = state.sampled and replace(
        state.sampled, draws=renamed(state.sampled.draws), summary=renamed(state.sampled.summary)
    )
    return State(beliefs=renamed(state.settled()), sampled=sampled)


def _in_one_order(fits: dict[str, Fitted]) -> dict[str, Fitted]:
    """The components of the CPs go by the sum of their shares in all tables."""
    ranks = {name: fit.model.rank for name, fit in fits.items() if fit.model._form == "cp"}
    for rank in set(ranks.values()):
        alike = {name: replace(fits[name], order=tuple(range(rank))) for name in ranks if ranks[name] == rank}
        order = np.argsort(-sum(explained(fit).abs().to_numpy() for fit in alike.values()), kind="stable")
        fits = fits | {name: replace(fit, order=tuple(order.tolist())) for name, fit in alike.items()}
    return fits
