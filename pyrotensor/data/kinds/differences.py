"""Whether the labels of some mode are different variables, or all values are of one kind and unit."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrotensor.data.kinds.columns import FEW
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations

MOST = 2**18  # entries that are looked at
OTHER_UNIT = 10.0  # the ratio of two spreads from which one scale cannot serve both
GAP = 3.0  # between neighbouring spreads. Labels that are only large and small leave none so wide
VAST = 1e4  # the ratio that shows other units even so
SOME = 0.03  # the share of the labels that must be of another kind, which a few can be by chance
SMOOTH = 0.7  # the correlation of neighbours' spreads, from which a mode is a spectrum or a profile


class Variation(NamedTuple):
    """The labels of `mode` are variables. They may be in `other_units` too."""

    mode: Hashable
    other_units: bool


@memoised
def variation_of(data: Observations) -> Variation | None:
    """Of the modes that qualify, that whose labels leave the least spread."""
    if data._zeros or data.exposures is not None or (data._levels and isinstance(data._levels[0], str)):
        return None
    some = data if len(data) <= MOST else data._take(np.random.default_rng(0).integers(len(data), size=MOST))
    values = some.values.detach().cpu().numpy()
    tables = {mode: _by_label(values, index.cpu().numpy()) for mode, index in some.index.items()}
    tables = {mode: table for mode, table in tables.items() if len(table) > 1}
    if data._kinds:
        mode = data._kinds.mode
        return Variation(mode, mode in tables and _ratio(tables[mode]) > OTHER_UNIT)
    if any(_is_profile(table, data.labels[mode]) for mode, table in tables.items()):
        return None
    are_counts = values.min() >= 0 and not (values % 1).any()
    found = {}
    for mode, table in tables.items():
        spreads = np.sort(table["spread"])
        gap, ratio = (spreads[1:] / spreads[:-1]).max(), _ratio(table)
        if are_counts and not _has_answers(table) and gap < OTHER_UNIT * GAP:
            continue  # busy labels and quiet ones
        other_units = bool(ratio > OTHER_UNIT and (gap > GAP or ratio > VAST))
        if other_units or _has_other_kinds(table):
            left = np.average(np.log(table["spread"]), weights=table["size"])
            found[left] = Variation(mode, bool(ratio > OTHER_UNIT))
    return found[min(found)] if found else None


def _by_label(values: np.ndarray, index: np.ndarray) -> pd.DataFrame:
    """Of those that have enough values, and not all equal. An outlier does not move the `spread`.

    It is empty if they hold under half of the entries.
    """
    is_kept = np.bincount(index)[index] >= FEW
    if 2 * is_kept.sum() < len(values):
        return pd.DataFrame()
    values, index = values[is_kept], index[is_kept]
    groups = pd.Series(values).groupby(index)
    table = groups.agg(["size", "mean", "std", "min", "max"])
    ends = groups.quantile(np.array([0.1, 0.9])).unstack()
    middle = (ends[0.9] - ends[0.1]) / 2.56  # a Gaussian's std
    table["spread"] = middle.where(middle > 0, table["std"])
    marks = {"whole": values % 1 == 0, "at_top": values == groups.transform("max").to_numpy()}
    table = table.join(pd.DataFrame(marks).groupby(index).sum())
    return table[table["std"] > 1e-14 * table["mean"].abs()]


def _ratio(table: pd.DataFrame) -> float:
    return float(table["spread"].max() / table["spread"].min())


def _is_profile(table: pd.DataFrame, labels: pd.Index) -> bool:
    """Whether spreads differ much, and change smoothly along labels that are numbers, as wavelengths are."""
    places = labels[table.index].infer_objects()
    if places.dtype.kind not in "iufMm" or len(table) < FEW or _ratio(table) < GAP:
        return False
    logs = np.log(table["spread"].to_numpy())[places.argsort()]
    return bool(np.square(np.diff(logs)).mean() < 2 * (1 - SMOOTH) * logs.var())


def _has_answers(table: pd.DataFrame) -> bool:
    """Whether some labels' whole numbers surely vary less than counts of their size would."""
    is_tight = table["std"] ** 2 < table["mean"] * (1 - 4 * np.sqrt(2 / table["size"])).clip(upper=0.75)
    return bool(is_tight.mean() >= SOME)


def _has_other_kinds(table: pd.DataFrame) -> bool:
    """Whether some have only whole numbers beside others with few, or pile up at a top that others pass."""
    is_whole, is_broken = table["whole"] == table["size"], 4 * table["whole"] < table["size"]
    is_capped = (table["at_top"] >= FEW) & (table["max"] < table["max"].max()) & (table["max"] > 0)
    return bool(min(is_whole.mean(), is_broken.mean()) >= SOME or is_capped.mean() >= SOME)
