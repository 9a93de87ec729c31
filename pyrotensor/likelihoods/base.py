"""The base class of likelihoods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import pyro
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.declarative import Declarative
from pyrotensor.latents.belief import Known, typical_values
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.units import Units
from pyrotensor.tracing.record import Traced


@dataclass(frozen=True)
class Likelihood(Declarative, abstract=True):
    """A subclass defines `distribution`. Fitting and prediction integrate over the predictor numerically.

    A field that holds a decomposition is one more predictor, which `distribution` gets by the field's name.
    """

    _room = "likelihoods"
    _standardises: ClassVar[bool] = False
    _noise_size: ClassVar[str] = "std"  # what one over the root of its noise's precision is called

    def distribution(self, predictor: Tensor) -> Any:
        """A Pyro distribution of a value for each of `predictor`'s. It may `pyro.sample` its parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(predictor)")

    @property
    def _parts(self) -> dict[str, Any]:
        """The decompositions of the further predictors, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if getattr(value, "_room", None) == "models"}

    @property
    def _learns_scale(self) -> bool:
        """Whether it standardises the values, and was told nothing in those units."""
        return self._standardises and not isinstance(getattr(self, "precision", None), int | float)

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        """`distribution`, for a likelihood that reads the entries' labels."""
        return self.distribution(predictors[0], **dict(zip(self._parts, predictors[1:], strict=True)))

    def _units(self, data: Observations, centre: bool) -> Units:
        return Units()

    def _encode(self, data: Observations, units: Units, support: Any) -> Tensor:
        """The values as the distribution takes them. One outside its `support` is the user's mistake."""
        offset, scale = units.of(data)
        values = (data.values - offset) / scale
        if support is constraints.boolean:
            no = -1 if (values == -1).sum() > (values == 0).sum() else 0
            data._refuse((values != 1) & (values != no), "is not a yes/no value; use 0/1, -1/1 or booleans")
            return values.clamp(min=0)
        if not isinstance(possible := support.check(values), Traced):
            data._refuse(~possible, f"is not a value that the likelihood {self!r} allows")
        return values

    def _given(
        self, predictors: Sequence[Tensor], parameters: Mapping[str, Tensor], data: Observations
    ) -> Any:
        """The distribution, with its own parameters fixed."""
        with pyro.poutine.block(), pyro.condition(data=parameters):
            return self._distribution(predictors, data)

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
