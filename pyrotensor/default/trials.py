"""Further, silent fits of a small table, which each lack some of its cells."""

from collections.abc import Iterator

import numpy as np
import torch

from pyrotensor.data.entries import Entries
from pyrotensor.data.replicates import cells_of
from pyrotensor.default.pilot import SWEEPS
from pyrotensor.default.plan import SHORT, Plan, plans, rival
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.evaluation.check import LEAST_COVERAGE, Check
from pyrotensor.infer import Gibbs, Method
from pyrotensor.infer.method import Program, run
from pyrotensor.models import Decomposition
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.left_out import FEWEST_CELLS, FOLDS, compared, estimated
from pyrotensor.predict.single import FitPredictions

TRIALS = 3  # at most
SIGNAL = 2.0  # standard errors
Trials = Iterator[tuple[Check, Check, Fitted]]


def chosen(model: Decomposition, data: Entries, reader: ModelReader, seed: int, samples: bool = True) -> Plan:
    """The default's plan.

    A trial from the plan's own start judges that optimum, but remembers a little of the cells held out.
    So unless its verdict is plain, trials from nothing decide. One of those may find a better start.
    If none is plainly right, their modes are averaged, which cancels what each has made up.
    """
    plan, additive = plans(model, data, reader, seed, samples)
    if additive is None:
        return plan
    ends: list[dict[str, Belief]] = []
    for trials in (_trials(model, plan), _trials(model, plan._replace(start={}))):
        check = Check()
        for check, latest, fitted in trials:
            if latest.rmse < latest.biases_rmse / 2:  # more than a bent fit can remember
                return plan._replace(
                    start=fitted.shown if ends else plan.start, check=_settled(latest, trials)
                )
            ends.append(fitted.shown)
            if len(ends) == 1 or (check.beats_biases and check.coverage >= LEAST_COVERAGE):
                break
    if plan.method is SHORT and check.signal > SIGNAL and not check.beats_biases:
        return plan.from_each([*ends, additive().start])._replace(check=check._replace(is_rough=True))
    if not (check.rmse > check.biases_rmse or (check.is_too_sure and not check.beats_biases)):
        return plan._replace(check=check)
    plan = additive()  # a linear model, whose estimate is exact however strongly its cells pull
    return plan._replace(check=estimated(silent_fit(model, plan)[0], plan.data)._replace(is_rough=False))


def second_try(fitted: Fitted, data: Entries, reader: ModelReader, converged: bool) -> Plan | None:
    """A sampler's plan, if the default fit is in doubt and a trial of the sampler does better."""
    doubted = fitted.check.is_doubted
    if fitted.sampled or not (method := rival(fitted.beliefs, data, reader, doubted, converged)):
        return None
    check, _, trial = next(_trials(fitted.model, Plan(method, data, {})), (Check(), Check(), fitted))
    better = check.nll < fitted.check.nll and check.rmse < (1 if doubted else 0.8) * fitted.check.rmse
    longer = method if fitted.first_rows else Gibbs()  # a large table has no limit of seconds
    return Plan(longer, data, trial.shown, check) if better else None


def measured(model: Decomposition, method: Method, data: Entries) -> Check:
    """The check of a fit of `data`, by fits that share nothing with it but its units."""
    return _settled(Check(), _trials(model, Plan(method, data, {})))


def silent_fit(
    model: Decomposition, plan: Plan, seed: int = 0, most: int | None = None
) -> tuple[Fitted, bool]:
    """And whether it met its stopping rule."""
    blank = Fitted.blank(model, plan.data, plan.method, seed=seed, check=plan.check)
    bound = Program(model.model, model.guide, plan.beliefs(seed), scale=blank.outer_units.common_scale)
    beliefs, _, converged = run(plan.method, bound, plan.data, most=most)
    return blank.at(beliefs._state), converged


def _settled(check: Check, trials: Trials) -> Check:
    """After all the trials, or as soon as it is plain that all is well."""
    while not (check.beats_biases and check.coverage >= LEAST_COVERAGE) and (trial := next(trials, None)):
        check = trial[0]
    return check


def _trials(model: Decomposition, plan: Plan) -> Trials:
    """Fits that each lack a tenth of the cells, each after the check from all so far, and its own."""
    data, sums = plan.data, []
    if (cells := cells_of(data, data.clock is not None)).max() < FEWEST_CELLS:
        cells = torch.arange(len(data)).to(cells)
    order = torch.randperm(int(cells.max()) + 1, generator=torch.Generator().manual_seed(0))
    folds = order.to(cells)[cells] % FOLDS
    for fold in range(1, min(TRIALS, int(folds.max())) + 1):
        train, test = (folds != fold).nonzero()[:, 0], (folds == fold).nonzero()[:, 0]
        with Isolated(0, data.values.device):
            trial, _ = silent_fit(
                model, Plan(plan.method.brief(), data._take(train), plan.start), fold, SWEEPS
            )
        predictions = FitPredictions(trial, data._take(test), warn=False)
        sums.append(compared(predictions, data, test, cells[test].unique(return_inverse=True)[1], folds=1))
        yield Check.of(np.concatenate(sums, 1)), Check.of(sums[-1]), trial
