"""A check by fits of their own, which start from nothing and never see the cells that they are scored on."""

import numpy as np
import torch

from pyrotensor.data.entries import Entries
from pyrotensor.data.replicates import cells_of
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.evaluation.check import LEAST_COVERAGE, Check
from pyrotensor.infer.method import Method, Program, run
from pyrotensor.models import Decomposition
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.left_out import FEWEST_CELLS, FOLDS, compared
from pyrotensor.predict.single import FitPredictions

MOST_FOLDS, MOST_SWEEPS = 3, 100  # that are held out in turn, and of a method that has no length of its own


def measured(model: Decomposition, method: Method, data: Entries) -> Check:
    """Each fit lacks a tenth of the cells. They end as soon as it is plain that all is well."""
    if (cells := cells_of(data, data.clock is not None)).max() < FEWEST_CELLS:
        cells = torch.arange(len(data)).to(cells)
    order = torch.randperm(int(cells.max()) + 1, generator=torch.Generator().manual_seed(0))
    folds, sums, check = order.to(cells)[cells] % FOLDS, [], Check()
    for fold in range(1, min(MOST_FOLDS, int(folds.max())) + 1):
        train, test = (folds != fold).nonzero()[:, 0], (folds == fold).nonzero()[:, 0]
        with Isolated(0, data.values.device):
            fitted, _ = silent_fit(model, method.brief(), data._take(train), fold, MOST_SWEEPS, is_trial=True)
        predictions = FitPredictions(fitted, data._take(test), warn=False)
        sums.append(compared(predictions, data, test, cells[test].unique(return_inverse=True)[1], folds=1))
        if (check := Check.of(np.concatenate(sums, 1))).beats_biases and check.coverage >= LEAST_COVERAGE:
            break
    return check


def silent_fit(
    model: Decomposition,
    method: Method,
    data: Entries,
    seed: int,
    most: int | None = None,
    is_trial: bool = False,
) -> tuple[Fitted, bool]:
    """And whether it met its stopping rule."""
    blank = Fitted.blank(model, data, method, seed=seed)
    bound = Program(
        model.model, model.guide, Beliefs(seed), scale=blank.outer_units.common_scale, is_trial=is_trial
    )
    beliefs, _, converged = run(method, bound, data, most=most)
    return blank.at(beliefs._state), converged
