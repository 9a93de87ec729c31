"""The call `pt.impute`."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from pyrotensor.data.frames.columns import as_frame, listed
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import DataError
from pyrotensor.impute.arrays import filled_arrays
from pyrotensor.impute.frames import filled_frames
from pyrotensor.impute.gaps import Request
from pyrotensor.models.model import Model


@long_turn()
def impute(
    table: Any,
    *,
    labels: Sequence[Hashable] | Hashable | None = None,
    time: Hashable | None = None,
    model: Model | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> Any:
    """A copy of a DataFrame, a DataArray or an array, with its gaps filled and all else as it was.

    In a frame, `labels` and `time` name the columns that identify a row, and every other is a variable.
    A gap gets the mean if its column holds floats, the nearest allowed value if that is whole or ordered,
    and otherwise the most probable level. `pt.auto` chooses the model, unless you give a `model`.

    With `draws=m`, the result is a list of m copies, each with one joint draw of all the gaps, noise and
    all. Those are multiple imputations, whose analyses can be pooled by Rubin's rules.
    """
    request, table = Request(model, draws, seed), table if hasattr(table, "dims") else as_frame(table)
    if isinstance(table, pd.Series):
        frames = filled_frames(table.to_frame(), listed(labels), time, request)
        copies = [frame.iloc[:, 0].rename(table.name) for frame in frames]
    elif isinstance(table, pd.DataFrame):
        copies = filled_frames(table, listed(labels), time, request)
    elif labels is not None:
        raise DataError("labels= names columns of a DataFrame; an array's axes identify its cells")
    else:
        copies = filled_arrays(table, time, request)
    return copies[0] if draws is None else copies
