"""What the likelihoods with a gate share: an inner likelihood, and one more predictor for the zeros."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood, require_part
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.probit import YesNo
from pyrotensor.likelihoods.units import Units


@dataclass(frozen=True)
class Gated(Likelihood, abstract=True):
    """A subclass has the fields `_inner_field` and `gate`, and joins their distributions in `_gated`."""

    _inner_field: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self._inner, Likelihood) or "gate" in self._inner._parts:
            raise DataError(f"{self._inner_field} must be a likelihood with no gate, not {self._inner!r}")
        require_part("gate", self._parts["gate"])

    def distribution(self, predictor: Tensor, gate: Tensor, **others: Tensor) -> Any:  # type: ignore[override]
        return self._gated(self._inner.distribution(predictor, **others), gate)

    def _gated(self, inner: Any, gate: Tensor) -> Any:
        raise NotImplementedError

    @property
    def _inner(self) -> Likelihood:
        return getattr(self, self._inner_field)

    @property
    def _parts(self) -> dict[str, Any]:
        return self._inner._parts | {"gate": getattr(self, "gate")}  # noqa: B009

    @property
    def _has_units(self) -> bool:  # type: ignore[override]
        return self._inner._has_units

    @property
    def _noise_size(self) -> str:  # type: ignore[override]
        return self._inner._noise_size

    @property
    def _learns_scale(self) -> bool:
        return self._inner._learns_scale

    @property
    def _noise_by(self) -> Hashable | None:
        return self._inner._noise_by

    @property
    def _takes_exposure(self) -> bool:
        return self._inner._takes_exposure

    def _checked(self, data: Observations) -> None:
        self._inner._checked(data)

    def _doubts(self, data: Observations) -> list[str]:
        return self._inner._doubts(data)

    def _read(self, data: Observations) -> Tensor:
        return self._inner._read(data) * (data.values != 0)

    def _distribution(self, predictors: Sequence[Tensor], data: Observations) -> Any:
        return self._gated(self._inner._in_units(predictors[:-1], data), predictors[-1])

    def _units(self, data: Observations, centre: bool) -> Units:
        return self._inner._units(data, centre)

    def _predictive(
        self, mean: Tensor, variance: Tensor, beliefs: Known, data: Observations, others: Sequence[Any] = ()
    ) -> Predictive:
        """The distribution is linear in the gate's probability, so only that probability's mean matters."""
        parameters, zero = typical_values(beliefs, beliefs), YesNo(*others[-1])
        predictive = OverPredictor(
            lambda *inner: self._given([*inner, zero.marginal.predictor], parameters, data),
            mean,
            variance,
            others[:-1],
        )
        square = (predictive.mean_variance + predictive.mean**2) / (1 - zero.mean).clamp(min=1e-9) ** 2
        predictive.mean_variance = (predictive.mean_variance + zero.mean_variance * square).minimum(
            predictive.variance
        )
        return predictive
