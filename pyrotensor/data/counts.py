"""Entries as counts of events."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import cell_numbers


@memoised
def counted(data: Observations) -> Observations:
    """One entry for each cell whose counts add up to more than 0."""
    data._require_counts()
    if data.exposures is not None:
        raise DataError(f"a table of events takes no exposure, such as column {data._exposure_name!r}")
    if data.weights is not None:
        data = replace(data, values=data.values * data.weights, weights=None, _weight_name=None)
        data.refuse(data.values % 1 != 0, "is the count times its weight, which is not a whole number")
    if not data.values.any():
        raise DataError(f"every count in column {data._value_name!r} is 0")
    kept = data._take(data.values.nonzero()[:, 0])
    numbers = cell_numbers(list(kept.index.values()))
    _, first = np.unique(numbers.cpu().numpy(), return_index=True)
    counts = kept.values.new_zeros(len(first)).index_add_(0, numbers, kept.values)
    return replace(kept._take(first), values=counts, _rows=pd.RangeIndex(len(first)))
