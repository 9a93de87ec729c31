"""The base class of likelihoods."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import signature
from typing import Any, ClassVar

import pyro
import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.declarative import Declarative
from pyrotensor.distributions.rescaled import Rescaled
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.tracing.record import Traced
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.units import Units, standardised

PART = {"room": "models"}  # the metadata of a field that holds a decomposition, or None


def _listed(support: Any) -> str:
    levels = getattr(support, "levels", None)
    return "" if levels is None else f": its levels are {', '.join(f'{level:g}' for level in levels)}"


def require_part(name: str, value: object) -> None:
    if value is not None and getattr(value, "_room", None) != "models":
        raise DataError(f"{name} must be a decomposition, such as pt.Biases(), or None; got {value!r}")


@dataclass(frozen=True)
class Likelihood(Declarative, abstract=True):
    """A subclass defines `distribution`. Fitting and prediction integrate over the predictor numerically.

    A field that holds a decomposition is one more predictor, which `distribution` gets by the field's name.
    If `distribution` has an argument `exposure`, it gets the rows' exposures, where the data have any.
    """

    _room = "likelihoods"
    _has_units: ClassVar[bool] = False  # its predictor is on a scale that the values set
    _standardises: ClassVar[bool] = False  # and its distribution too, which has a `loc` and a `scale`
    _noise_size: ClassVar[str] = "std"  # what one over the root of its noise's precision is called

    def distribution(self, predictor: Tensor) -> Any:
        """A Pyro distribution of a value for each of `predictor`'s. It may `pyro.sample` its parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(predictor)")

    @property
    def _parts(self) -> dict[str, Any]:
        """The decompositions of the further predictors, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if getattr(value, "_room", None) == "models"}

    @property
    def _learns_scale(self) -> bool:
        """Whether it has units, and was told nothing in them."""
        return self._has_units and not isinstance(getattr(self, "precision", None), int | float)

    @property
    def _noise_by(self) -> Hashable | None:
        """The mode whose labels each have their own units and noise."""
        return None

    @property
    def _takes_exposure(self) -> bool:
        return "exposure" in signature(self.distribution).parameters

    @property
    def _takes_zeros(self) -> bool:
        """Whether it is a Gaussian with one noise for all cells, which alone can be summed over them."""
        return False

    @property
    def _nll_of(self) -> str:
        """Two likelihoods' nll can be compared only if this is the same."""
        return "a density" if self._has_units else "a probability"

    def _prepared(self, data: Observations) -> Observations:
        """What a fit is given, as this likelihood reads it."""
        return data

    def _covering(self, train: Any, test: Any) -> "Likelihood":
        """This likelihood, such that a fit to `train` can score `test`."""
        return self

    def _measured(self, data: Observations) -> Observations:
        """The entries, with values of the kind that the first predictor has."""
        return data

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        """`distribution`, for a likelihood that reads the entries' labels, or their `_units`."""
        named = dict(zip(self._parts, predictors[1:], strict=True))
        if data._exposures is not None and self._takes_exposure:
            named["exposure"] = data._exposures
        return self.distribution(predictors[0], **named)

    def _in_units(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        """`_distribution`, of the user's values."""
        fn = self._distribution(predictors, data)
        return (
            Rescaled(fn, *(torch.as_tensor(x, dtype=torch.float64) for x in data._units.of(data)))
            if self._standardises
            else fn
        )

    def _outer(self, units: Units) -> Units:
        """Those between a user's values and the distribution's."""
        return units if self._standardises else Units()

    def _units(self, data: Observations, centre: bool) -> Units:
        return Units()

    def _checked(self, data: Observations) -> None:
        """Refuse the values for which it has a better message than that they are outside its support."""

    def _doubts(self, data: Observations) -> list[str]:
        """Warnings of values that it allows, and cannot fit without harm to the others."""
        return []

    def _read(self, data: Observations) -> Tensor:
        """What the values are taken for, in the user's units."""
        return data.values

    def _encode(self, data: Observations, units: Units, support: Any) -> Tensor:
        """The values as the distribution takes them. One outside its `support` is the user's mistake."""
        if data._exposures is not None and not self._takes_exposure:
            raise DataError(
                f"the likelihood {self!r} takes no exposure, and the data have one in column "
                f"{data._exposure_name!r}: use a likelihood of counts, or make that column the weight"
            )
        self._checked(data)
        offset, scale = self._outer(units).of(data)
        values = standardised(self._read(data), offset, scale)
        if support is constraints.boolean:
            no = -1 if (values == -1).sum() > (values == 0).sum() else 0
            data._refuse((values != 1) & (values != no), "is not a yes/no value; use 0/1, -1/1 or booleans")
            return values.clamp(min=0)
        if not isinstance(possible := support.check(values), Traced):
            data._refuse(~possible, f"is not a value that the likelihood {self!r} allows{_listed(support)}")
        return values

    def _given(
        self, predictors: Sequence[Tensor], parameters: Mapping[str, Tensor], data: Observations
    ) -> Any:
        """That of a new value, with its own parameters fixed. A mean of several values has less noise."""
        with pyro.poutine.block(), pyro.condition(data=parameters):
            given = self._distribution(predictors, data)
        if (
            self._standardises
            and (narrowing := data._units.narrowing(data)) is not None
            and hasattr(given, "scale")
        ):
            given.scale = given.scale * narrowing.rsqrt()
        return given

    def _predictive(
        self,
        mean: Tensor,
        variance: Tensor,
        beliefs: Known,
        data: Observations,
        others: Sequence[tuple[Tensor, Tensor]] = (),
    ) -> Predictive:
        """That of a new value, where the predictor is N(mean, variance), and likewise the `others`."""
        parameters = typical_values(beliefs, beliefs)
        return OverPredictor(
            lambda *predictors: self._given(predictors, parameters, data), mean, variance, others
        )
