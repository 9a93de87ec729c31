"""All that a posterior of any kind consists of, and how much of that it shares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from pyrotensor.errors import DataError
from pyrotensor.posterior.history import History
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import chains_in_time, present_clock
from pyrotensor.predict.innovations import loadings_of

Fit = tuple[Fitted, History]


@dataclass(frozen=True)
class Saved:
    """`fits` are those of some tables, or of an ensemble's members, or one under the name None.

    An ensemble has more to say `about` them, in plain JSON, and a `history` of its own.
    """

    model: Any
    fits: Mapping[Any, Fit]
    about: dict[str, Any] = field(default_factory=dict)
    history: pd.DataFrame | None = None

    def map(self, change: Callable[[Fitted], Fitted]) -> "Saved":
        """With histories that are apart from these."""
        fits = {name: (change(fitted), history.copy()) for name, (fitted, history) in self.fits.items()}
        return replace(self, fits=fits, history=None if self.history is None else self.history.copy())

    def copy(self) -> "Saved":
        return self.map(Fitted.copy)

    def shared(self, keep_rows: bool = False, past: bool = True) -> "Saved":
        """What a file or a pickle may hold."""
        if keep_rows and not past:
            raise DataError("the rows are the past, so keep_rows=True cannot go with past=False")
        if keep_rows:
            return self
        saved = self.map(Fitted.without_rows)
        for frame in [saved.history, *(history.frame for _, history in saved.fits.values())]:
            if frame is not None and "size" in frame:  # the errors of a batch of one row give its value away
                errors = frame.columns.intersection(["nll", "rmse", "coverage"])
                frame.loc[frame["size"] == 1, errors] = math.nan
        return saved if past else saved.map(_without_past)


def _without_past(fitted: Fitted) -> Fitted:
    """Forecasts and updates need only a process's last state. A sampler's draws hold whole curves."""
    if not (chains := chains_in_time(fitted)):
        return fitted
    ends = {name: chain.from_its_ends() for name, chain in chains.items()}
    fitted = replace(fitted, loadings=loadings_of(fitted))
    fitted = replace(fitted, clock=present_clock(fitted), seen=(fitted.seen[1], fitted.seen[1]))
    return replace(fitted, beliefs=fitted.beliefs | ends, sampled=None, lost=None)
