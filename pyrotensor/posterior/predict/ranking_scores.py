"""How many held-out events a fit ranks near the top."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.data.frames.labels import locate
from pyrotensor.errors import DataError, require_count
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.ranking import Predicting, Ranking, numbered, require_mode
from pyrotensor.posterior.rows import Rows, read_rows


def score_top(
    posterior: Predicting,
    rows: Rows,
    mode: Hashable,
    k: int,
    exclude: Rows | None,
) -> dict[str, float]:
    require_mode(fitted := posterior._fitted, mode)
    k, events = require_count("k", k), _events(fitted, rows)
    context = cell_numbers([events.index[other] for other in events.modes if other != mode]).cpu().numpy()
    contexts = numbered(fitted, events._take(np.unique(context, return_index=True)[1]), mode)
    ranking = Ranking(posterior, contexts, mode)
    excluded, size = ranking.named(exclude), ranking.size
    label = locate(contexts.labels[mode], events.labels[mode])[events.index[mode].cpu().numpy()]
    keys = context * size + label
    known = label >= 0
    wanted = ~known
    wanted[known] = ~np.isin(
        keys[known], np.ravel_multi_index(excluded(np.arange(len(contexts))).nonzero(), (len(contexts), size))
    )
    relevant = np.bincount(context, wanted, len(contexts))
    if not relevant.any():
        raise DataError("exclude holds every one of these events, so none could be ranked")
    hits, keys = np.zeros((len(contexts), min(k, size))), np.unique(keys[known])
    for own, cells, _ in ranking.best(k, excluded):
        found = own * size + cells.index[mode].cpu().numpy()
        hits[own, np.arange(len(own)) - np.searchsorted(own, own)] = np.isin(found, keys)
    return _scores(hits[relevant > 0], relevant[relevant > 0].astype(int), k)


def _events(fitted: Fitted, rows: Rows) -> Observations:
    """Each cell once, of the rows that have no value or a positive one."""
    rows = columns.as_frame(rows)
    valued = not isinstance(rows, pd.DataFrame) or bool(columns.present(rows, [fitted.value]))
    data = read_rows(fitted, rows, with_values=valued)
    data = data._take((data.values > 0).nonzero()[:, 0]) if valued else data
    if not len(data):
        raise DataError("score_top needs held-out events, and these rows have none with a value above 0")
    cells = cell_numbers([data.index[mode] for mode in data.modes]).cpu().numpy()
    return replace(
        data._take(np.unique(cells, return_index=True)[1])._to("cpu"), _weights=None, _exposures=None
    )


def _scores(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, float]:
    """The means over the contexts, from each one's hits in the order of rank and its count of events."""
    places, possible = np.arange(1, hits.shape[1] + 1), relevant.clip(max=k)
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    each = {
        "ndcg": hits @ (1 / np.log2(places + 1)) / ideal,
        "recall": hits.sum(1) / relevant,
        "precision": hits.sum(1) / k,
        "map": (hits * hits.cumsum(1) / places).sum(1) / possible,
    }
    return {name: float(values.mean()) for name, values in each.items()}
