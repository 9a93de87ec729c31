"""What the likelihoods with a gate share: an inner likelihood, and one more predictor for the zeros."""

from collections.abc import Hashable
from dataclasses import fields
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.units import Units
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Gaussians, Likelihood, require_part
from pyrotensor.likelihoods.observing import distribution_of, given, in_units
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.probit import YesNo


class Gated(Likelihood, abstract=True):
    """A subclass has the field `gate`, and joins it with its `inner` likelihood's distribution in `gated`."""

    gate: Any  # this is no dataclass, so a subclass's inner likelihood comes first

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, Likelihood) or "gate" in self.inner.further_predictors:
            raise DataError(f"{fields(self)[0].name} must be a likelihood with no gate, not {self.inner!r}")
        require_part("gate", self.gate)

    @property
    def inner(self) -> Likelihood:
        """Its first field."""
        return getattr(self, fields(self)[0].name)

    def gated(self, inner: Any, gate: Tensor) -> Any:
        raise NotImplementedError

    def distribution(  # type: ignore[override]
        self, predictor: Tensor, gate: Tensor, data: Entries | None = None, **others: Tensor
    ) -> Any:
        if data is None:
            return self.gated(self.inner.distribution(predictor, **others), gate)
        inner = distribution_of(self.inner, [predictor, *others.values()], data)
        return self.gated(in_units(inner, data) if self.inner.standardises else inner, gate)

    @property
    def further_predictors(self) -> dict[str, Any]:
        return self.inner.further_predictors | {"gate": self.gate}

    @property
    def takes_exposure(self) -> bool:
        return self.inner.takes_exposure

    @property
    def offset_std(self) -> float:
        return self.inner.offset_std

    @property
    def has_units(self) -> bool:
        return self.inner.has_units

    @property
    def learns_scale(self) -> bool:
        return self.inner.learns_scale

    def read_values(self, data: Observations) -> Tensor:
        return self.inner.read_values(data) * (data.values != 0)

    def units_of(self, data: Observations, centre: bool) -> Units:
        if (units := self.inner.units_of(data, centre)).kinds:
            raise DataError(f"{self.inner!r} gives its least value a probability already, and takes no gate")
        return units

    def mode_of(self, site: str) -> Hashable | None:
        return self.inner.mode_of(site)

    def doubts(self, data: Observations) -> list[str]:
        return self.inner.doubts(data)

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        return self.inner.describe(beliefs, data)

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        """The distribution is linear in the gate's probability, so only that probability's mean matters."""
        (mean, variance), *others, gate = predictors
        parameters, zero = typical_values(beliefs, beliefs), YesNo(*gate)
        predictive = OverPredictor(
            lambda *f: given(self, [*f, zero.marginal.predictor], parameters, data), mean, variance, others
        )
        square = (predictive.mean_variance + predictive.mean**2) / (1 - zero.mean).clamp(min=1e-9) ** 2
        with_gate = predictive.mean_variance + zero.mean_variance * square
        predictive.mean_variance = with_gate.minimum(predictive.variance)
        return predictive
