"""A table with a column for each series, or for each year, as a row for each value."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pyrotensor.data import columns
from pyrotensor.data.spelling import parse_labels
from pyrotensor.errors import DataError


def lengthened(
    frame: pd.DataFrame, labels: Sequence[Hashable], time: Hashable | None, name: Hashable, value: Hashable
) -> pd.DataFrame:
    """With the other columns' headings in the column `name`, and their cells in `value`.

    The `labels` and the `time` may be levels of the index. If `time` is `name`, the headings are the times.
    """
    kept = [*labels, *([] if time in (None, name) else [time])]
    if isinstance(frame, pd.DataFrame) and (levels := [own for own in kept if own in frame.index.names]):
        frame = frame.reset_index([own for own in levels if own not in frame.columns])
    columns.require_columns(frame, kept)
    series = [heading for heading in frame.columns if heading not in kept]
    if not kept or not series:
        raise DataError(
            "a wide table needs a column of labels or of times, named by labels= or time=, and at least one "
            f"column of values. This one has {list(frame.columns)}"
        )
    columns.require_columns(frame, series)
    values = np.concatenate([columns.read_values(frame[heading]) for heading in series])
    headings = pd.Series(series, name=name)
    if all(isinstance(heading, str) for heading in series):  # as from a file, where 1990 is text
        headings = parse_labels(headings)
    long = frame[kept].iloc[np.tile(np.arange(len(frame)), len(series))].copy()
    long[name], long[value] = headings.array.repeat(len(frame)), values
    return long[~np.isnan(values)]
