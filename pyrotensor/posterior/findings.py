"""All that a fit, an update or a search has to tell its user. Warnings and summaries are made of these."""

import math
import warnings
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrotensor import settings
from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.replicates import cells_of
from pyrotensor.data.traits import MOST, Traits
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import FitWarning
from pyrotensor.evaluation.check import Check
from pyrotensor.evaluation.layout import KINDS
from pyrotensor.infer.mcmc.mixing import verdict
from pyrotensor.infer.method import plural
from pyrotensor.likelihoods import Gaussian
from pyrotensor.models import Decomposition
from pyrotensor.predict.answers import Answer, Answers
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import factor_site

FAR_APART = 1.5  # the R-hat from which chains differ by more than each one's own draws do
FAR_WORSE = 1.5  # the ratio of two forecasts' errors that one origin seldom gives by chance
FAR = 30.0  # standardised units
MIXED_UNITS = 10.0  # the ratio between the labels' stds
NEGATIVE_MASS = 0.1  # of a density's expansion
IGNORES_TIMES = "ignores the data's times"
BY_TIME = "pt.auto chooses models for forecasts if by= names the time column"


class Finding(NamedTuple):
    """What is amiss, why, and what to do. One that comes from a file or a user's part has only the first."""

    symptom: str
    cause: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        if not self.cause:
            return self.symptom + f"; {self.remedy}" * bool(self.remedy)
        return f"{self.symptom}: {self.cause}" + f". {self.remedy}" * bool(self.remedy)

    def about(self, subject: str) -> "Finding":
        return self._replace(symptom=f"{subject}: {self.symptom}")


def warn(findings: Iterable[Finding], stacklevel: int) -> None:
    for finding in findings:
        warnings.warn(str(finding), FitWarning, stacklevel=stacklevel + 1)


# Of a method's run.


def unfinished(method: str, history: pd.DataFrame, chains: np.ndarray | None) -> Finding:
    """`chains` are a sampler's means of some rows, (chains, draws, rows)."""
    symptom = f"{method} has not converged in {len(history):,} {plural(str(history.index.name))}"
    if chains is None:
        return Finding(symptom, remedy="allow it more")
    if math.isnan(r_hat := history["r_hat"].iloc[-1]):
        return Finding(symptom, "each chain needs at least four stored draws to show it")
    cause = f"R-hat is {r_hat:.2f} or more on a twentieth of the predictions"
    if len(chains) == 1 or min(verdict(chain[None])[0]["r_hat"] for chain in chains) > (1 + r_hat) / 2:
        return Finding(symptom, cause, "The chains are still moving: give them more warmup and draws")
    return Finding(
        symptom,
        f"{cause}. The chains have settled in different modes, which more draws will not join",
        "Predictions average over them, so chains=8 makes those surer. A lower rank has fewer modes",
    )


def is_alarming(fitted: Fitted, r_hat: float | None) -> bool:
    """Whether the default warns that it has not converged. Most real tables have several optima."""
    return r_hat is None or r_hat > FAR_APART or fitted.check.is_doubted


def far_apart(r_hat: float) -> list[Finding]:
    symptom = f"the chains of a fresh fit disagree, with an R-hat of {r_hat:.2f}"
    return [Finding(symptom, "the cells leave several fits plausible", "Add cells, or lower the rank")] * (
        r_hat > FAR_APART
    )


# Of a table, and what a model makes of it.


def one_class(data: Observations, yes_no: bool) -> list[Finding]:
    if not (data.values == data.values[0]).all() or not (yes_no or data.values[0] == 1):
        return []
    symptom = "the yes/no data has one class only" if yes_no else "every value is 1"
    remedy = (
        "For a table of events, with_zeros() takes every absent cell for a 0, and with_negatives() a "
        "sample of them"
    )
    return [Finding(symptom, "an absent cell counts as unknown", remedy)]


def about_time(fitted: Fitted, data: Observations) -> list[Finding]:
    if (clock := fitted.clock) is None:
        ignored = Finding(f"{type(fitted.model).__name__} {IGNORES_TIMES}, in column {data._time_name!r}")
        return [] if data.times is None else [ignored]
    has_chains = any(belief.over_time for belief in fitted.beliefs.values())
    learned = any(name.endswith(".lengthscale") for name in fitted.beliefs)
    if clock.start == clock.end and (learned or not has_chains):
        symptom = "the data have only one time, which shows no rate of change"
        return [Finding(symptom, remedy="give a lengthscale, or more times")]
    return [
        Finding(
            f"a period of {clock.show_length(period)} is under twice the usual gap between times, "
            f"{clock.show_length(clock.gap)}",
            "the data cannot show it",
            "With dates, a number is seconds",
        )
        for period in sorted(set(fitted.model._periods(clock)))
        if period < 2 * clock.gap
    ]


def ignored_features(mode: Hashable) -> Finding:
    return Finding(f"the features of {mode!r} are ignored", "no prior of its labels has a mean to move")


def below_zero(mass: float) -> list[Finding]:
    symptom = f"the expansion has a mass of {mass:.2f} below zero, which is cut off"
    cause = "the rows may be too few for the columns, or the density too sharp for the size of the basis"
    return [Finding(symptom, cause)] * (mass > NEGATIVE_MASS)


def suggestions(fitted: Fitted, data: Observations) -> list[Finding]:
    """What to try next. These are no warnings."""
    found = []
    if data.times is not None and fitted.clock is None:
        remedy = "use them, with series=pt.priors.Matern() or core=pt.priors.Matern()"
        found.append(Finding("The data have times", remedy=remedy))
    if fitted.model.likelihood != Gaussian() or data._zeros:
        return found
    if better := _better_likelihood(Traits(data._spread(MOST // 8))):
        found.append(Finding(better[0], remedy=f"try likelihood=pt.likelihoods.{better[1]}"))
    return found


def _better_likelihood(traits: Traits) -> tuple[str, str] | None:
    if traits.is_yes_no:
        return "The values are yes or no", "Probit()"
    if (by := traits.variables) is not None:
        return f"The labels of {by!r} differ in kind, range or unit", f"Mixed(by={by!r})"
    if traits.is_words or traits.is_levels:
        return "The values have a few levels", "Ordinal()"
    if traits.is_counts and traits.is_skewed:
        return "The values are counts", "NegativeBinomial()"
    if top := traits.top:
        return f"The values lie from 0 to {top:g}, and come near both ends", f"Bounded(0, {top:g})"
    if traits.has_many_zeros:
        return "Many values are 0", "Hurdle()"
    for mode in traits.spreads.index[traits.spreads > MIXED_UNITS]:
        return f"The labels of {mode!r} differ in scale", f"Gaussian(by={mode!r})"
    return ("The values are positive and skewed", "LogNormal()") if traits.is_skewed else None


# Of a fit's check.


def diagnosis(fitted: Fitted, data: Observations, reader: ModelReader, collapsed: bool) -> list[Finding]:
    """Why a whole fit of `data` has found no interactions, or predicts badly."""
    check = _as_meant(fitted.check, fitted)
    if not collapsed and not check.is_doubted:
        return []
    cells = int(cells_of(data, fitted.clock is not None).max()) + 1
    tables = (reader.latent.get(factor_site(mode)) for mode in [*data.modes, data._time_name])
    numbers = sum(site.shape.numel() for site in tables if site and site.block_dims and site.blocks[0] > 1)
    few = f"{cells:,} distinct cells are few for the {numbers:,} numbers in the factors"
    few, found = few * (cells < settings.RICH_ENTRIES * numbers), []
    if collapsed and few and (data.values != data.values[0]).any():
        cause = (
            f"{few}, and show no interactions. The predictions are the other terms', and mean_std leaves "
            "the interactions out"
        )
        found.append(Finding("the factors have collapsed", cause, "Add cells, or lower the rank"))
    elif collapsed:
        cause = "the other terms explain all that the data show, so pt.Biases predicts as well"
        found.append(Finding("the factors have collapsed", cause))
    if check.is_doubted:
        symptom = _symptom(check, "the cells that the fit has not seen")
        found.append(Finding(symptom, *_cause(fitted, check, data, cells, few)))
    return found


def badly_forecast(latest: Answer | None) -> list[Finding]:
    """If it would have forecast its own latest rows far worse than a naive forecast, or too surely."""
    if latest is None:
        return []
    if (ratio := max(latest.ratios.values(), default=0.0)) > FAR_WORSE:
        symptom = f"a forecast of the latest rows has {ratio:.2g} times the error of a naive one"
    elif latest.check.is_too_sure:
        symptom = f"the 90% intervals of a forecast hold only {latest.check.coverage:.0%} of the latest rows"
    else:
        return []
    return [Finding(symptom, remedy="to forecast, add a Trend or a Periodic, or let pt.auto choose")]


def _cause(fitted: Fitted, check: Check, data: Observations, cells: int, few: str) -> tuple[str, str]:
    """And its remedy."""
    if fitted.stream is not None:
        return "one pass cannot undo what its first batches got wrong", "Fit with the default method"
    if data.weights is not None and fitted.units.repeats is None and (mean := float(data.weights.mean())) > 2:
        return (
            f"a row counts as {mean:.3g} equal rows on average, by its weight",
            "If it is no more than one observation, divide the weights by that",
        )
    if few:
        return few, "Lower the rank, or add cells"
    if 2 * cells <= len(data):
        cause = "the entries of a cell share what the model misses there"
        return cause, "Raise the rank, or fit the cells' means"
    if check.loses_to_biases:
        return "the factors miss main effects or follow outliers", "Keep bias=True, and try StudentT"
    return "the values scatter more than the likelihood allows", "Try one such as NegativeBinomial"


def _symptom(check: Check, rows: str) -> str:
    if check.loses_to_biases:
        return f"the RMSE on {rows} is {check.rmse:.3g}, where the biases alone have {check.biases_rmse:.3g}"
    return f"the 90% intervals hold only {check.coverage:.0%} of {rows}"


def _as_meant(check: Check, fitted: Fitted) -> Check:
    """A model that knows no label is not meant to match the biases."""
    return check if any(map(fitted.modes_of, fitted.beliefs)) else check._replace(biases_rmse=math.nan)


# Of an update.


def drifting(check: Check, before: Check, fitted: Fitted, data: Observations) -> list[Finding]:
    """Said each time that the running figures turn bad. A large error on new labels is no fault."""
    check, before = _as_meant(check, fitted), _as_meant(before, fitted)
    known = all(
        int(data.index[m].max()) < len(empty) and not empty[data.index[m].cpu()].any()
        for m, empty in fitted.empty.items()
    )
    if not (check.is_too_sure or (known and check.loses_to_biases)) or before.is_doubted:
        return []
    remedy = "Fit all the rows together, or if their values drift, update with forget="
    return [Finding(_symptom(check, "the latest rows"), "one pass has not kept up with the data", remedy)]


def far_out(fitted: Fitted, data: Entries, nll: float) -> list[Finding]:
    """Large offsets are far out too, but no surprise."""
    if not fitted.model.likelihood.standardises or nll < math.log(FAR**2 * data.units.common_scale):
        return []
    offset, scale = data.units.of(data)
    symptom = "many of these values are far outside the units that the first rows set"
    is_far = bool((((data.values - offset) / scale).abs() > FAR).double().mean() > 0.1)
    return [Finding(symptom, "the priors do not suit them", "Fit again, on more rows")] * is_far


# Of an ensemble.

INTERRUPTED = Finding(
    "auto was interrupted, so its posterior mixes the best models so far",
    "some have had only a short fit, and have then taken in the rows that they were scored on",
)


def unchecked(kinds: np.ndarray, answers: Answers) -> list[Finding]:
    """If most of some rows are of kinds that no fold has imitated."""
    checked = [answer.kind for answer in answers.each]
    others = kinds[np.isin(kinds, list(map(KINDS.index, checked)), invert=True)]
    if 2 * len(others) <= len(kinds):
        return []
    symptom = (
        f"these rows are mostly {KINDS[np.bincount(others).argmax()]}, on which this fit was not checked"
    )
    cause = f"its weights and its intervals were chosen for {' and '.join(checked)}"
    return [Finding(symptom, cause, "pt.auto(data, target=rows) chooses them for such rows")]


def badly_answered(answer: Answer) -> list[Finding]:
    check, remedy = answer.check, "Expect the same of your own rows"
    symptom = (
        f"for {answer.question}, the 90% intervals held only {check.coverage:.0%} of the held-out values"
    )
    return [
        Finding(symptom, "the errors of one fold do not show those of the next", remedy)
    ] * check.is_too_sure


def dropped(count: int) -> Finding:
    symptom = f"{count} member(s) cannot have some of these values, as a LogNormal cannot have 0"
    return Finding(symptom, "the others take their weight", "Run pt.auto again, on all the rows")


def failed_member(model: Decomposition, failure: str, is_kept: bool) -> Finding:
    instead = "is its short trial, which has taken in the other rows" if is_kept else "is left out"
    return Finding(f"the final fit of {model!r} {failure}, so that member {instead}")


def left_out_of_forecast(weight: float) -> Finding:
    symptom = f"the forecast leaves out the members with splines or bins, whose weight is {weight:.0%}"
    return Finding(symptom, remedy=BY_TIME)
