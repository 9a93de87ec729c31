"""The models that a table's traits suggest: where a search opens, and each change that it may then try."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from pyrotensor import likelihoods, priors
from pyrotensor.data.time.periods import HARMONICS, periods_of
from pyrotensor.data.time.timing import clock_of
from pyrotensor.data.traits import Traits
from pyrotensor.likelihoods import Gaussian, Likelihood
from pyrotensor.models import CP, Biases, Decomposition, Tucker
from pyrotensor.priors.kernel import Kernel, length_of

RANK, EVENTS_RANK, MOST_RANK, TUCKER_RANK = 10, 32, 80, 4
PATTERNS, BENDS, BINS, LONGER = (1, 12), 4, 32, 4.0
LONG_SERIES = 4  # entries, from which a series can have a process of its own
UNEQUAL, MIXED = 2.0, 30.0  # ratios of the labels' stds: worth units of their own, and lost without them
ROUGH = priors.Matern(0.5)
SAMPLED = Gaussian(), likelihoods.Hurdle(), likelihoods.Ordinal()  # gibbs fits these with less work than ep


@dataclass(frozen=True)
class Candidate:
    """`length` multiplies the usual sweeps, and `zeros` the usual weight of the cells that have no event."""

    model: Decomposition
    method: str
    length: float = 1.0
    zeros: float = 1.0


Move = Callable[[Candidate], Candidate | None]


def suggested(traits: Traits) -> list[Likelihood]:
    """The likelihoods that suit the values. Of those whose nll can be compared, the first is the plainest."""
    if traits.is_events:
        return [Gaussian()]
    if traits.is_words:
        return [likelihoods.Ordinal()]
    if traits.is_yes_no:
        return [likelihoods.Probit()]
    counts: list[Likelihood] = [likelihoods.NegativeBinomial(), likelihoods.Poisson()]
    counts += [likelihoods.ZeroInflated()] * traits.has_many_zeros
    if traits.data.exposures is not None:
        return [likelihoods.Binomial()] * traits.is_successes + counts
    if traits.lacks_its_zeros:
        counts[:0] = [likelihoods.Hurdle(inner) for inner in reversed(counts)]
    found: list[Likelihood] = [likelihoods.Ordinal()] * traits.is_levels + counts * traits.is_counts
    by = [Gaussian(by=mode) for mode in traits.spreads.index[traits.spreads > UNEQUAL][:1]]
    real: list[Likelihood] = [*by, Gaussian()] if traits.spreads.max() > MIXED else [Gaussian(), *by]
    varied: list[Likelihood] = [Gaussian(noise=Biases()), *[likelihoods.LogNormal()] * traits.is_skewed]
    if traits.has_many_zeros and not traits.is_levels:
        found += [likelihoods.Hurdle(positive) for positive in [Gaussian(), *varied]]
    if traits.has_many_ties:  # a density can grow without end on equal values, so its nll would mean nothing
        return found + real
    return found + real + varied[: None if traits.values.min() > 0 else 1] + [likelihoods.StudentT()]


def openings(traits: Traits, likelihood: Likelihood) -> list[Candidate]:
    """The biases, and a first real model."""
    biases = Candidate(Biases(likelihood=likelihood), "cmm")
    if traits.is_events:
        return [biases, Candidate(CP(EVENTS_RANK), "cmm")]
    if len(traits.data.modes) == 1:
        return [biases, *[_changed(biases, series=ROUGH)] * (traits.data.times is not None)]
    return [biases, Candidate(CP(RANK, likelihood=likelihood), "gibbs" if likelihood in SAMPLED else "ep")]


def moves(traits: Traits, family: list[Likelihood], by: Hashable | None = None) -> list[Move]:
    """In the order of what they usually gain for their work. `by` is what is held out."""
    bare, ard = partial(_changed, bias=False), partial(_changed, factors=priors.ARD())
    if traits.is_events:
        weighed = [partial(_weighed, 0.5), partial(_weighed, 2.0)]
        return [partial(ranked, 2), *weighed, bare, partial(ranked, 0.5), ard, _longer]
    found: list[Move] = list(_over_time(traits, by)) if traits.data.times is not None else []
    if smooth := dict.fromkeys(traits.coordinates, priors.Smooth()):
        found.append(partial(_changed, method="ep", factors=smooth))
    found += [partial(_changed, bends=BENDS)] * traits.can_bend(BENDS)
    others = [partial(_changed, likelihood=likelihood) for likelihood in family]
    patterns = [partial(_changed, pattern=columns) for columns in PATTERNS if traits.is_uneven]
    ep, gibbs, cmm = (partial(_changed, method=method) for method in ("ep", "gibbs", "cmm"))
    found += [*others[:2], partial(ranked, 2), *patterns[:1], ep, *others[2:], *patterns[1:], gibbs, cmm]
    found += [_longer, partial(ranked, 0.4), ard, bare, _tucker]
    if traits.values.min() >= 0:
        found.append(partial(_changed, method="cmm", factors=priors.NonNegative(), bias=False))
    if len(traits.data.modes) == 1:
        return [partial(_of_biases, change) for change in found]
    return found


def _of_biases(change: Move, candidate: Candidate) -> Candidate | None:
    """With one mode, only a core that varies with time makes a product."""
    found = change(candidate)
    if found is None or isinstance(found.model, Biases):
        return found
    return found if isinstance(getattr(found.model, "core", None), Kernel) else None


def _over_time(traits: Traits, by: Hashable | None) -> Iterator[Move]:
    data, changed = traits.data, partial(_changed, method="cmm")
    if (clock := clock_of(data)).start == clock.end:
        return
    if traits.series_length >= LONG_SERIES:
        seasons: list[Kernel] = []
        for period in periods_of(data):
            steps = clock.steps_in(length_of("", period, clock))
            seasons.append(priors.Periodic(period, harmonics=min(HARMONICS, max(int(steps / 2), 1))))
        if seasons:
            yield partial(changed, series=reduce(add, [*seasons, ROUGH]))
            yield partial(changed, series=reduce(add, [priors.Trend(), *seasons]))
        yield from (partial(changed, series=ROUGH), partial(changed, core=ROUGH))
        yield partial(changed, series=priors.Matern() + ROUGH)
    yield partial(changed, bias=ROUGH)
    if by != clock.name:  # bins do not forecast
        yield partial(_changed, time_bins=min(BINS, clock.count))


def _changed(candidate: Candidate, method: str | None = None, **fields: Any) -> Candidate:
    """A change to the factors or the core gives the biases a CP. No sampler is made longer."""
    model, method = candidate.model, method or candidate.method
    needs_product = fields.keys() & {"rank", "core", "factors"} or fields.get("bias") is False
    if isinstance(model, Biases) and needs_product:
        model = CP(RANK, **_options(model))
    length = 1.0 if method == "gibbs" else candidate.length
    return replace(candidate, model=replace(model, **fields), method=method, length=length)


def ranked(ratio: float, candidate: Candidate) -> Candidate | None:
    if isinstance(candidate.model, Biases):
        return _changed(candidate, rank=round(RANK * min(ratio, 1)))
    rank = round(candidate.model.rank * ratio)
    is_allowed = isinstance(candidate.model, CP) and 1 <= rank <= MOST_RANK
    return _changed(candidate, rank=rank) if is_allowed else None


def _weighed(ratio: float, candidate: Candidate) -> Candidate:
    return replace(candidate, zeros=candidate.zeros * ratio)


def _longer(candidate: Candidate) -> Candidate | None:
    return None if candidate.method == "gibbs" else replace(candidate, length=LONGER)


def _options(model: Decomposition) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name != "rank" and value is not None}


def _tucker(candidate: Candidate) -> Candidate | None:
    if not isinstance(candidate.model, CP):
        return None
    return replace(candidate, model=Tucker(TUCKER_RANK, **_options(candidate.model)), method="cmm")
