"""`pt.stability`: which components come back in two halves of the data."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import MOST_RUNS, DataError, FitWarning, require_count
from pyrotensor.fit import fit
from pyrotensor.infer import Method
from pyrotensor.models import Decomposition
from pyrotensor.models.model import require_model
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.matching import align
from pyrotensor.posterior.read.components import is_live


@long_turn()
def stability(
    model: Decomposition | Posterior,
    data: Observations,
    method: str | Method | None = None,
    *,
    by: Hashable | None = None,
    repeats: int = 3,
    seed: int = 0,
) -> pd.Series:
    """For each component of a CP, from about 0 to 1: how well fits to two halves of `data` agree on it.

    That is their factor match score, averaged over `repeats` splits. `by` a mode splits its labels, and not
    the rows. `model` may be a posterior of `data`, whose numbering of the components is then kept.
    """
    whole = model if isinstance(model, Posterior) else None
    model = model.model if isinstance(model, Posterior) else model
    require_model(model)
    if model._form != "cp":
        raise DataError(f"stability matches the components of pt.CP or pt.LatentClass, not of {model!r}")
    repeats, scores = require_count("repeats", repeats, MOST_RUNS), []
    whole = whole or fit(model, data, method, seed=seed)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        for k in range(seed, seed + repeats):
            halves = model._halves(data, k, by)
            left, right = (fit(model, half, method, seed=k, progress=False) for half in halves)
            agreed = align(right, left)
            each = agreed.scores.clip(min=0) * _live(left) * _live(right)[agreed.order]
            scores.append(each[align(left, whole).order])
    index = pd.RangeIndex(model.rank, name="component")
    return pd.Series(np.mean(scores, 0) * _live(whole), index, name="stability")


def _live(posterior: Any) -> np.ndarray:
    return is_live(posterior.core().mean)
