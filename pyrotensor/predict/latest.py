"""How a fit over time would have forecast its own latest rows.

Its processes are smoothed again without those rows' sites. All else has seen them, which flatters it a little.
"""

import math
from dataclasses import replace

import numpy as np

from pyrotensor.data.entries import Entries
from pyrotensor.data.time.periods import seasons_of
from pyrotensor.evaluation.check import CHECKED, Check, sums_by_cell
from pyrotensor.evaluation.layout import FUTURE, series_of
from pyrotensor.evaluation.naive import distinct, naive_means
from pyrotensor.evaluation.questions import FEWEST_TIMES, question_by
from pyrotensor.evaluation.scales import scales_of
from pyrotensor.evaluation.scores import LEVEL
from pyrotensor.predict.answers import Answer
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import chains_in_time, stands_still
from pyrotensor.predict.single import FitPredictions


def latest_check(fitted: Fitted, data: Entries) -> Answer | None:
    """None for a model that has no process in time. `data` are the entries that it was fitted to."""
    if not (chains := chains_in_time(fitted)) or stands_still(fitted) or data.times is None:
        return None
    if len(times := data.times.unique()) < FEWEST_TIMES:
        return None
    question = question_by(data, data._time_name)
    origin = float(times[-question.horizon - 1])
    past, rows = (data._take(side.nonzero()[:, 0]) for side in (data.times <= origin, data.times > origin))
    rows, earlier = rows._spread(CHECKED), {name: chain.until(origin) for name, chain in chains.items()}
    before = replace(fitted, beliefs=fitted.beliefs | earlier, sampled=None)
    outcomes = FitPredictions(before, rows, warn=False).outcomes()
    check = Check.of(sums_by_cell(outcomes, math.nan, np.arange(len(rows))))
    check = check._replace(together=math.sqrt(LEVEL * (1 - LEVEL) / len(np.unique(series_of(rows)))))
    scales = scales_of(data, True, None, [(past, rows)])
    weights = outcomes.weight / (1.0 if scales is None else scales) ** 2
    naive = distinct(naive_means(past, rows, seasons_of(data)))
    ours, theirs = (
        weights @ (outcomes.mean - outcomes.value) ** 2,
        weights @ naive.sub(outcomes.value, axis=0) ** 2,
    )
    ratios = {name: float(np.sqrt(ours / error)) for name, error in zip(naive, theirs, strict=True) if error}
    return Answer(
        [1.0], check, FUTURE, f"its latest {question.horizon:,} time(s), as a forecast", ratios=ratios
    )
