"""The call `pt.auto`: its arguments, a search for each kind of question, and what Ctrl-C does."""

import warnings
from collections.abc import Hashable
from dataclasses import replace

import pandas as pd
from tqdm.auto import tqdm

from pyrotensor.auto.candidates import suggested
from pyrotensor.auto.effort import EFFORTS
from pyrotensor.auto.job import Job
from pyrotensor.auto.leaderboard import leaderboard
from pyrotensor.auto.search import Search
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import DataError, require_seed, unknown
from pyrotensor.evaluation.layout import Layout
from pyrotensor.evaluation.questions import Question, question_by, questions_of
from pyrotensor.likelihoods import Likelihood
from pyrotensor.models.base import require_observations
from pyrotensor.models.rows import Rows, read_target
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.posterior.findings import INTERRUPTED, Finding, badly_answered, one_class, warn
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
    seed, layout, hidden = require_seed(seed), Layout.of(data), None if progress is None else not progress
    asked = None if target is None else read_target(data, target)
    is_said = by is not None or data._zeros
    questions = [question_by(data, by)] if is_said else questions_of(data, layout, asked)
    likelihoods = [likelihood] if likelihood else suggested(Traits(data), layout.is_panel)
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with (
        tqdm(total=1, desc="auto", disable=hidden, leave=False, bar_format=shape) as bar,
        warnings.catch_warnings(action="ignore"),
    ):
        job = Job(Traits(likelihoods[0].prepare(data)), layout, likelihoods, EFFORTS[effort], seed, bar)
        posterior = _joined(job, *_run(job, questions))
    warn(posterior._history.warnings, stacklevel=4)
    return posterior


def _run(job: Job, questions: list[Question]) -> tuple[list[Search], list[Finding]]:
    """A search for each question, with its members fitted to all the rows, and what to warn of."""
    searches, warned = list[Search](), []
    try:
        for validation in job.validations(questions):
            searches.append(Search(job, validation, next(iter(searches), None)))
            searches[-1].explore()
        for search in searches:
            search.finish()
    except KeyboardInterrupt:
        if not (searches := [search for search in searches if search.rivals()]):
            raise
        warned.append(INTERRUPTED)
    for search in searches:
        warned += search.catch_up()
    return searches, warned


def _joined(job: Job, searches: list[Search], warned: list[Finding]) -> EnsemblePosterior:
    """A member that serves several kinds of question is held once."""
    found, each = [search.answer() for search in searches], []
    finals = list(dict.fromkeys(entry.final for chosen, _ in found for entry in chosen))
    for chosen, answer in found:
        weights = {entry.final: entry.weight for entry in chosen}
        each.append(replace(answer, weights=[weights.get(final, 0.0) for final in finals]))
        warned = warned + badly_answered(answer)
    variables = None if job.variables is None else job.data.modes.index(job.variables)
    clock = None if job.data.times is None else job.data._clock
    answers = Answers(each, None if job.data._zeros else job.layout, variables, job.floor, clock)
    board = pd.concat([leaderboard(search) for search in searches], ignore_index=True)
    return EnsemblePosterior([final._rounded() for final in finals], answers, 1.0, board, 0, warned)
