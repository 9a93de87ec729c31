"""A table with a column for each series, or for each year, as a row for each value."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.frames.columns import require_columns
from pyrotensor.errors import DataError


def lengthened(
    frame: pd.DataFrame,
    kept: Sequence[Hashable],
    name: Hashable,
    value: Hashable,
    read: Callable[[pd.Series], Any],
) -> pd.DataFrame:
    """The columns `kept`, with the others' headings in `name`, and what is `read` of them in `value`.

    Any of `kept` may be a level of the index.
    """
    if isinstance(frame, pd.DataFrame) and (
        levels := set(kept) & set(frame.index.names) - set(frame.columns)
    ):
        frame = frame.reset_index(list(levels))
    require_columns(frame, kept)
    series = [heading for heading in frame.columns if heading not in kept]
    if not kept or not series or name in kept:
        raise DataError(
            f"a wide table needs a column of labels or of times that is not named {name!r}, and at least one "
            f"column of values. This one has {list(frame.columns)}, of which {list(kept)} were named"
        )
    require_columns(frame, series)
    long = frame[list(kept)].iloc[np.arange(len(frame)).repeat(len(series))].copy()
    values = pd.concat([pd.Series(read(frame[heading])) for heading in series], ignore_index=True)
    long[name] = pd.Series(series).array.take(np.tile(np.arange(len(series)), len(frame)))
    long[value] = values.array.take(np.arange(len(values)).reshape(len(series), -1).T.ravel())
    return long
