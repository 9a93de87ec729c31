"""The posterior of `pt.Density`."""

from collections.abc import Hashable

import pandas as pd
import torch

from pyrotensor.data.entries import Entries
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import unknown
from pyrotensor.models import CP
from pyrotensor.models.base import Estimate
from pyrotensor.posterior.findings import Finding, below_zero
from pyrotensor.posterior.history import History
from pyrotensor.posterior.one_fit import OneFit
from pyrotensor.posterior.read.summaries import Summary
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.marginal import Marginal


class DensityPosterior(OneFit, Marginal):
    """The density of all the columns, and the decomposition of its coefficients."""

    def __init__(self, fitted: Fitted, history: History) -> None:
        OneFit.__init__(self, fitted, history)
        Marginal.__init__(self, fitted, list(fitted.labels))

    def factor(self, column: Hashable) -> Summary:
        """Frames with a row for each basis function. Columns have unit norm, and are sorted by `core()`."""
        if column not in self.columns:
            raise unknown("column", column, self.columns)
        moments = self._arranged()[0][self.columns.index(column)]
        index = self._fit.labels[column].rename(column)
        return Summary(*(pd.DataFrame(part[0].cpu().numpy(), index) for part in moments[:2]))

    def core(self) -> Summary:
        """Arrays of the components' weights in the tensor of coefficients."""
        core = self._arranged()[1]
        assert core is not None
        return Summary(core.mean[0].cpu().numpy(), core.std[0].cpu().numpy())

    def _examine(self, data: Entries, reader: ModelReader) -> tuple[list[Finding], list[Finding]]:
        return below_zero(self.negative_mass), []

    def _described(self) -> list[str]:
        mean, covariance = self.moments()
        lines = [f"{name}: mean {x:.4g}, std {covariance[name][name] ** 0.5:.4g}" for name, x in mean.items()]
        return [*lines, f"mass below zero: {self.negative_mass:.3f}"]

    def _arranged(self) -> tuple[list[Estimate], Estimate | None]:
        factors = [Estimate(belief.mean[None], belief.variance.sqrt()[None]) for belief in self._beliefs]
        weights = self._expansion.weights[None]
        core = Estimate(weights, torch.zeros_like(weights))
        return CP(self.model.rank)._arrange(factors, core, None, [slice(None)] * len(factors))

    def _data(self) -> str:
        ranges = (f"{name} ({low:.4g} to {high:.4g})" for name, low, high in self.bounds.itertuples())
        return f"{self._fit.entries:,} rows of {', '.join(ranges)}"
