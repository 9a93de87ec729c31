"""Further, silent fits of a small table: trials on fewer cells, and a young stream's fresh starts."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.groups import with_groups
from pyrotensor.infer.mcmc.mixing import PROBED, verdict
from pyrotensor.infer.method import METHODS, Method, run
from pyrotensor.infer.pilot import SWEEPS
from pyrotensor.infer.plan import SHORT, Plan, plans, rival
from pyrotensor.models import Decomposition
from pyrotensor.posterior.check import LEAST_COVERAGE, Check
from pyrotensor.posterior.diagnosis import diagnosis
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.left_out import FEWEST_CELLS, FOLDS, compared, estimated
from pyrotensor.posterior.predict.predictions import Predictions
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.predict.sampled import SampledPredictions
from pyrotensor.posterior.predict.selection import with_side_settled

TRIALS = 3  # at most
SIGNAL = 2.0  # standard errors
Trials = Iterator[tuple[Check, Check, Fitted]]


class Fresh(NamedTuple):
    """A fit that an update has made afresh."""

    fitted: Fitted
    converged: bool
    warnings: list[str]


def chosen(
    model: Decomposition,
    data: Observations,
    reader: ModelReader,
    timed: bool,
    seed: int,
    samples: bool = True,
) -> tuple[Plan, Check]:
    """The default's plan, and its check if choosing it took one.

    A trial from the plan's own start judges that optimum, but remembers a little of the cells held out.
    So unless its verdict is plain, trials from nothing decide. One of those may find a better start.
    If none is plainly right, their modes are averaged, which cancels what each has made up.
    """
    plan, additive = plans(model, with_groups(model, data, seed), reader, timed, seed, samples)
    if additive is None:
        return plan, Check()
    blank = Fitted.of(model, plan.data, plan.method, timed)
    ends: list[dict[str, Belief]] = []
    for trials in (_trials(blank, plan), _trials(blank, plan._replace(start={}))):
        check = Check()
        for check, own, fitted in trials:
            if own.rmse < own.biases_rmse / 2:  # more than a bent fit can remember
                return plan._replace(start=fitted.shown if ends else plan.start), _settled(own, trials)
            ends.append(fitted.shown)
            if len(ends) == 1 or (check.beats_biases and check.coverage >= LEAST_COVERAGE):
                break
    if plan.method is SHORT and check.signal > SIGNAL and not check.beats_biases:
        return plan.from_each([*ends, additive().start]), check._replace(is_rough=True)
    if not (check.rmse > check.biases_rmse or (check.is_too_sure and not check.beats_biases)):
        return plan, check
    plan = additive()  # a linear model, whose estimate is exact however strongly its cells pull
    return plan, estimated(_fitted(model, plan, timed)[0], plan.data)._replace(is_rough=False)


def second_try(
    fitted: Fitted, data: Observations, reader: ModelReader, converged: bool
) -> tuple[Plan, Check] | None:
    """A sampler's plan and check, if the default fit is in doubt and a trial of the sampler does better."""
    doubted = fitted.check.is_doubted
    if fitted.sampled or not (method := rival(fitted.beliefs, data, reader, doubted, converged)):
        return None
    check, _, trial = next(_trials(fitted, Plan(method, data, {})), (Check(), Check(), fitted))
    better = check.nll < fitted.check.nll and check.rmse < (1 if doubted else 0.8) * fitted.check.rmse
    longer = method if fitted.opening else Gibbs()  # a large table has no limit of seconds
    return (Plan(longer, data, trial.shown), check) if better else None


def afresh(last: Fitted, data: Observations) -> Fresh:
    """A fit of `data` by the method and the seed of `last`.

    Where that was left open it is the default, but no sampler, whose draws would go at the next update.
    """
    model, seed, timed = last.model, last.seed, last.clock is not None
    if any(belief.over_time for belief in last.beliefs.values()):  # bins and splines keep their first span
        data = replace(data, _clock=None)
    with Isolated(seed, last.device):
        reader = read_model(model.model, data)
        if last.is_default or last.recipe is None:
            plan, check = chosen(model, data, reader, timed, seed, samples=False)
        else:
            data = with_groups(model, data, seed) if last.units.groups else data
            plan, check = Plan(last.recipe, data, {}), Check()
        fitted, converged = _fitted(model, plan, timed, seed)
        if fitted.sampled:
            means = SampledPredictions(fitted, data._spread(PROBED), False).by_draw()
            converged = verdict(means.reshape(*next(iter(fitted.sampled.draws.values())).shape[:2], -1))[1]
        fitted = with_side_settled(fitted, plan.data)
        same: dict[str, Any] = {
            n: getattr(last, n) for n in ("weight", "exposure", "options", "is_default", "seen")
        }
        check = check if check.cells else estimated(fitted, plan.data)
        if check.is_rough and (last.lost or not last.is_default):  # it is to be weighed against the stream
            check = measured(fitted, plan.method, plan.data)
        fitted = replace(fitted, check=check, seed=seed, **same)
        collapsed = Query(fitted, data._spread(2000), warn=False).collapsed()
    return Fresh(fitted, converged, diagnosis(fitted, data, reader, collapsed))


def best_guess(stream: Fitted, kept: Observations) -> Check:
    """A stream's running figures lag behind it, and an estimate on few entries can blow up. So the lower."""
    return min(stream.check, estimated(stream, kept), key=lambda own: own.nll)


def measured(fitted: Fitted, method: Method, data: Observations) -> Check:
    """By fits that share nothing with this one but its units."""
    return _settled(Check(), _trials(fitted, Plan(method, data, {})))


def _settled(check: Check, trials: Trials) -> Check:
    """After all the trials, or as soon as it is plain that all is well."""
    while not (check.beats_biases and check.coverage >= LEAST_COVERAGE) and (trial := next(trials, None)):
        check = trial[0]
    return check


def _trials(fitted: Fitted, plan: Plan) -> Trials:
    """Fits that each lack a tenth of the cells, each after the check from all so far, and its own."""
    data, timed = replace(plan.data, _units=fitted.units, _clock=fitted.clock), fitted.clock is not None
    cells, sums = cells_of(data, timed), []
    if cells.max() < FEWEST_CELLS:
        cells = torch.arange(len(data)).to(cells)
    order = torch.randperm(int(cells.max()) + 1, generator=torch.Generator().manual_seed(0))
    folds = order.to(cells)[cells] % FOLDS
    for fold in range(1, min(TRIALS, int(folds.max())) + 1):
        train, test = (folds != fold).nonzero()[:, 0], (folds == fold).nonzero()[:, 0]
        with Isolated(0, data.values.device):
            trial, _ = _fitted(
                fitted.model, Plan(plan.method._brief(), data._take(train), plan.start), timed, fold, SWEEPS
            )
        predictions = (SampledPredictions if trial.sampled else Predictions)(trial, data._take(test), False)
        sums.append(compared(predictions, data, test, cells[test].unique(return_inverse=True)[1], folds=1))
        yield Check.of(np.concatenate(sums, 1)), Check.of(sums[-1]), trial


def checked(fitted: Fitted) -> Check:
    """The fit's own check, or in place of a rough one a measurement, if it has kept the entries."""
    if not fitted.check.is_rough or fitted.lost or (opening := fitted.opening) is None:
        return fitted.check
    nothing = opening.values[:0].to(fitted.device)
    index = {mode: nothing.long() for mode in fitted.labels}
    like = Observations(
        tuple(index),
        index,
        fitted.labels,
        nothing,
        nothing,
        fitted.value,
        None,
        pd.RangeIndex(0),
        fitted.units,
    )
    return measured(fitted, fitted.recipe or METHODS[fitted.method](), opening.before(like, fitted.clock))


def _fitted(
    model: Decomposition, plan: Plan, timed: bool, seed: int = 0, most: int | None = None
) -> tuple[Fitted, bool]:
    """And whether it converged."""
    beliefs, began = plan.beliefs(seed), time.perf_counter()
    _, converged = run(plan.method, model, plan.data, beliefs, False, [], lambda *_: None, began, most)
    return Fitted.of(model, plan.data, plan.method, timed).at(beliefs._state), converged
