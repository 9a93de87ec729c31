"""The base class of likelihoods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyro
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.declarative import Declarative
from pyrotensor.latents.families import Belief
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.units import Units
from pyrotensor.tracing.record import Traced


@dataclass(frozen=True)
class Likelihood(Declarative):
    """A subclass defines `distribution`. Fitting and prediction integrate over the predictor numerically."""

    _standardises: ClassVar[bool] = False

    def distribution(self, predictor: Tensor) -> Any:
        """A Pyro distribution of a value for each of `predictor`'s. It may `pyro.sample` its parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(predictor)")

    def _distribution(self, predictor: Tensor, data: Observations) -> Any:
        """`distribution`, for a likelihood that reads the entries' labels."""
        return self.distribution(predictor)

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

    def _given(self, predictor: Tensor, parameters: Mapping[str, Tensor], data: Observations) -> Any:
        """The distribution, with its own parameters fixed."""
        with pyro.poutine.block(), pyro.condition(data=parameters):
            return self._distribution(predictor, data)

    def _predictive(
        self, mean: Tensor, variance: Tensor, beliefs: Mapping[str, Belief], data: Observations
    ) -> Predictive:
        """The distribution of a new value, where the predictor is N(mean, variance)."""
        parameters = {name: belief.mean for name, belief in beliefs.items()}
        return OverPredictor(lambda predictor: self._given(predictor, parameters, data), mean, variance)
