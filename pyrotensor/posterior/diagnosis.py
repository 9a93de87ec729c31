"""Why a fit predicts badly or has found no interactions, and what to do about it."""

import math

from pyrotensor import settings
from pyrotensor.data import Observations
from pyrotensor.data.replicates import cells_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.posterior.check import Check
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.priors.base import factor_site


def diagnosis(fitted: Fitted, data: Observations, reader: ModelReader, collapsed: bool) -> list[str]:
    """The warnings for a whole fit of `data`."""
    check = _as_meant(fitted.check, fitted, data)
    if not collapsed and not check.is_doubted:
        return []
    cells = int(cells_of(data, fitted.clock is not None).max()) + 1
    tables = (reader.latent.get(factor_site(mode)) for mode in [*data.modes, data._time_name])
    numbers = sum(site.shape.numel() for site in tables if site and site.block_dims and site.blocks[0] > 1)
    scarce = cells < settings.RICH_ENTRIES * numbers
    few = f"{cells:,} distinct cells are few for the {numbers:,} numbers in the factors"
    found = []
    if collapsed:
        cause = (
            f"{few}, and show no interactions. The predictions are the other terms', and mean_std leaves the "
            "interactions out. Add cells, or lower the rank"
            if scarce and bool((data.values != data.values[0]).any())
            else "the other terms explain all that the data show, so pt.Biases predicts as well"
        )
        found.append(f"the factors have collapsed: {cause}")
    if check.is_doubted:
        symptom = check.symptom("the cells that the fit has not seen")
        found.append(f"{symptom}: {_cause(fitted, check, data, cells, few * scarce)}")
    return found


def drifting(check: Check, before: Check, fitted: Fitted, data: Observations) -> list[str]:
    """Said each time that the running figures turn bad. A large error on new labels is no fault."""
    check, before = (_as_meant(own, fitted, data) for own in (check, before))
    known = all(
        int(data.index[m].max()) < len(empty) and not empty[data.index[m].cpu()].any()
        for m, empty in fitted.empty.items()
    )
    if not (check.is_too_sure or (known and check.loses_to_biases)) or before.is_doubted:
        return []
    return [
        f"{check.symptom('the latest rows')}: one pass has not kept up with the data. Fit all the rows "
        "together, or if their values drift, update with forget="
    ]


def _as_meant(check: Check, fitted: Fitted, data: Observations) -> Check:
    """A model that knows no label is not meant to match the biases."""
    has_labels = any(fitted.model._modes_of(site, data) for site in fitted.beliefs)
    return check if has_labels else check._replace(biases_rmse=math.nan)


def _cause(fitted: Fitted, check: Check, data: Observations, cells: int, few: str) -> str:
    if fitted.stream is not None:
        return "one pass cannot undo what its first batches got wrong. Fit with the default method"
    if (
        data._weights is not None
        and fitted.units.groups is None
        and (mean := float(data._weights.mean())) > 2
    ):
        return (
            f"a row counts as {mean:.3g} equal rows on average, by its weight. If it is no more than one "
            "observation, or a mean of several, divide the weights by that, or fit with the default method"
        )
    if few:
        return f"{few}. Lower the rank, or add cells"
    if 2 * cells <= len(data):
        return (
            "the entries of a cell share what the model misses there. Raise the rank, or fit the cells' means"
        )
    if check.loses_to_biases:
        return "the factors miss main effects or follow outliers. Keep bias=True, and try StudentT"
    return "the values scatter more than the likelihood allows. Try one such as NegativeBinomial"


def one_class(data: Observations, yes_no: bool) -> list[str]:
    if not (data.values == data.values[0]).all() or not (yes_no or data.values[0] == 1):
        return []
    return [
        ("the yes/no data has one class only" if yes_no else "every value is 1")
        + ", and an absent cell counts as unknown. For a table of events, with_zeros() takes every absent "
        "cell for a 0, and with_negatives() a sample of them"
    ]


def about_time(fitted: Fitted) -> list[str]:
    if (clock := fitted.clock) is None:
        return []
    chains = {name: belief for name, belief in fitted.beliefs.items() if belief.over_time}
    learned = any(name.endswith(".lengthscale") for name in fitted.beliefs)
    if clock.start == clock.end and (learned or not chains):
        return [
            "the data have only one time, which shows no rate of change; give a lengthscale, or more times"
        ]
    return [
        f"a period of {clock.show_length(period)} is under twice the usual gap between times, "
        f"{clock.show_length(clock.gap)}, so the data cannot show it. With dates, a number is seconds"
        for period in sorted(set(fitted.model._periods(clock)))
        if period < 2 * clock.gap
    ]
