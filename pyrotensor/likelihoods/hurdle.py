"""Values that are exactly 0, or else follow another likelihood."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.distributions import gated
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import PART, Likelihood
from pyrotensor.likelihoods.gated import Gated
from pyrotensor.likelihoods.gaussian import Gaussian


@dataclass(frozen=True)
class Hurdle(Gated):
    """y is 0 with the probability Phi(gate), and otherwise from `positive`, given that this is not 0.

    `gate` is a decomposition. With None it is like the model's own, with factors of its own.
    """

    positive: Likelihood = Gaussian()  # noqa: RUF009
    gate: Any = field(default=None, metadata=PART)

    def gated(self, inner: Any, gate: Tensor) -> Any:
        return gated.Hurdle(inner, gate)

    @property
    def nll_of(self) -> str:
        return "a mass at 0 and " * self.has_units + self.positive.nll_of

    def on_predictor_scale(self, data: Observations) -> Observations:
        """The zeros have no weight."""
        passed = (data.values != 0).to(data.values)
        weights = passed if data.weights is None else passed * data.weights
        return self.positive.on_predictor_scale(replace(data, weights=weights))

    def prepare(self, data: Observations) -> Observations:
        if not data.values.any():
            raise DataError(
                f"every value in column {data._value_name!r} is 0, which leaves a hurdle nothing to fit"
            )
        return data
