"""The posterior of several tables."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import pandas as pd

from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, unknown
from pyrotensor.models.coupled import Coupled
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.read.report import Report, Text
from pyrotensor.posterior.rows import Rows
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File


class CoupledPosterior:
    """The result of fitting a `pt.Coupled`. `posterior[name]` is one table's, and is an ordinary posterior.

    Each has all the labels of the shared modes, and numbers the components alike. An update changes it alone.
    """

    def __init__(self, model: Coupled, tables: Mapping[str, Posterior], history: History) -> None:
        self.model, self._tables, self._history = model, dict(tables), history

    def __getitem__(self, name: str) -> Posterior:
        if name not in self._tables:
            raise unknown("table", name, self._tables)
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Posterior, name):
            raise AttributeError(f"{name} belongs to one table, as in posterior[{next(iter(self))!r}].{name}")
        raise AttributeError(name)

    @property
    def method(self) -> str:
        return self._history.method

    @property
    def history(self) -> pd.DataFrame:
        """A row for each sweep or step of the fit."""
        return self._history.frame

    @property
    def converged(self) -> bool:
        return self._history.converged

    def explained(self) -> pd.DataFrame:
        """A column for each table, with each component's share of its variance. An unused one has about 0."""
        return pd.DataFrame({name: self[name].explained() for name in self}).rename_axis(columns="table")

    def score(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        """A row of scores for each table that `rows` has held-out rows of."""
        if not isinstance(rows, Mapping):
            raise DataError(f"rows must be a dict by table, with some of {list(self)}")
        return pd.DataFrame({name: self[name].score(own) for name, own in rows.items()}).T

    @in_turn
    def save(self, path: File, *, keep_rows: bool = False, past: bool = True) -> None:
        """Write one file that `pt.load` reads, as `Posterior.save` does."""
        fits = {name: own._saved(keep_rows, past) for name, own in self._tables.items()}
        storage.write_several(path, storage.Several(self.model, fits, {}))

    def summary(self) -> str:
        """Each table's own."""
        return Text.of(self._report())

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> Report:
        each = {name: own._report().sections.values() for name, own in self._tables.items()}
        named = ([[f"{name}: {line}" for line in lines] for lines in own] for name, own in each.items())
        fitted, trust, advice = (list(chain(*lines)) for lines in zip(*named, strict=True))
        return Report(fitted, trust, advice)

    def __repr__(self) -> str:
        tables = "".join(f"\n  {name}: {own._data()}" for name, own in self._tables.items())
        return f"Posterior of {self.model!r}{tables}\n  method: {self._history}"

    def _described(self) -> list[str]:
        return [f"  {name}:{line[1:]}" for name, own in self._tables.items() for line in own._described()]
