"""Fitting an ensemble: each member with all the rows, and without some, which set their weights."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.evaluation.imitation import folds_of, sizes_of
from pyrotensor.evaluation.questions import Question
from pyrotensor.fitting.answering import answer_of
from pyrotensor.fitting.call import Call
from pyrotensor.fitting.checkpoint import MemberCheckpoint
from pyrotensor.fitting.driver import drive, errors
from pyrotensor.fitting.stacking import RankValidation, Validation
from pyrotensor.fitting.task import TableTask
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.predict.answers import Answers

ROWS, FOLDS = 1000, 3  # that are held out, if so many folds hold them


def fit_ensemble(model: Ensemble, data: Observations, call: Call) -> EnsemblePosterior:
    """The k-th member has the seed `seed` + k."""
    count, saved, members = len(model.models), call.checkpoint, list[Any]()
    starts = call.init.of_members(count)
    is_open = model.weights is None and count > 1
    validation = _validation(data, call.seed) if is_open else None
    if saved:
        saved.open(model, data, call.method, call.described(model, call.method))
    for k, member in enumerate(model.models):
        checkpoint = saved and MemberCheckpoint(saved, members, partial(_so_far, model))
        its_call = replace(
            call, seed=call.seed + k, init=starts[k], checkpoint=checkpoint, began=time.perf_counter()
        )
        members.append(drive(TableTask, member, data, its_call))
    if saved and saved.finished:
        posterior, posterior.members = saved.earlier, members
    else:
        posterior = _weighed(model, members, validation, call)
    for k in range(count) if call.validation is not None else ():
        for name, error in errors(_so_far(posterior.model, members[: k + 1]), call).items():
            posterior.history.loc[k, name] = error
    if saved:
        saved.write(posterior, finished=True)
    return posterior


def _validation(data: Observations, seed: int) -> Validation:
    cells = Question()
    folds = folds_of(cells, data, *sizes_of(cells, data, ROWS, FOLDS), seed)
    return RankValidation(cells, folds) if data._zeros else Validation(cells, folds)


def _so_far(model: Ensemble, members: list[Any]) -> EnsemblePosterior:
    """The mixture of its first members."""
    shares = _shares(model, len(members))
    return EnsemblePosterior(members, Answers.plain(shares.tolist()), model.spread, best=int(shares.argmax()))


def _shares(model: Ensemble, count: int) -> np.ndarray:
    """Those of its first members. They are equal while their weights are unknown, or all 0."""
    weights = np.array((model.weights or ())[:count])
    weights = weights if weights.any() else np.ones(count)
    return weights / weights.sum()


def _weighed(
    model: Ensemble, members: list[Any], validation: Validation | None, call: Call
) -> EnsemblePosterior:
    board = pd.DataFrame({"model": list(map(repr, model.models)), "method": [fit.method for fit in members]})
    if validation is None:
        weights = _shares(model, len(members))
        best, answers = int(weights.argmax()), Answers.plain(weights.tolist())
    else:
        trials = []
        for k, member in enumerate(model.models):
            short = partial(Call, call.method, call.seed + k, progress=call.progress)
            fits: list[Any] = [drive(TableTask, member, train, short()) for train, _, _ in validation.folds]
            trials.append(
                validation.trial([EnsemblePosterior([x], Answers.plain([1]), model.spread) for x in fits])
            )
        weights = validation.weights(trials)
        best = int(np.argmin([sum(validation.losses(trial)) for trial in trials]))
        answers = Answers([answer_of(validation, trials, weights, calibrates=False)])
        board = board.join(pd.DataFrame([trial.scores for trial in trials]))
    board = board.assign(weight=weights, seconds=[fit.history["seconds"].iloc[-1] for fit in members])
    return EnsemblePosterior(members, answers, model.spread, board, best)
