"""Each benchmark's files as training and test observations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data import Observations
from pyrotensor.data.zeros import draw_absent
from pyrotensor.datasets.sources import fetch
from pyrotensor.errors import unknown

FOLDS = range(5)
Part = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # indices from 0, values, times


def load(name: str, fold: int = 0) -> tuple[Observations, Observations]:
    """(train, test) of a benchmark, which share their labels.

    The files are looked for in the folder `$PYROTENSOR_DATA`, and otherwise downloaded into a cache.
    """
    if name not in _BENCHMARKS:
        raise unknown("data set", name, _BENCHMARKS)
    if fold not in FOLDS:
        raise unknown("fold", fold, FOLDS)
    modes, value, read = _BENCHMARKS[name]
    train, test = (_frame(part, modes, value) for part in read(name, int(fold)))
    both = pd.concat([train, test], ignore_index=True)
    data = Observations.from_frame(both, modes, value, "time" if "time" in both else None)
    return data._take(np.arange(len(train))), data._take(np.arange(len(train), len(both)))


def _frame(part: Part, modes: Sequence[str], value: str) -> pd.DataFrame:
    indices, values, times = part
    frame = pd.DataFrame(indices.astype(np.int64), columns=modes).assign(**{value: values.ravel()})
    return frame if times is None else frame.assign(time=times.ravel())


def _text(name: str, fold: int) -> list[Part]:
    paths = (fetch(name, f"{part}-fold-{fold + 1}.txt") for part in ("train", "test"))
    tables = [np.loadtxt(path, delimiter=",") for path in paths]
    return [(table[:, :-1] - 1, table[:, -1], None) for table in tables]


def _unpickle(name: str, file: str) -> Any:
    return np.load(fetch(name, file), allow_pickle=True).item()  # safe only because the digest has matched


def _file_per_fold(pattern: str, name: str, fold: int) -> list[Part]:
    found = _unpickle(name, pattern.format(fold))
    return [(found[f"{part}_ind"], found[f"{part}_y"], found[f"{part}_time"]) for part in ("train", "test")]


def _folds_in_one(file: str, name: str, fold: int) -> list[Part]:
    found = _unpickle(name, file)["data"][fold]
    return [(found[f"{part}_ind"], found[f"{part}_y"], found.get(f"{part}_T")) for part in ("tr", "te")]


def _non_zeros(file: str, name: str, fold: int) -> list[Part]:
    """The non-zeros, and as many zeros from cells that no test set holds. The fold seeds the draw."""
    source = scipy.io.loadmat(fetch(name, file), simplify_cells=True)["data"]
    cells, values = source["Y"]["subs"].astype(np.int64) - 1, source["Y"]["vals"]
    test_cells = np.concatenate([part["subs"] for part in source["test"]]).astype(np.int64) - 1
    test_values = np.concatenate([part["Ymiss"] for part in source["test"]])
    rng = np.random.default_rng(fold)
    taken = np.concatenate([cells, test_cells, source["test_ind_all"].astype(np.int64) - 1])
    zeros = draw_absent(taken, source["size"].tolist(), len(cells), rng)
    order = rng.permutation(2 * len(cells))
    train = np.concatenate([cells, zeros])[order], np.concatenate([values, np.zeros(len(zeros))])[order], None
    return [train, (test_cells, test_values, None)]


def _hidden_at_random(name: str, fold: int) -> list[Part]:
    """Two in five cells are hidden, by the publisher's own draw for fold 0. A 0 is a missing value."""
    tensor = scipy.io.loadmat(fetch(name, "tensor.mat"))["tensor"].astype(float)
    kept = np.random.RandomState(1000 + fold).rand(*tensor.shape) > 0.4
    parts = kept & (tensor != 0), ~kept & (tensor != 0)
    return [(np.argwhere(cells), tensor[cells], None) for cells in parts]


_us_temperature = partial(_folds_in_one, "DISCT_15x95x267.npy")
_BENCHMARKS: dict[str, tuple[list[str], str, Callable[[str, int], list[Part]]]] = {
    "alog": (["user", "action", "resource"], "value", _text),
    "movielens": (["user", "item"], "rating", partial(_file_per_fold, "mv_small_week_{}.npy")),
    "dblp-temporal": (["author", "venue", "keyword"], "value", partial(_file_per_fold, "dblp_year_{}.npy")),
    "beijing": (["station", "pollutant"], "value", partial(_folds_in_one, "beijing_20k.npy")),
    "hangzhou": (["station", "day", "slot"], "passengers", _hidden_at_random),
    "birmingham": (["park", "day", "slot"], "cars", _hidden_at_random),
    "us-temperature": (["latitude", "longitude", "year"], "temperature", _us_temperature),
    "acc": (["user", "action", "resource"], "value", partial(_non_zeros, "acc.mat")),
    "dblp-binary": (["author", "venue", "keyword"], "value", partial(_non_zeros, "dblp.mat")),
}
