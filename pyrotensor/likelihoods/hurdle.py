"""Values that are exactly 0, or else follow another likelihood."""

from dataclasses import dataclass, field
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

    _inner_field = "positive"
    positive: Likelihood = Gaussian()  # noqa: RUF009
    gate: Any = field(default=None, metadata=PART)

    @property
    def _nll_of(self) -> str:
        return f"a mass at 0 and {self.positive._nll_of}" if self._has_units else self.positive._nll_of

    def _gated(self, inner: Any, gate: Tensor) -> Any:
        return gated.Hurdle(inner, gate)

    def _measured(self, data: Observations) -> Observations:
        """The zeros have no weight."""
        if Hurdle not in data._derived:
            passed = (data.values != 0).to(data.values)
            data._derived[Hurdle] = data._with(
                _weights=passed if data._weights is None else passed * data._weights
            )
        return self.positive._measured(data._derived[Hurdle])

    def _prepared(self, data: Observations) -> Observations:
        if not data.values.any():
            raise DataError(
                f"every value in column {data._value_name!r} is 0, which leaves a hurdle nothing to fit"
            )
        return data
