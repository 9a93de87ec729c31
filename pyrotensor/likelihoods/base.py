"""The base class of likelihoods."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.replicates import means_and_squares, scatter_normally
from pyrotensor.data.units import Units
from pyrotensor.declarative import Declarative
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.observing import arguments_of, given, variance_over_scale
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.ops import shards

PART = {"room": "models"}  # the metadata of a field that holds decompositions
Gaussians = Sequence[Any]  # each predictor's mean and variance at each row


@dataclass(frozen=True)
class Likelihood(Declarative, abstract=True):
    """A subclass defines `distribution`. Every other member has a default, which suits most likelihoods."""

    _room = "likelihoods"
    standardises: ClassVar[bool] = False
    """Whether `distribution` is of standardised values, which suits any that has a location and a scale."""

    def distribution(self, predictor: Tensor) -> Any:
        """A Pyro distribution of a value for each of `predictor`'s. It may `pyro.sample` its parameters.

        It gets more if it has arguments of these names: a further predictor's, `exposure` for the rows'
        exposures if they have any, and `data` for the entries themselves, with their `units`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define distribution(predictor)")

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        """That of a new value, from each predictor's mean and variance. By default it is by quadrature."""
        parameters, (mean, variance) = typical_values(beliefs, beliefs), predictors[0]
        return OverPredictor(lambda *f: given(self, f, parameters, data), mean, variance, predictors[1:])

    @property
    def further_predictors(self) -> dict[str, Any]:
        """Their decompositions, by name. By default they are the fields that hold one."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if _is_model(value)}

    @property
    def takes_exposure(self) -> bool:
        """Whether the data may have a column of exposures."""
        return "exposure" in arguments_of(type(self).distribution)

    @property
    def takes_zeros(self) -> bool:
        """Whether it is a Normal with one scale for all cells, which alone can be summed over absent ones."""
        return False

    @property
    def takes_words(self) -> bool:
        """Whether some of a table's variables may hold words, whose positions are then no numbers."""
        return False

    @property
    def takes_means(self) -> bool:
        """Whether a mean of several values has its distribution too, with a smaller `scale`."""
        return self.standardises

    @property
    def has_units(self) -> bool:
        """Whether the predictor is on a scale that the values set, as it is under a Gaussian."""
        return self.standardises

    @property
    def learns_scale(self) -> bool:
        """Whether it has units and was told nothing in them, so that a fit may choose finer ones."""
        return self.has_units

    @property
    def nll_of(self) -> str:
        """What its `nll` is that of. Two likelihoods' can be compared only if this is the same."""
        return "a density" if self.has_units else "a probability"

    @property
    def offset_std(self) -> float:
        """That of the prior of the offset. Where no units centre the predictor, a log may be far from 0."""
        return 1.0 if self.has_units else 10.0

    @property
    def any_value(self) -> float:
        """One that it allows, if it has units. It stands in for the values of a table that is to be drawn."""
        return 1.0

    def prepare(self, data: Observations) -> Observations:
        """The table that a fit is given, as this likelihood reads it. It may refuse the table."""
        return data

    def read_values(self, data: Observations) -> Tensor:
        """What the values are taken for, in the user's units. It may `data.refuse` some."""
        return data.values

    def on_predictor_scale(self, data: Observations) -> Observations:
        """The entries, with values of the kind that the predictor has, such as their logs."""
        return data

    def cell_means(self, data: Entries, cells: Tensor) -> tuple[Tensor, Tensor] | None:
        """The one value that stands for each cell's, and their weighted squares, as the `scale` has them.

        With None each row stays an entry. It must where a further predictor learns from their scatter, or
        where a mean would hide outliers.
        """
        given = self.read_values(data), data._weights_or_ones(), cells
        if not self.standardises or self.further_predictors or not scatter_normally(*given):
            return None
        (means, squares), ratio = means_and_squares(*given), variance_over_scale(self, data)
        return (means, squares / ratio) if math.isfinite(ratio) else None

    @property
    def repeat_rate(self) -> float:
        """That of the exponential prior on the precision of a cell's values."""
        return 0.01

    def units_of(self, data: Observations, centre: bool) -> Units:
        """From the entries `on_predictor_scale`. They have an offset if the model can `centre` the values."""
        if not self.has_units:
            return Units()
        mean, std = data._moments
        equal = std <= 1e-14 * abs(mean)  # then products could only add doubt, so the units hold the value
        if not centre and not (equal and data.times is None):
            return Units(0.0, math.hypot(mean, std) or 1.0)
        return Units(mean, (abs(mean) or 1.0) / shards.count(len(data)) ** 2 if equal else std)

    def units_with(self, units: Units, data: Observations) -> Units:
        """A fit's `units`, with those of the labels that are new in some later `data`."""
        return units.extended(self.on_predictor_scale(data))

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        """The functions of a hidden Gaussian that may stand for it in `Mixed`, which is quicker with one."""
        return []

    def mode_of(self, site: str) -> Hashable | None:
        """The mode whose labels are the rows of one of its own sites, if it has a number for each label."""
        return None

    def doubts(self, data: Observations) -> list[str]:
        """Warnings of values that it allows, and cannot fit without harm to the others."""
        return []

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        """Lines on what it has learned, for `pyrotensor show`. `data` have the fit's labels and units."""
        return []


def require_part(name: str, value: object) -> None:
    if value is not None and not _is_model(value):
        raise DataError(f"{name} must be a decomposition, such as pt.Biases(), or None; got {value!r}")


def _is_model(value: object) -> bool:
    return isinstance(value, Declarative) and value._room == "models"
