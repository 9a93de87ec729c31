"""How many held-out events a fit ranks near the top."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import locate
from pyrotensor.errors import DataError, require_count
from pyrotensor.evaluation.scores import ranking_scores
from pyrotensor.models.rows import Rows, has_values
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.ranking import Predicting, Ranking, numbered


def score_top(
    posterior: Predicting,
    rows: Rows,
    mode: Hashable,
    k: int,
    exclude: Rows | None,
) -> dict[str, float]:
    (fitted := posterior._fitted).require_mode(mode)
    k, events = require_count("k", k), _events(fitted, rows)
    context = cell_numbers([events.index[other] for other in events.modes if other != mode]).cpu().numpy()
    contexts = numbered(fitted, events._take(np.unique(context, return_index=True)[1]), mode)
    ranking = Ranking(posterior, contexts, mode)
    excluded, size = ranking.named(exclude), ranking.size
    label = locate(contexts.labels[mode], events.labels[mode])[events.index[mode].cpu().numpy()]
    keys = context * size + label
    known = label >= 0
    wanted = ~known
    barred = np.ravel_multi_index(excluded(np.arange(len(contexts))).nonzero(), (len(contexts), size))
    wanted[known] = ~np.isin(keys[known], barred)
    relevant = np.bincount(context, wanted, len(contexts))
    if not relevant.any():
        raise DataError("exclude holds every one of these events, so none could be ranked")
    hits, keys = np.zeros((len(contexts), min(k, size))), np.unique(keys[known])
    for asked, cells, _ in ranking.best(k, excluded):
        found = asked * size + cells.index[mode].cpu().numpy()
        hits[asked, np.arange(len(asked)) - np.searchsorted(asked, asked)] = np.isin(found, keys)
    return ranking_scores(hits[relevant > 0], relevant[relevant > 0].astype(int), k)


def _events(fitted: Fitted, rows: Rows) -> Observations:
    """Each cell once, of the rows that have no value or a positive one."""
    data = fitted.read(rows, with_values=(valued := has_values(fitted, rows)))
    data = data._take((data.values > 0).nonzero()[:, 0]) if valued else data
    if not len(data):
        raise DataError("score_top needs held-out events, and these rows have none with a value above 0")
    cells = cell_numbers([data.index[mode] for mode in data.modes]).cpu().numpy()
    distinct = data._take(np.unique(cells, return_index=True)[1])
    return replace(distinct._to("cpu"), weights=None, exposures=None)
