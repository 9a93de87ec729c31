"""The scale on which each row's error counts, so that the largest series or unit does not choose for all."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pyrotensor.data.observations import Observations
from pyrotensor.data.traits import FEWEST_OF_A_LABEL
from pyrotensor.evaluation.layout import keys_of
from pyrotensor.evaluation.splits import Pair

FEWEST_OF_A_SERIES = 3  # values, which show its size


def scales_of(
    data: Observations, is_panel: bool, variables: Hashable | None, pairs: Sequence[Pair]
) -> np.ndarray | None:
    """For the test rows of some `pairs` that were cut from `data`, or None if all have one scale.

    A series' is the root mean square of its changes, and a variable's is its std. It is infinite, so that the
    error does not count, for one that never varies or whose size the training rows do not show.
    """
    if not is_panel and variables is None:
        return None
    positions = range(len(data.modes)) if is_panel else [data.modes.index(variables)]
    values, keys = pd.Series(data.values.cpu().numpy()), keys_of(data, positions)
    if is_panel:
        order = data._required_times("a panel").argsort(stable=True).cpu().numpy()
        scales = (values.iloc[order].groupby(keys[order]).diff() ** 2).groupby(keys[order]).mean() ** 0.5
    else:
        scales = values.groupby(keys).std()
    fewest = FEWEST_OF_A_SERIES if is_panel else FEWEST_OF_A_LABEL
    shown = (pd.Series(keys_of(train, positions)).value_counts() >= fewest for train, _ in pairs)
    found = np.concatenate(
        [
            scales.where(each.reindex(scales.index, fill_value=False)).reindex(keys_of(test, positions))
            for each, (_, test) in zip(shown, pairs, strict=True)
        ]
    )
    return np.where(found > 0, found, np.inf) if (found > 0).any() else None
