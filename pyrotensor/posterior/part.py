"""The view of one of a likelihood's further predictors."""

from collections.abc import Hashable
from functools import partial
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
        self._parts, self.model = partial(Parts, fitted, part=name), parts[name]
        self._coefficients = partial(coefficients, fitted, part=name)

    @in_turn
    def factor(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """As the posterior's own `factor`."""
        return self._parts(times).factor(mode)

    @in_turn
    def bias(self, mode: Hashable, times: Any = None) -> Summary | Selection:
        """As its `bias`."""
        return self._parts(times).bias(mode)

    @in_turn
    def core(self, times: Any = None) -> Summary | Selection:
        """As its `core`."""
        return self._parts(times).core()

    @in_turn
    def coefficients(self, mode: Hashable | None = None) -> pd.DataFrame:
        """As its `coefficients`."""
        return self._coefficients(mode)

    def __repr__(self) -> str:
        return f"Part of a posterior: {self.model!r}"
