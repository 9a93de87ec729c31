"""The models for a panel, which is a table of long series."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add

from pyrotensor.data.time.periods import HARMONICS, periods_of
from pyrotensor.data.time.timing import clock_of
from pyrotensor.data.traits import Traits
from pyrotensor.evaluation.layout import ENDS, FUTURE
from pyrotensor.evaluation.questions import Question
from pyrotensor.likelihoods import Gaussian, Likelihood, LogNormal
from pyrotensor.models import CP, Biases, Decomposition
from pyrotensor.priors import Gamma, Kernel, Matern, Periodic, PerSeries, Trend
from pyrotensor.priors.kernel import length_of

Change = Callable[[Decomposition], Decomposition]

ROUGH = Matern(0.5)
DRIFT = Trend(damped=True) + ROUGH
FINE = Gamma(1.0, 1e-3)  # a smooth series' noise is far below its spread, which is mostly its trend
SHARED, MORE_SHARED = 3, 10  # processes that the series have in common, at first and then
MOST_STATES = 2**23  # numbers in the covariances of a first model's chain


def likelihoods_of(traits: Traits) -> list[Likelihood]:
    """Of amounts that are all of one kind, however large each series is. Positive ones grow in proportion."""
    modes = traits.data.modes
    if not traits.are_amounts or (traits.variables is not None and len(modes) > 1):
        return []
    by = modes[0] if len(modes) == 1 else next(iter(traits.spreads.index), None)
    if traits.values.min() > 0:
        return [LogNormal(FINE), Gaussian(FINE, by), LogNormal(FINE, by)]
    return [Gaussian(FINE, by), Gaussian(FINE)]


def first_models(traits: Traits, family: list[Likelihood], question: Question) -> list[Decomposition]:
    """Each series has a trend and seasons of its own. Where others are seen, it also follows those.

    A few origins cannot tell forecasters apart, and their average beats the one that seemed best. So beyond
    the ends of the series, several that differ much are always tried.
    """
    own = _seasonal(traits, DRIFT, MOST_STATES)
    first, second = (Biases(series=PerSeries(own), likelihood=kind) for kind in (family * 2)[:2])
    if not _has_several(traits):
        return [first, second] if question.kind == FUTURE else [first]
    if question.kind == FUTURE:
        return [first, second, replace(first, series=own), _sharing(1, DRIFT, first)]
    return [_sharing(SHARED, ROUGH, first), *[first, _sharing(1, DRIFT, second)] * (question.kind == ENDS)]


def changes(traits: Traits, question: Question) -> list[Change]:
    def with_series(kernel: Kernel) -> Change:
        return partial(replace, series=kernel)

    whole = with_series(PerSeries(_seasonal(traits, DRIFT, 16 * MOST_STATES)))
    if question.kind == FUTURE:
        return [whole]
    level = with_series(PerSeries(_seasonal(traits, ROUGH, MOST_STATES)))
    if not _has_several(traits):
        return [level, whole]
    return [
        with_series(ROUGH),
        _alone,
        partial(_sharing, MORE_SHARED, ROUGH),
        level,
        with_series(Matern() + ROUGH),
        whole,
    ]


def _has_several(traits: Traits) -> bool:
    return max(traits.data.size.values()) > 1


def _sharing(rank: int, kernel: Kernel, model: Decomposition) -> Decomposition:
    return CP(rank, core=kernel, series=model.series, likelihood=model.likelihood)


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
