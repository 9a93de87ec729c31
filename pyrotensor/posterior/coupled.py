"""The posterior of several tables."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, require_seed, unknown
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.rows import Rows
from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.findings import warn
from pyrotensor.posterior.history import History
from pyrotensor.posterior.program import CoupledProgram
from pyrotensor.posterior.read.report import Report
from pyrotensor.posterior.single import SinglePosterior
from pyrotensor.posterior.store.saved import Saved
from pyrotensor.posterior.update.log import continued
from pyrotensor.posterior.update.sharing import agree, caught_up
from pyrotensor.predict.fitted import Fitted


class CoupledPosterior(Posterior):
    """The result of fitting a `pt.Coupled`. `posterior[name]` is one table's, and is an ordinary posterior.

    Each has all the labels of the shared modes, and numbers the components alike. Its own `update` changes
    it alone. Here, `rows` is a dict with rows for some of the tables.
    """

    def __init__(self, model: Coupled, tables: Mapping[str, SinglePosterior], history: History) -> None:
        self._model, self._tables, self._history = model, dict(tables), history

    @property
    def model(self) -> Coupled:
        return self._model

    def __getitem__(self, name: str) -> SinglePosterior:
        if name not in self._tables:
            raise unknown("table", name, self._tables)
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def predict(self, rows: Mapping[str, Rows], level: float = 0.9) -> dict[str, pd.DataFrame]:
        """Each table's predictions."""
        return {name: table.predict(asked, level) for name, table, asked in self._each(rows)}

    def sample(
        self, rows: Mapping[str, Rows], draws: int, of: str = "observation", seed: int = 0
    ) -> dict[str, np.ndarray]:
        """Each table's draws. They are joint within a table, and independent between two."""
        states = np.random.SeedSequence(require_seed(seed)).generate_state(len(self._tables))
        seeds = dict(zip(self, states, strict=True))
        return {name: table.sample(asked, draws, of, seeds[name]) for name, table, asked in self._each(rows)}

    def score(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        """A row of scores for each table."""
        return pd.DataFrame({name: table.score(asked) for name, table, asked in self._each(rows)}).T

    @in_turn
    def update(self, rows: Mapping[str, Rows]) -> None:
        """Each table takes in its batch in turn, and the others get what it learns of the shared rows.

        Predictions for a new label then improve in every table. A refused batch changes nothing.
        """
        pairs = combinations(self._tables.values(), 2)
        if not all(agree(one._fitted, other._fitted) for one, other in pairs):
            raise DataError("a table has been updated on its own, so the tables no longer share their rows")
        tables, found = self.copy()._tables, []
        for name, _, batch in self._each(rows):
            taken = tables[name]._take_in(continued(tables[name]._fitted, batch), 0.0)
            found += [finding.about(f"table {name!r}") for finding in taken.warnings]
            for other in tables.keys() - {name}:
                tables[other]._source = caught_up(tables[other]._fitted, tables[name]._fitted)
        self._tables = tables
        warn(found, stacklevel=3)

    def program(self) -> CoupledProgram:
        """The tables' Pyro programs side by side, in which the values are the sites `<table>/y`."""
        return CoupledProgram(self._each, {name: table.program() for name, table in self._tables.items()})

    def diagnostics(self) -> pd.DataFrame:
        """A row with each table's check."""
        return pd.DataFrame({name: self[name].diagnostics() for name in self}).T

    def explained(self) -> pd.DataFrame:
        """A column for each table, with each component's share of its variance. An unused one has about 0."""
        return pd.DataFrame({name: self[name].explained() for name in self}).rename_axis(columns="table")

    def __repr__(self) -> str:
        tables = "".join(f"\n  {name}: {table._data()}" for name, table in self._tables.items())
        return f"Posterior of {self.model!r}{tables}\n  method: {self._history}"

    @classmethod
    def _of(cls, saved: Saved) -> Self:
        tables = {name: SinglePosterior(*saved.fits[name]) for name in saved.model.tables}
        return cls(saved.model, tables, next(iter(tables.values()))._history.before_updates())

    def _contents(self) -> Saved:
        fits = {name: (table._fitted, table._history) for name, table in self._tables.items()}
        return Saved(self.model, fits)

    def _report(self, thorough: bool) -> Report:
        whole = Report([], [], [])
        for name, table in self._tables.items():
            for title, lines in table._report(thorough).sections.items():
                whole.sections[title].extend(f"{name}: {line}" for line in lines)
        return whole

    def _described(self) -> list[str]:
        return [f"{name}: {line}" for name, table in self._tables.items() for line in table._described()]

    def _lacks(self, name: str) -> str:
        return f"{name} belongs to one table, as in posterior[{next(iter(self))!r}].{name}"

    def _as_start(self) -> Fitted:
        raise DataError(f"init is of several tables: choose one, as in init=posterior[{next(iter(self))!r}]")

    def _each(self, rows: Any) -> list[Any]:
        """The name and the posterior of each table that `rows` are about, with its own rows."""
        if not isinstance(rows, Mapping):
            first = next(iter(self))
            raise DataError(
                f"rows must be a dict by table, with some of {list(self)}; "
                f"or use one table's posterior[{first!r}]"
            )
        return [(name, self[name], asked) for name, asked in rows.items()]

    def _error(self, rows: Any) -> dict[str, float]:
        each = {name: table._error(asked) for name, table, asked in self._each(rows)}
        return {f"{key}_{name}": error for name, errors in each.items() for key, error in errors.items()}
