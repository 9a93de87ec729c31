"""The models that a table's traits suggest: where a search opens, and each change that it may then try."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyrotensor import likelihoods, priors
from pyrotensor.auto import panels
from pyrotensor.auto.panels import ROUGH
from pyrotensor.data.time.timing import clock_of
from pyrotensor.data.traits import Traits
from pyrotensor.evaluation.layout import ENDS, FUTURE
from pyrotensor.evaluation.questions import Question
from pyrotensor.likelihoods import Gaussian, Likelihood
from pyrotensor.models import CP, Biases, Decomposition, Tucker
from pyrotensor.priors.kernel import Kernel

RANK, EVENTS_RANK, MOST_RANK, TUCKER_RANK = 10, 32, 80, 4
PATTERNS, BENDS, BINS, LONGER = (1, 12), 4, 32, 4.0
UNEQUAL, MIXED = 2.0, 30.0  # ratios of the labels' stds: worth units of their own, and lost without them
BEYOND = FUTURE, ENDS  # where in a panel nothing but a process in time knows the way
SAMPLED = Gaussian(), likelihoods.Hurdle(), likelihoods.Ordinal()  # gibbs fits these with less work than ep


@dataclass(frozen=True)
class Candidate:
    """`length` multiplies the usual sweeps, and `zeros` the usual weight of the cells that have no event."""

    model: Decomposition
    method: str
    length: float = 1.0
    zeros: float = 1.0


Move = Callable[[Candidate], Candidate | None]


def suggested(traits: Traits, is_panel: bool = False) -> list[Likelihood]:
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
    amounts = panels.likelihoods_of(traits) if is_panel else []
    if traits.variables is not None:
        return amounts or [likelihoods.Mixed(traits.variables)]
    if traits.lacks_its_zeros:
        counts[:0] = [likelihoods.Hurdle(inner) for inner in reversed(counts)]
    found: list[Likelihood] = [likelihoods.Ordinal()] * traits.is_levels + counts * traits.is_counts
    if (
        is_panel and not amounts and found
    ):  # under Poisson a process would take the scatter, and lift the mean
        return [likelihood for likelihood in found if likelihood != likelihoods.Poisson()]
    by = [Gaussian(by=mode) for mode in traits.spreads.index[traits.spreads > UNEQUAL][:1]]
    real: list[Likelihood] = [*by, Gaussian()] if traits.spreads.max() > MIXED else [Gaussian(), *by]
    varied: list[Likelihood] = [Gaussian(noise=Biases()), *[likelihoods.LogNormal()] * traits.is_skewed]
    found, real = ([], [*amounts, Gaussian()]) if amounts else (found, real)
    found += [likelihoods.Bounded(0, traits.top)] if traits.top and not amounts else []
    if traits.has_many_zeros and not traits.is_levels:
        found += [likelihoods.Hurdle(positive) for positive in [Gaussian(), *varied]]
    if traits.has_many_ties:  # a density can grow without end on equal values, so its nll would mean nothing
        return found + real
    return found + real + varied[: None if traits.values.min() > 0 else 1] + [likelihoods.StudentT()]


def openings(traits: Traits, family: list[Likelihood], question: Question, is_panel: bool) -> list[Candidate]:
    """The biases and the first real models, for a `family` of likelihoods whose nll can be compared."""
    biases = Candidate(Biases(likelihood=family[0]), "cmm")
    if traits.is_events:
        return [biases, Candidate(CP(EVENTS_RANK), "cmm")]
    if is_panel:
        return [biases, *(Candidate(model, "cmm") for model in panels.first_models(traits, family, question))]
    if len(traits.data.modes) == 1:
        return [biases, *[_changed(biases, series=ROUGH)] * (traits.data.times is not None)]
    return [biases, _plain(biases)]


def moves(traits: Traits, family: list[Likelihood], question: Question, is_panel: bool) -> list[Move]:
    """In the order of what they usually gain for their work."""
    bare, ard = partial(_changed, bias=False), partial(_changed, factors=priors.ARD())
    if traits.is_events:
        weighed = [partial(_weighed, 0.5), partial(_weighed, 2.0)]
        return [partial(ranked, 2), *weighed, bare, partial(ranked, 0.5), ard, _longer]
    others = [partial(_changed, likelihood=likelihood) for likelihood in family]
    found: list[Move] = []
    if is_panel:
        found = [partial(_remodelled, change) for change in panels.changes(traits, question)]
        if question.kind in BEYOND:
            return found
        found = [*others[:2], *found, *others[2:]]
        found.append(_plain)
    if traits.data.times is not None and (clock := clock_of(traits.data)).start < clock.end:
        found.append(partial(_changed, method="cmm", bias=ROUGH))
        found += [partial(_changed, time_bins=min(BINS, clock.count))] * (question.kind != FUTURE)
    if smooth := dict.fromkeys(traits.coordinates, priors.Smooth()):
        found.append(partial(_changed, method="ep", factors=smooth))
    found += [partial(_changed, bends=BENDS)] * traits.can_bend(BENDS)
    patterns = [partial(_changed, pattern=columns) for columns in PATTERNS if traits.is_uneven]
    ep, gibbs, cmm = (partial(_changed, method=method) for method in ("ep", "gibbs", "cmm"))
    found += [*others[:2], partial(ranked, 2), *patterns[:1], ep, *others[2:], *patterns[1:], gibbs, cmm]
    found += [_longer, partial(ranked, 0.4), ard, bare, _tucker]
    if traits.values.min() >= 0 and traits.variables is None:
        found.append(partial(_changed, method="cmm", factors=priors.NonNegative(), bias=False))
    if len(traits.data.modes) == 1:
        return [partial(_of_biases, change) for change in found]
    return found


def _plain(candidate: Candidate) -> Candidate:
    """A CP that knows no time."""
    likelihood = candidate.model.likelihood
    is_sampled = likelihood in SAMPLED or isinstance(likelihood, likelihoods.Mixed)
    return Candidate(CP(RANK, likelihood=likelihood), "gibbs" if is_sampled else "ep")


def _remodelled(change: panels.Change, candidate: Candidate) -> Candidate:
    return Candidate(change(candidate.model), "cmm")


def _of_biases(change: Move, candidate: Candidate) -> Candidate | None:
    """With one mode, only a core that varies with time makes a product."""
    found = change(candidate)
    if found is None or isinstance(found.model, Biases):
        return found
    return found if isinstance(getattr(found.model, "core", None), Kernel) else None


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
