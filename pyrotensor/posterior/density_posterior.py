"""The posterior of `pt.Density`."""

from collections.abc import Hashable

import pandas as pd
import torch

from pyrotensor.errors import unknown
from pyrotensor.models import CP
from pyrotensor.models.base import Moments
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.marginal import Marginal
from pyrotensor.posterior.parts import Summary
from pyrotensor.posterior.result import Result


class DensityPosterior(Result, Marginal):
    """The density of all the columns, and the decomposition of its coefficients."""

    def __init__(self, fitted: Fitted, history: History) -> None:
        Result.__init__(self, fitted, history)
        Marginal.__init__(self, fitted, list(fitted.labels))

    def factor(self, column: Hashable) -> Summary:
        """Frames with a row for each basis function. Columns have unit norm, and are sorted by `core()`."""
        if column not in self.columns:
            raise unknown("column", column, self.columns)
        own, index = self._arranged()[0][self.columns.index(column)], self._fit.labels[column].rename(column)
        return Summary(*(pd.DataFrame(part[0].cpu().numpy(), index) for part in own[:2]))

    def core(self) -> Summary:
        """Arrays of the components' weights in the tensor of coefficients."""
        core = self._arranged()[1]
        assert core is not None
        return Summary(core.mean[0].cpu().numpy(), core.std[0].cpu().numpy())

    def _arranged(self) -> tuple[list[Moments], Moments | None]:
        factors, weights = (
            [Moments(b.mean[None], b.variance.sqrt()[None]) for b in self._beliefs],
            self._expansion.weights[None],
        )
        return CP(self.model.rank)._arrange(factors, Moments(weights, torch.zeros_like(weights)))

    def _data(self) -> str:
        ranges = (f"{name} ({low:.4g} to {high:.4g})" for name, low, high in self.bounds.itertuples())
        return f"{self._fit.entries:,} rows of {', '.join(ranges)}"
