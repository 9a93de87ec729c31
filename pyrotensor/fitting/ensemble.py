"""Fitting an ensemble: its members without some rows, which set their weights, and then with all."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, FitWarning, require_seed
from pyrotensor.fitting.validation import validation_of
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.ensemble_posterior import EnsemblePosterior
from pyrotensor.posterior.posterior import Posterior

ROWS, FOLDS = 1000, 3  # that are held out, if so many folds hold them


def fit_ensemble(
    model: Ensemble, data: Observations, fit: Callable[..., Posterior], seed: int, init: Any
) -> EnsemblePosterior:
    """The k-th member has the seed `seed` + k."""
    seed, count = require_seed(seed), len(model.models)
    starts = [None] * count if init is None else getattr(init, "members", ())
    if len(starts) != count:
        raise DataError(f"init must be an earlier posterior of an ensemble of {count}")
    board, check = pd.DataFrame({"model": list(map(repr, model.models))}), Check()
    if model.weights is not None or count == 1:
        weights = np.array(model.weights or [1.0]) / sum(model.weights or [1.0])
        best = int(weights.argmax())
    else:
        validation = validation_of(data, None, seed, ROWS, FOLDS)
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            trials = [
                validation.trial([fit(member, train, seed=seed + k) for train, _ in validation.folds])
                for k, member in enumerate(model.models)
            ]
        weights, best = (
            validation.weights(trials),
            int(np.argmin([sum(validation.losses(own)) for own in trials])),
        )
        board, check = (
            board.join(pd.DataFrame([own.scores for own in trials])),
            validation.check(trials, weights, spread=model.spread),
        )
    members = [fit(member, data, seed=seed + k, init=starts[k]) for k, member in enumerate(model.models)]
    board.insert(1, "method", [own.method for own in members])
    board = board.assign(weight=weights, seconds=[own.history["seconds"].iloc[-1] for own in members])
    return EnsemblePosterior(members, weights.tolist(), board, check, best, model.spread)
