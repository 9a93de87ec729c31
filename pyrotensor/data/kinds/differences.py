"""Whether the labels of some mode are different variables, or all values are of one kind and unit."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.frames.levels import are_words
from pyrotensor.data.kinds.columns import FEW
from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.ops import shards
from pyrotensor.ops.factor_analysis import has_one_noise

MOST = 2**17  # entries that are looked at
FEWEST, FEW_LABELS = 4, 64  # values that must do for each label of a short table, if it has no more labels
OTHER_UNIT = 10.0  # the ratio of two spreads from which one scale cannot serve both
GAP = 3.0  # between neighbouring spreads. Labels that are only large and small leave none so wide
SOME = 0.03  # the share of the labels that must be of another kind, which a few can be by chance
UNEVEN = (
    0.8  # the std of the logs of a factor's numbers. It is 1.1 for a Gaussian's, and 0.6 for two of those
)
COMPARED, FIBRES = 32, 500  # the labels whose noises are compared, and the values of each, at most
SMOOTH = 0.7  # the correlation of neighbours' spreads, from which a mode is a profile


class Variation(NamedTuple):
    """The labels of `mode` are variables. They may be in `other_units` too."""

    mode: Hashable
    other_units: bool


def mode_of_units(data: Observations) -> Hashable | None:
    """That whose labels differ so much in spread that one scale cannot serve. Most tables soon show none."""
    values, indexes = _sample(data)
    if not any(
        len(stds := _stds(values, x)) and stds.max() > OTHER_UNIT * stds.min() for x in indexes.values()
    ):
        return None
    return found.mode if (found := variation_of(data)) and found.other_units else None


@memoised
def variation_of(data: Observations) -> Variation | None:
    """Of the modes that qualify, that whose labels leave the least spread."""
    if data._zeros or data.exposures is not None or are_words(data._levels):
        return None
    values, indexes = _sample(data)
    tables = {mode: _by_label(values, index) for mode, index in indexes.items()}
    tables = {mode: table for mode, table in tables.items() if len(table) > 1}
    if data._kinds and any(kind.words for kind in data._kinds.of.values()):
        return Variation(data._kinds.mode, False)
    profiles = {mode: _profile(table, data.labels[mode]) for mode, table in tables.items()}
    if any(logs is not None and _has_peak(logs) for logs in profiles.values()):
        return None  # a spectrum, or the hours of a day
    are_counts, found = values.min() >= 0 and not (values % 1).any(), {}
    for mode, table in tables.items():
        spreads = np.sort(table["spread"])
        if profiles[mode] is not None or (
            are_counts and _are_busy_and_quiet(table, spreads, min(values.min(), 1))
        ):
            continue
        is_far, has_kinds = _are_far_apart(spreads), _has_other_kinds(table)
        given = values, indexes, mode, table
        if is_far and not has_kinds and (_is_a_product(*given) or _share_their_noise(*given)):
            continue
        if is_far or has_kinds or _has_other_ranges(table):
            other_units = is_far or (has_kinds and spreads[-1] > OTHER_UNIT * spreads[0])
            found[np.average(np.log(table["spread"]), weights=table["size"])] = Variation(
                mode, bool(other_units)
            )
    return found[min(found)] if found else None


def _sample(data: Observations) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
    """The values and the indexes of some entries of each process."""
    some = data if len(data) <= MOST else data._take(np.random.default_rng(0).integers(len(data), size=MOST))
    counts = slice(None) if some.weights is None else (some.weights > 0).cpu().numpy()
    own = [column.detach().cpu().numpy()[counts] for column in (some.values, *some.index.values())]
    values, *indexes = map(np.concatenate, zip(*shards.each(own), strict=True))
    return values, dict(zip(data.index, indexes, strict=True))


def _stds(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    counts = np.bincount(index)
    means = np.bincount(index, values) / counts.clip(min=1)
    stds = np.sqrt(np.bincount(index, (values - means[index]) ** 2) / counts.clip(min=1))
    return stds[_are_enough(counts) & (stds > 1e-14 * abs(means))]


def _are_enough(counts: np.ndarray) -> np.ndarray:
    """Which labels have enough values to show a spread. None has, unless those hold half of the entries."""
    for least in (FEW, FEWEST)[: 1 + (len(counts) <= FEW_LABELS)]:
        if 2 * counts[counts >= least].sum() >= counts.sum():
            return counts >= least
    return counts < 0


def _by_label(values: np.ndarray, index: np.ndarray) -> pd.DataFrame:
    """Of those that have enough values, and not all equal. An outlier does not move the `spread`."""
    if not (is_kept := _are_enough(np.bincount(index))[index]).any():
        return pd.DataFrame()
    values, index = values[is_kept], index[is_kept]
    groups = pd.Series(values).groupby(index)
    table = groups.agg(["size", "mean", "std", "min", "max"])
    middle = (groups.quantile(0.9) - groups.quantile(0.1)) / 2.56  # a Gaussian's std
    table["spread"] = middle.where(middle > 0, table["std"])
    marks = {"whole": values % 1 == 0, "at_top": values == groups.transform("max").to_numpy()}
    table = table.join(pd.DataFrame(marks).groupby(index).sum())
    return table[table["std"] > 1e-14 * table["mean"].abs()]


def _profile(table: pd.DataFrame, labels: pd.Index) -> np.ndarray | None:
    """The logs of the spreads, if they change by small steps along labels that are numbers or dates."""
    places = labels[table.index].infer_objects()
    if places.dtype.kind not in "iufMm" or len(table) < FEW:
        return None
    steps = np.diff(logs := np.log(table["spread"].to_numpy())[places.argsort()])
    is_smooth = np.square(steps).mean() < 2 * (1 - SMOOTH) * logs.var()
    return logs if is_smooth and np.median(abs(steps)) < np.log(GAP) / 2 > abs(steps).max() / 4 else None


def _has_peak(logs: np.ndarray) -> bool:
    return bool(np.ptp(logs) > np.log(OTHER_UNIT) and logs.max() > max(logs[0], logs[-1]) + np.log(1.2))


def _are_far_apart(spreads: np.ndarray) -> bool:
    """Whether some stand out, by a gap. In one unit a small factor is common, so it takes more below."""
    gaps, middle = spreads[1:] / spreads[:-1], np.exp(np.median(np.log(spreads)))
    above = spreads[-1] > OTHER_UNIT * middle and gaps[(len(gaps) - 1) // 2 :].max() > GAP
    below = spreads[-1] > OTHER_UNIT**2 * spreads[0] and gaps.max() > OTHER_UNIT
    return bool(above or below or spreads[-1] > OTHER_UNIT**2 * middle)


def _is_a_product(
    values: np.ndarray, indexes: Mapping[Hashable, np.ndarray], mode: Hashable, table: pd.DataFrame
) -> bool:
    """Whether another mode's labels differ nearly as much, once these are scaled, as one component's do."""
    sizes = np.hypot(table["mean"], table["spread"]).reindex(indexes[mode]).to_numpy()
    squares, least = pd.Series((values / sizes) ** 2), max(np.log(table["spread"]).std() / 2, UNEVEN)
    others = (
        squares.groupby(index).agg(["size", "mean"]) for other, index in indexes.items() if other != mode
    )
    return any(np.log(x["mean"][(x["size"] >= FEWEST) & (x["mean"] > 0)]).std() / 2 > least for x in others)


def _share_their_noise(
    values: np.ndarray, indexes: Mapping[Hashable, np.ndarray], mode: Hashable, table: pd.DataFrame
) -> bool:
    """A unit multiplies a label's noise along with its signal, and a large factor leaves the noise alone.

    This looks at the fullest fibres along the mode, and at labels from the least spread to the greatest.
    """
    ranked = table["spread"].sort_values().index
    labels = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), COMPARED)).round().astype(int)]
    columns = labels.get_indexer(indexes[mode])
    if not (others := [index[columns >= 0] for other, index in indexes.items() if other != mode]):
        return False
    fibres = np.unique(np.stack(others), axis=1, return_inverse=True)[1].ravel()
    rows = np.argsort(np.argsort(-np.bincount(fibres), kind="stable"))[fibres]
    matrix, is_kept = np.full((min(rows.max() + 1, FIBRES), len(labels)), np.nan), rows < FIBRES
    matrix[rows[is_kept], columns[columns >= 0][is_kept]] = values[columns >= 0][is_kept]
    is_telling = pd.DataFrame(matrix).nunique().to_numpy() >= FEWEST
    return bool(is_telling[[0, -1]].all()) and has_one_noise(matrix[:, is_telling])


def _are_busy_and_quiet(table: pd.DataFrame, spreads: np.ndarray, least: float) -> bool:
    """Whether whole numbers could all count one thing.

    Answers vary less than counts of their size would, or stop at a top that such counts would have passed.
    """
    surely = (1 - 4 * np.sqrt(2 / table["size"])).clip(upper=0.75)
    is_tight = table["std"] ** 2 < surely * (table["mean"] - least)
    beyond = table["size"] * scipy.special.pdtrc(table["max"] - least, table["mean"] - least)
    is_tight |= beyond > np.log(100 * len(table))  # which chance does in one table of a hundred
    return bool(is_tight.mean() < SOME and (spreads[1:] / spreads[:-1]).max() < OTHER_UNIT * GAP)


def _has_other_kinds(table: pd.DataFrame) -> bool:
    """Whether some have only whole numbers beside others with few, or pile up at a top that others pass."""
    is_whole, is_broken = table["whole"] == table["size"], 4 * table["whole"] < table["size"]
    is_capped = is_whole & (table["at_top"] >= FEW) & (table["max"] < table["max"].max()) & (table["max"] > 0)
    return bool(min(is_whole.mean(), is_broken.mean()) >= SOME or is_capped.mean() >= SOME)


def _has_other_ranges(table: pd.DataFrame) -> bool:
    """Whether some lie far from all the others, in their own spreads and in their size, or stop at 0.

    One stops there if a Gaussian would surely have passed it, and others do that are not mere noise.
    """
    stops = (table["min"] >= 0) & (table["size"] * scipy.special.ndtr(-table["mean"] / table["std"]) >= FEW)
    passes = (table["min"] < 0) & (table["mean"] < table["std"] / 2)
    if min(stops.mean(), (passes & (GAP * table["spread"] > table["spread"].median())).mean()) >= SOME:
        return True
    means, spreads = table.sort_values("mean")[["mean", "spread"]].to_numpy().T
    is_apart = np.diff(means) > GAP * (spreads[1:] + spreads[:-1])
    return bool((is_apart & (means[1:] > GAP * means[:-1]) & (means[:-1] > 0)).any())
