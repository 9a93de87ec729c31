"""From the trials of a mixture's members to its `Answer`: its spread, its shared errors and its check.

The held-out rows are cut into halves, and each half checks what the other has chosen.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy
import torch

from pyrotensor.evaluation import calibration
from pyrotensor.evaluation.check import Check, sums_by_cell
from pyrotensor.evaluation.layout import CELLS, FUTURE
from pyrotensor.evaluation.scores import REACH, Outcomes
from pyrotensor.fitting.stacking import Trial, Validation, error_of, stacked
from pyrotensor.ops.coupling import normal_scores
from pyrotensor.predict.answers import Answer, keys_together

DRAWS = 200  # which show how a mixture's errors go together


def answer_of(
    validation: Validation,
    trials: Sequence[Trial],
    weights: np.ndarray,
    least: float = 0.0,
    baselines: Mapping[str, dict[str, float]] | None = None,
    biases: Trial | None = None,
    calibrates: bool = True,
) -> Answer:
    """The `weights` are those of all the rows, of which none was under `least`. A ranking has no check."""
    if trials[0].outcomes is None:
        return Answer(weights.tolist())
    each, groups, question = stacked(trials), validation.groups, validation.question
    best = each.log_prob[np.argmin([trial.scores["nll"] for trial in trials])]

    def spreads(mixed: Outcomes, rows: np.ndarray) -> np.ndarray:
        nll = np.average(-best[rows], weights=mixed.weight[rows])
        return _spreads(validation, mixed, rows, nll) if calibrates else np.ones(1)

    half = (validation.fold if len(validation.folds) > 1 else groups) % 2 == 0
    halves, checked = [] if half.all() else [half, ~half], _mixed(each, weights)
    for rows in halves:
        mixed = _mixed(each, validation.weights(trials, least, ~rows))
        mixed = calibration.stretched(mixed, spreads(mixed, ~rows).take(_labels(validation), mode="clip"))
        checked = Outcomes(*(np.where(rows, new, old) for new, old in zip(mixed, checked, strict=True)))
    check = Check.of(sums_by_cell(checked, biases.outcomes.mean if biases else np.nan, np.arange(len(half))))
    check = check._replace(together=calibration.chance_of(checked, groups))
    error = error_of({"rmse": check.rmse} | validation.scaled(checked, checked.mean))
    ratios = {name: error / theirs for name, x in (baselines or {}).items() if (theirs := error_of(x))}
    found = spreads(_mixed(each, weights), half | ~half).tolist()
    is_grouped = calibrates and question.kind != CELLS
    shared = _shared(validation, trials, weights, checked, halves) if is_grouped else {}
    return Answer(weights.tolist(), check, question.kind, str(question), found, ratios=ratios, **shared)


def _mixed(each: Outcomes, weights: np.ndarray) -> Outcomes:
    """Those of the mixture, from its members', (members, rows)."""
    each, weights = each.take(weights > 0), weights[weights > 0]
    mean, log_prob = weights @ each.mean, scipy.special.logsumexp(each.log_prob, 0, weights[:, None])
    std = np.sqrt(weights @ (each.std**2 + (each.mean - mean) ** 2))
    figures = mean, log_prob, weights @ each.below, weights @ each.through, each.has_mass.max(0), std
    return Outcomes(each.value[0], each.weight[0], *figures, each.is_coarse.min(0))


def _labels(validation: Validation) -> np.ndarray:
    """Each row's variable."""
    if validation.variables is None:
        return np.zeros(len(validation.fold), int)
    return torch.cat([fold.test.index[validation.variables] for fold in validation.folds]).cpu().numpy()


def _spreads(validation: Validation, mixed: Outcomes, rows: np.ndarray, nll: float) -> np.ndarray:
    """That of each variable, which stays near the last, that of all."""
    groups, labels, by = validation.groups, _labels(validation), validation.variables
    usual = calibration.spread_of(mixed.take(rows), groups[rows], nll)
    each = (rows & (labels == k) for k in range(0 if by is None else validation.folds[0].test.size[by]))
    return np.array(
        [*(calibration.spread_of(mixed.take(own), groups[own], near=usual) for own in each), usual]
    )


def _shared(
    validation: Validation,
    trials: Sequence[Trial],
    weights: np.ndarray,
    checked: Outcomes,
    halves: list[np.ndarray],
) -> dict[str, Any]:
    """What the rows that were held out together have in common, and how their totals have then done."""
    question, folds = validation.question, validation.folds
    together = [k for k, mode in enumerate(folds[0].test.modes) if mode in question.modes]
    keys = validation.numbered([keys_together(fold.test, question.kind, together) for fold in folds])
    if keys.max() + 1 == len(keys):
        return {}

    def draws(k: int) -> np.ndarray:
        members = ((x.posteriors[k], math.ceil(DRAWS * w)) for x, w in zip(trials, weights, strict=True) if w)
        return np.concatenate(
            [validation.predictions(fit, k).joint(count, True, k) for fit, count in members]
        )

    drawn = normal_scores(np.hstack(list(map(draws, range(len(folds))))), np.random.default_rng(0))
    expected = np.mean([calibration.means_by(keys, scores) ** 2 for scores in drawn], 0)
    means, held = calibration.means_by(keys, calibration.scores_of(checked)), np.full(len(expected), np.nan)
    independent = len(folds) if question.kind == FUTURE else len(means)
    for rows in halves:
        own = calibration.means_by(keys, rows) > 0.5
        share = calibration.shared_of(means[~own], expected[~own], independent)
        held[own] = means[own] ** 2 <= REACH**2 * (share + (1 - share) * expected[own])
    shared = calibration.shared_of(means, expected, independent)
    return {"shared": round(shared, 3), "together": together, "totals": float(held.mean())}
