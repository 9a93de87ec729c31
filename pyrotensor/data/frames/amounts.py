"""The columns that say how much a row stands for: its weight and its exposure."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pyrotensor.data.frames import columns
from pyrotensor.data.frames.spelling import bad_cell


def read_amounts(frame: pd.DataFrame, name: Hashable | None, what: str) -> np.ndarray | None:
    """Finite numbers from 0, or None where no column is named."""
    if name is None:
        return None
    amounts = columns.read_values(frame[name], what)
    columns.refuse(frame[name], np.isnan(amounts), f"the {what} is missing")
    columns.refuse(frame[name], amounts < 0, f"the {what} is negative")
    return amounts


def counts_for_nothing(
    frame: pd.DataFrame, values: np.ndarray, weight: Hashable | None, exposure: Hashable | None
) -> np.ndarray:
    """The rows of weight 0, and those in which nothing could have happened."""
    weights = read_amounts(frame, weight, "weight")
    absent = np.zeros(len(frame), bool) if weights is None else weights == 0
    if (exposures := read_amounts(frame[~absent], exposure, "exposure")) is not None:
        if (impossible := (exposures == 0) & (values[~absent] != 0)).any():
            problem = "the exposure is 0, and the value is not"
            raise bad_cell(frame[exposure][~absent], int(impossible.argmax()), problem)
        absent[~absent] = exposures == 0
    return absent
