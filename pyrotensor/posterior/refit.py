"""Further fits of a small table, in silence: to check the first on cells held out, or to start a stream again."""

import time
from dataclasses import replace

import pandas as pd
import torch

from pyrotensor.beliefs import Beliefs
from pyrotensor.data import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.infer.method import METHODS, Method, run
from pyrotensor.infer.plan import Plan, planned
from pyrotensor.models import Decomposition
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.left_out import FEWEST_CELLS, FOLDS, compared, estimated
from pyrotensor.posterior.predict.predictions import Predictions
from pyrotensor.posterior.predict.sampled import SampledPredictions
from pyrotensor.tracing.isolation import Isolated
from pyrotensor.tracing.reader import read_model


def afresh(last: Fitted, data: Observations) -> Fitted:
    """The default fit of `data`, but not by a sampler, whose draws would go at the next update."""
    timed = last.clock is not None
    plan = planned(last.model, data, read_model(last.model.model, data), timed, 0, samples=False)
    fitted = _fitted(last.model, plan, timed)
    return replace(fitted, check=estimated(fitted, plan.data), method=last.method, options=last.options)


def measured(fitted: Fitted, data: Observations, method: Method) -> Check:
    """From a second fit, which lacks a tenth of the cells. That can fail by itself, so a doubt is tried twice."""
    check = _held_out(fitted, data, method, 1)
    return _held_out(fitted, data, method, 2) if check.doubts() else check


def _held_out(fitted: Fitted, data: Observations, method: Method, fold: int) -> Check:
    with Isolated(0, fitted.device):
        cells = cells_of(data, fitted.clock is not None)
        if cells.max() < FEWEST_CELLS:
            cells = torch.arange(len(data)).to(cells)
        held = (torch.randperm(int(cells.max()) + 1).to(cells) % FOLDS == fold)[cells]
        if not held.any():
            return Check()
        data, chosen = replace(data, _units=fitted.units, _clock=fitted.clock), held.nonzero()[:, 0]
        plan = Plan(method._brief(), data._take((~held).nonzero()[:, 0]), {})
        second = _fitted(fitted.model, plan, fitted.clock is not None, seed=fold)
    predictions = (SampledPredictions if second.sampled else Predictions)(second, data._take(chosen), False)
    return compared(predictions, data, chosen, cells[chosen].unique(return_inverse=True)[1], folds=1)


def checked(fitted: Fitted) -> Check:
    """The fit's own check, or in place of a rough one a measurement, if it has kept the entries."""
    if not fitted.check.is_rough or (opening := fitted.opening) is None:
        return fitted.check
    nothing = opening.values[:0].to(fitted.device)
    index = {mode: nothing.long() for mode in fitted.labels}
    like = Observations(tuple(index), index, fitted.labels, nothing, nothing, fitted.value, None, pd.RangeIndex(0))
    return measured(fitted, opening.before(like, fitted.clock), fitted.recipe or METHODS[fitted.method]())


def _fitted(model: Decomposition, plan: Plan, timed: bool, seed: int = 0) -> Fitted:
    beliefs = Beliefs(seed)
    beliefs._state.beliefs = dict(plan.start)
    run(plan.method, model, plan.data, beliefs, False, [], lambda *_: None, time.perf_counter())
    return Fitted.of(model, plan.data, plan.method, timed).at(beliefs._state)
