"""The scale on which each row's error counts, so that the largest series or unit does not choose for all."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pyrotensor.data.observations import Observations
from pyrotensor.evaluation.layout import keys_of, series_of


def scales_of(
    data: Observations, is_panel: bool, variables: Hashable | None, parts: Sequence[Observations]
) -> np.ndarray | None:
    """For the rows of some `parts` of `data`, or None if all have one.

    A series' is the root mean square of its changes, and a variable's is its std. An error in one that never
    varies does not count.
    """
    values = pd.Series(data.values.cpu().numpy())
    if is_panel:
        order, keys = data._required_times("a panel").argsort().cpu().numpy(), series_of(data)
        scales = (values.iloc[order].groupby(keys[order]).diff() ** 2).groupby(keys[order]).mean() ** 0.5
        asked = [series_of(part) for part in parts]
    elif variables is not None:
        position = [data.modes.index(variables)]
        scales, asked = values.groupby(keys_of(data, position)).std(), [keys_of(x, position) for x in parts]
    else:
        return None
    found = scales.reindex(np.concatenate(asked)).to_numpy()
    return np.where(found > 0, found, np.inf) if (found > 0).any() else None
