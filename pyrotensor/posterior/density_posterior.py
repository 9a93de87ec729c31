"""The posterior of `pt.Density`."""

from collections.abc import Hashable
from typing import Any, NoReturn

import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError, unknown
from pyrotensor.models import CP
from pyrotensor.models.base import Moments
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.predict.marginal import Marginal
from pyrotensor.posterior.read.summaries import Summary
from pyrotensor.posterior.result import Result

NEGATIVE_MASS = 0.1  # from which a fit warns


class DensityPosterior(Marginal, Posterior):  # type: ignore[misc]
    """The density of all the columns, and the decomposition of its coefficients."""

    def __init__(self, fitted: Fitted, history: History) -> None:
        Posterior.__init__(self, fitted, history)
        Marginal.__init__(self, fitted, list(fitted.labels))

    __repr__ = Posterior.__repr__

    def factor(self, column: Hashable) -> Summary:  # type: ignore[override]
        """Frames with a row for each basis function. Columns have unit norm, and are sorted by `core()`."""
        if column not in self.columns:
            raise unknown("column", column, self.columns)
        moments, index = (
            self._arranged()[0][self.columns.index(column)],
            self._fit.labels[column].rename(column),
        )
        return Summary(*(pd.DataFrame(part[0].cpu().numpy(), index) for part in moments[:2]))

    def core(self) -> Summary:  # type: ignore[override]
        """Arrays of the components' weights in the tensor of coefficients."""
        core = self._arranged()[1]
        assert core is not None
        return Summary(core.mean[0].cpu().numpy(), core.std[0].cpu().numpy())

    def _of_entries(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(f"{self.model!r} is a density of columns, and that needs a table of entries")

    diagnostics = top = to_dense = to_xarray = bias = weights = to_arviz = _predictions = _of_entries

    def _require_updates(self) -> None:
        raise UnsupportedError(f"{self.model!r} takes no update: fit it again, on all the rows")

    def _error(self, rows: Any) -> dict[str, float]:
        return Result._error(self, rows)

    def _check(self, data: Observations, cavity: Any, thorough: bool) -> None:
        """It predicts no value for a cell."""

    def _warnings(self, data: Observations, reader: ModelReader) -> list[str]:
        message = (
            f"the expansion has a mass of {self.negative_mass:.2f} below zero, which is cut off: the "
            "rows may be too few for the columns, or the density too sharp for the size of the basis"
        )
        return [message] if self.negative_mass > NEGATIVE_MASS else []

    def _described(self) -> list[str]:
        mean, covariance = self.moments()
        lines = [
            f"  {name}: mean {value:.4g}, std {covariance[name][name] ** 0.5:.4g}"
            for name, value in mean.items()
        ]
        return [*lines, f"  mass below zero: {self.negative_mass:.3f}"]

    def _arranged(self) -> tuple[list[Moments], Moments | None]:
        factors, weights = (
            [Moments(b.mean[None], b.variance.sqrt()[None]) for b in self._beliefs],
            self._expansion.weights[None],
        )
        core = Moments(weights, torch.zeros_like(weights))
        return CP(self.model.rank)._arrange(factors, core, None, [slice(None)] * len(factors))

    def _data(self) -> str:
        ranges = (f"{name} ({low:.4g} to {high:.4g})" for name, low, high in self.bounds.itertuples())
        return f"{self._fit.entries:,} rows of {', '.join(ranges)}"
