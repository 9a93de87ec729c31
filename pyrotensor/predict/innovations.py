"""How the series of a fit have moved together, although its `series=` takes them for independent."""

from typing import cast

import numpy as np
import scipy
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.memo import memoised
from pyrotensor.engine.latents.chain import ChainBelief
from pyrotensor.evaluation.layout import series_of
from pyrotensor.evaluation.questions import FAR, HORIZONS
from pyrotensor.ops.operands import hashed
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.kernel import SERIES

FACTORS, MOST = 8, 2**23  # that are kept, and numbers in the table of series by times


def loadings_at(fitted: Fitted, rows: Observations) -> np.ndarray:
    """(rows, factors), for rows in the fit's numbering. A new series has none."""
    if (found := loadings_of(fitted)) is None:
        return np.zeros((len(rows), 0))
    keys, loadings = (part.cpu().numpy() for part in found)
    order = keys.argsort()
    position = order[np.searchsorted(keys, asked := series_of(rows), sorter=order).clip(max=len(keys) - 1)]
    return loadings[position] * (keys[position] == asked)[:, None]


@memoised
def loadings_of(fitted: Fitted) -> tuple[Tensor, Tensor] | None:
    """A key for each series, and its loadings, whose products are the correlations of the series' errors.

    An *innovation* is a value's error when it is predicted from those before it. A forecast's error is a sum of
    several, so they are summed over half of a usual horizon, which also shows the slow moves that they share.
    """
    if fitted.loadings is not None or SERIES not in fitted.beliefs:
        return fitted.loadings
    belief = cast(ChainBelief, fitted.beliefs[SERIES])
    knots, (times, when) = belief.knots, belief.times.unique(return_inverse=True)
    count = int(knots.trajectory[-1]) + 1
    if count < 2 or count * len(times) > MOST or len(knots) < HORIZONS * count:
        return None
    filtered, table = belief.distribution().filtered, times.new_zeros(count, len(times))
    table[knots.trajectory, when] = (
        (filtered.alpha / filtered.beta.sqrt()).nan_to_num(0.0, 0.0, 0.0).flatten()
    )
    window = max(min(len(times) // HORIZONS, FAR) // 2, 1)
    sums = scipy.ndimage.uniform_filter1d(table.cpu().numpy(), window, mode="constant")
    sums /= np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-300)
    vectors, values, _ = np.linalg.svd(sums, full_matrices=False)
    return hashed(list(knots.labels[knots.is_last].T)), torch.tensor((vectors * values)[:, :FACTORS])
