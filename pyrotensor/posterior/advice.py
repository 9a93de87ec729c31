"""What a fit's data suggest trying next."""

from pyrotensor.data import Observations
from pyrotensor.data.traits import MOST, Traits
from pyrotensor.likelihoods import Gaussian
from pyrotensor.posterior.fitted import Fitted

MIXED_UNITS = 10.0  # the ratio between the labels' stds


def suggestions(fitted: Fitted, data: Observations) -> list[str]:
    found = []
    if data.times is not None and fitted.clock is None:
        found.append("Use the times, with series=pt.priors.Matern() or core=pt.priors.Matern().")
    if fitted.model.likelihood == Gaussian() and not data._zeros and len(data):
        found += _of_likelihoods(Traits(data._spread(MOST // 8)))
    return found


def _of_likelihoods(traits: Traits) -> list[str]:
    """The first that suits the values."""
    if traits.is_yes_no:
        return ["The values are yes or no: try likelihood=pt.likelihoods.Probit()."]
    if traits.is_words or traits.is_levels:
        return ["The values have a few levels: try likelihood=pt.likelihoods.Ordinal()."]
    if traits.is_counts and traits.is_skewed:
        return ["The values are counts: try likelihood=pt.likelihoods.NegativeBinomial()."]
    if traits.has_many_zeros:
        return ["Many values are 0: try likelihood=pt.likelihoods.Hurdle()."]
    for mode in traits.spreads.index[traits.spreads > MIXED_UNITS][:1]:
        return [
            f"The labels of {mode!r} differ in scale: try likelihood=pt.likelihoods.Gaussian(by={mode!r})."
        ]
    return [
        "The values are positive and skewed: try likelihood=pt.likelihoods.LogNormal()."
    ] * traits.is_skewed
