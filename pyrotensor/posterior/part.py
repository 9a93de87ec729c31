"""The view of one of a likelihood's further predictors."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from pyrotensor.engine.tracing.isolation import in_turn
from pyrotensor.errors import DataError, unknown
from pyrotensor.posterior.read.coefficients import coefficients
from pyrotensor.posterior.read.summaries import Parts, Selection, Summary
from pyrotensor.predict.fitted import Fitted


class Part:
    """`posterior[name]`: the decomposition in the likelihood's field `name`, on its predictor's scale."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        if name not in (parts := fitted.model._parts):
            if not parts:
                raise DataError(f"{fitted.model!r} has one predictor, and so no part {name!r}")
            raise unknown("part", name, parts)
        self._fitted, self._name, self.model = fitted, name, parts[name]

    @in_turn
    def factor(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """As the posterior's own `factor`."""
        return Parts(self._fitted, times, self._name).factor(mode)

    @in_turn
    def bias(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """As its `bias`."""
        return Parts(self._fitted, times, self._name).bias(mode)

    @in_turn
    def core(self, times: Any = None) -> Summary | Selection:
        """As its `core`."""
        return Parts(self._fitted, times, self._name).core()

    @in_turn
    def coefficients(self, mode: Hashable | None = None) -> pd.DataFrame:
        """As its `coefficients`."""
        return coefficients(self._fitted, mode, self._name)

    def __repr__(self) -> str:
        return f"Part of a posterior: {self.model!r}"
