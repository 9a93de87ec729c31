"""The next part of a log whose absent times are zeros."""

from dataclasses import replace

import torch

from pyrotensor.data import Observations
from pyrotensor.data.log import summed
from pyrotensor.data.time.steps import step_of
from pyrotensor.errors import DataError
from pyrotensor.models.rows import Rows, relabel
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import known_series


def continued(fitted: Fitted, rows: Rows) -> Rows:
    """For the fit of a log, with a 0 wherever a series has no row in a step since its latest time."""
    if fitted.log_of is None:
        return rows
    is_full = isinstance(rows, Observations) and rows._log_of is not None
    if fitted.clock is None:
        if not is_full:
            raise DataError(
                "this fit of a log keeps no times, so it cannot tell which are absent from these rows; "
                "give them as Observations, with their time column and with_zeros()"
            )
        return rows
    data = replace(relabel(fitted.read(rows, with_values=True), fitted.labels), _log_of=fitted.log_of)
    clock, latest = fitted.clock, fitted.seen[1]
    is_past = step_of(clock, clock.after(latest, 1), data._required_times("a log").cpu().numpy()) < 0
    if is_full and is_past.any():  # a part of a table that has all its zeros
        return rows
    problem = f"is of a step no later than {clock.show([latest])[0]}, up to which the fit has the whole log"
    data.refuse(torch.from_numpy(is_past), problem)
    return summed(data, torch.from_numpy(known_series(fitted)), clock, latest, with_start=False)
