"""The call `pt.auto`: its arguments, a search for each kind of question, and what Ctrl-C does."""

import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from pyrotensor.auto.candidates import suggested
from pyrotensor.auto.effort import EFFORTS
from pyrotensor.auto.search import Search
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import DataError, require_seed, unknown
from pyrotensor.evaluation.imitation import folds_of
from pyrotensor.evaluation.layout import Layout
from pyrotensor.evaluation.questions import Question, question_by, questions_of
from pyrotensor.evaluation.scales import scales_of
from pyrotensor.fitting.stacking import RankValidation, Validation
from pyrotensor.likelihoods import Likelihood
from pyrotensor.models.base import require_observations
from pyrotensor.models.rows import Rows, read_target
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.posterior.findings import INTERRUPTED, badly_answered, one_class, warn
from pyrotensor.predict.answers import Answers


@long_turn()
def auto(
    data: Observations,
    *,
    effort: str = "normal",
    target: Rows | None = None,
    by: Hashable | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> EnsemblePosterior:
    """Choose models for `data`, fit them, and return their mixture, with its `leaderboard` and its `best`.

    They are tried on rows that are like the table's own gaps and, if it has times, its future. `target` has
    the rows that will be asked about instead, with no values. Or `by` says their kind, as in `split`: a mode
    for labels that it has not seen, or the time column for forecasts.
    `effort` is "quick", "normal" or "thorough". Ctrl-C ends the search, and returns the best so far.
    """
    require_observations(data)
    if len(data.modes) > 1 and not data._zeros and (data.values == 1).all():
        if data._has_values:
            warn(one_class(data, yes_no=False), stacklevel=3)
        else:  # the rows are events
            data = data.with_zeros()
    return searched(data, None, effort, target, by, seed, progress)


def searched(
    data: Observations,
    likelihood: Likelihood | None,
    effort: str,
    target: Rows | None = None,
    by: Hashable | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> EnsemblePosterior:
    """`auto`, under the one `likelihood` if that is given."""
    if not isinstance(effort, str) or effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    if target is not None and by is not None:
        raise DataError("target= and by= both say what will be asked, so give only one")
    seed, layout = require_seed(seed), Layout.of(data)
    asked = None if target is None else read_target(data, target)
    questions = (
        [question_by(data, by)] if by is not None or data._zeros else questions_of(data, layout, asked)
    )
    likelihoods = [likelihood] if likelihood else suggested(Traits(data), layout.is_panel)
    traits, searches, warned = Traits(likelihoods[0].prepare(data)), list[Search](), []
    hidden, shape = (
        None if progress is None else not progress,
        "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}",
    )
    with (
        tqdm(total=1, desc="auto", disable=hidden, leave=False, bar_format=shape) as bar,
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            for question in questions:
                with suppress(*[DataError] * (bool(searches) or question is not questions[-1])):
                    validation = _validation(traits, layout, question, effort, seed)
                    main = next(iter(searches), None)
                    searches.append(
                        Search(
                            traits, layout.is_panel, likelihoods, EFFORTS[effort], validation, seed, bar, main
                        )
                    )
                if searches and searches[-1].question is question:
                    searches[-1].explore()
            for search in searches:
                search.finish()
        except KeyboardInterrupt:
            if not (searches := [search for search in searches if search.rivals()]):
                raise
            warned.append(INTERRUPTED)
        for search in searches:
            search.catch_up()
        posterior = _joined(searches, None if data._zeros else layout, warned)
    warn(posterior._history.warnings, stacklevel=4)
    return posterior


def _validation(traits: Traits, layout: Layout, question: Question, effort: str, seed: int) -> Validation:
    data, variables, most = traits.data, traits.variables, EFFORTS[effort]
    folds = folds_of(question, data, seed, most.rows, most.folds, variables)
    if data._zeros:
        return RankValidation(question, folds)
    scales = scales_of(data, layout.is_panel, variables, [fold[:2] for fold in folds])
    return Validation(
        question, folds, scales, None if layout.is_panel and len(data.modes) == 1 else variables
    )


def _joined(searches: Sequence[Search], layout: Layout | None, warned: list[Any]) -> EnsemblePosterior:
    """A member that serves several kinds of question is held once."""
    found, main = [search.answer() for search in searches], searches[0]
    finals = list(dict.fromkeys(entry.final for chosen, _ in found for entry in chosen))
    each = []
    for chosen, answer in found:
        weights = dict(zip((entry.final for entry in chosen), answer.weights, strict=True))
        each.append(replace(answer, weights=[weights.get(final, 0.0) for final in finals]))
    warned += [finding for search in searches for finding in search.warned]
    warned += [finding for answer in each for finding in badly_answered(answer)]
    data, variables = main.data, main.validation.variables
    floor = 0.0 if main.is_panel and float(data.values.min()) >= 0 else None
    answers = Answers(each, layout, None if variables is None else data.modes.index(variables), floor)
    board = pd.concat([search.leaderboard() for search in searches], ignore_index=True)
    return EnsemblePosterior([final._rounded() for final in finals], answers, 1.0, board, 0, warned)
