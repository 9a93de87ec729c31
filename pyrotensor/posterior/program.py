"""A posterior as a Pyro model and its guide."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import as_frame
from pyrotensor.engine.tracing.isolation import exclusive
from pyrotensor.engine.tracing.statements import Prefixed, is_predicting
from pyrotensor.errors import DataError
from pyrotensor.models.rows import Rows, has_values
from pyrotensor.predict.predictions import Predictions
from pyrotensor.priors.base import part_prefix

if TYPE_CHECKING:
    from pyrotensor.posterior.cells import CellPosterior


class FittedProgram:
    """The result of `posterior.program()`. It keeps the fit's labels and units, and has no parameters."""

    def __init__(self, posterior: "CellPosterior") -> None:
        self._posterior = posterior
        self._last: tuple[Any, bool, Predictions] | None = None  # Pyro runs the pair once for each draw

    def model(self, rows: Rows) -> Tensor:
        """The priors, and the site `y` in the user's units, whose value it returns.

        That is observed where the rows have values, but not under `Predictive`, which draws it.
        """
        is_observed, predictions = self._about(rows)
        return predictions.model(is_observed)

    def guide(self, rows: Rows) -> None:
        """One joint draw from the posterior, with the rows' new labels and times."""
        self._about(rows)[1].guide()

    def _about(self, rows: Rows) -> tuple[bool, Predictions]:
        rows = rows if isinstance(rows, Observations) else as_frame(rows)
        is_observed = not is_predicting() and has_values(self._posterior._fitted, rows)
        if self._last is None or self._last[1] != is_observed or not _are_same(self._last[0], rows):
            with exclusive():
                if not len(data := self._posterior._read(rows, with_values=is_observed)):
                    raise DataError("a Pyro program needs at least one row")
                predictions = self._posterior._predictions(data, of_means=True)
            self._last = rows.copy() if isinstance(rows, pd.DataFrame) else rows, is_observed, predictions
        return self._last[1:]


class CoupledProgram:
    """That of several tables, whose `rows` are a dict. Each table's sites are named `<table>/<site>`."""

    def __init__(self, each: Callable[[Any], list[Any]], programs: Mapping[str, FittedProgram]) -> None:
        self._each, self._programs = each, programs

    def model(self, rows: Mapping[str, Rows]) -> dict[str, Tensor]:
        """Each table's model, and the value of its `y`."""
        values = {}
        for name, program, asked in self._tables(rows):
            with Prefixed(part_prefix(name)):
                values[name] = program.model(asked)
        return values

    def guide(self, rows: Mapping[str, Rows]) -> None:
        """As in `sample`, the draws are joint within a table, and independent between two."""
        for name, program, asked in self._tables(rows):
            with Prefixed(part_prefix(name)):
                program.guide(asked)

    def _tables(self, rows: Mapping[str, Rows]) -> Iterator[tuple[str, FittedProgram, Rows]]:
        return ((name, self._programs[name], asked) for name, _, asked in self._each(rows))


def _are_same(known: Any, rows: Any) -> bool:
    return known.equals(rows) if isinstance(known, pd.DataFrame) else known is rows
