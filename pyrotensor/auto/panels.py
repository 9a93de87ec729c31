"""The models for a panel, which is a table of long series."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add

from pyrotensor.data.time.periods import HARMONICS, periods_of
from pyrotensor.data.time.timing import clock_of
from pyrotensor.data.traits import Traits
from pyrotensor.evaluation.layout import FUTURE
from pyrotensor.evaluation.questions import Question
from pyrotensor.likelihoods import Gaussian, Likelihood, LogNormal
from pyrotensor.models import CP, Biases, Decomposition
from pyrotensor.priors import Gamma, Kernel, Matern, Periodic, PerSeries, Trend
from pyrotensor.priors.kernel import length_of

Change = Callable[[Decomposition], Decomposition]

ROUGH = Matern(0.5)
DRIFT = Trend(damped=True) + ROUGH
FINE = Gamma(1.0, 1e-3)  # a smooth series' noise is far below its spread, which is mostly its trend
SHARED = 3  # processes that the series have in common, at first
MOST_STATES = 2**23  # numbers in the covariances of a first model's chain


def likelihoods_of(traits: Traits) -> list[Likelihood]:
    """Of amounts that are all of one kind, however large each series is. Positive ones grow in proportion."""
    modes = traits.data.modes
    if not traits.are_amounts or (traits.variables is not None and len(modes) > 1):
        return []
    by = modes[0] if len(modes) == 1 else next(iter(traits.spreads.index), None)
    if traits.values.min() > 0:
        return [LogNormal(FINE, by), Gaussian(FINE, by), LogNormal(FINE)]
    return [Gaussian(FINE, by), Gaussian(FINE)]


def first_model(traits: Traits, likelihood: Likelihood, question: Question) -> Decomposition:
    """Each series has a trend and seasons of its own. At times when others are seen, it also follows those."""
    model = Biases(series=PerSeries(_seasonal(traits, DRIFT, MOST_STATES)), likelihood=likelihood)
    return model if question.kind == FUTURE or not _has_several(traits) else _sharing(SHARED, ROUGH, model)


def changes(traits: Traits, question: Question) -> list[Change]:
    def with_series(kernel: Kernel) -> Change:
        return partial(replace, series=kernel)

    own, level = _seasonal(traits, DRIFT, MOST_STATES), _seasonal(traits, ROUGH, MOST_STATES)
    whole = with_series(PerSeries(_seasonal(traits, DRIFT, 16 * MOST_STATES)))
    if question.kind == FUTURE:
        common = [partial(_sharing, 1, own)] * _has_several(traits)
        return [*common, with_series(own), with_series(PerSeries(level)), whole]
    if not _has_several(traits):
        return [with_series(PerSeries(level)), whole]
    found = [_alone, with_series(ROUGH), _wider, partial(_sharing, 1, own), with_series(PerSeries(level))]
    return [*found, with_series(Matern() + ROUGH), whole]


def _has_several(traits: Traits) -> bool:
    return max(traits.data.size.values()) > 1


def _sharing(rank: int, kernel: Kernel, model: Decomposition) -> Decomposition:
    return CP(rank, core=kernel, series=model.series, likelihood=model.likelihood)


def _wider(model: Decomposition) -> Decomposition:
    return _sharing(SHARED * model.rank if model.rank < SHARED**3 else model.rank, ROUGH, model)


def _alone(model: Decomposition) -> Decomposition:
    return Biases(series=model.series, likelihood=model.likelihood)


def _seasonal(traits: Traits, kernel: Kernel, most: int) -> Kernel:
    """With seasons that slowly change, of as many harmonics as a chain of at `most` so many numbers holds."""
    clock, periods = clock_of(traits.data), periods_of(traits.data)
    room = min(int(((most / len(traits.data)) ** 0.5 - 3) / 2 / max(len(periods), 1)), HARMONICS)
    steps = (clock.steps_in(length_of("", period, clock)) for period in periods)
    harmonics = (min(room, max(round(each) // 2, 1)) for each in steps)
    seasons = [
        Periodic(period, harmonics=count) * ROUGH
        for period, count in zip(periods, harmonics, strict=True)
        if count > 0
    ]
    return reduce(add, seasons, kernel)
