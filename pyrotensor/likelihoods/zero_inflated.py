"""Counts with extra zeros."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from pyrotensor.distributions import gated
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import PART, Likelihood
from pyrotensor.likelihoods.gated import Gated
from pyrotensor.likelihoods.poisson import Poisson


@dataclass(frozen=True)
class ZeroInflated(Gated):
    """y is 0 with the probability Phi(gate), and otherwise from `counts`, which may give 0 too.

    `gate` is a decomposition. With None it is like the model's own, with factors of its own.
    """

    counts: Likelihood = Poisson()  # noqa: RUF009
    gate: Any = field(default=None, metadata=PART)

    def gated(self, inner: Any, gate: Tensor) -> Any:
        if not inner.support.is_discrete:
            raise DataError(f"counts must be a likelihood of counts; for {self.counts!r}, use Hurdle")
        return gated.ZeroInflated(inner, gate)
