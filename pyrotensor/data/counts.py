"""Entries as counts of events."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyrotensor.data.observations import Observations
from pyrotensor.errors import DataError
from pyrotensor.ops.operands import cell_numbers


def counted(data: Observations) -> Observations:
    """One entry for each cell whose counts add up to more than 0."""
    if "counted" not in data._derived:
        data._require_counts()
        if data._exposures is not None:
            raise DataError(f"a table of events takes no exposure, such as column {data._exposure_name!r}")
        if data._weights is not None:
            data = replace(data, values=data.values * data._weights, _weights=None, _weight_name=None)
            data._refuse(data.values % 1 != 0, "is the count times its weight, which is not a whole number")
            return counted(data)
        if not data.values.any():
            raise DataError(f"every count in column {data._value_name!r} is 0")
        kept = data._take(data.values.nonzero()[:, 0])
        numbers = cell_numbers(list(kept.index.values()))
        _, first = np.unique(numbers.cpu().numpy(), return_index=True)
        counts = kept.values.new_zeros(len(first)).index_add_(0, numbers, kept.values)
        cells = replace(kept._take(first), values=counts, _rows=pd.RangeIndex(len(first)))
        data._derived["counted"] = cells._derived["counted"] = cells
    return data._derived["counted"]
