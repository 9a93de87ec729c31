"""The base of decompositions that are themselves a distribution over all the columns."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pyrotensor import likelihoods
from pyrotensor.data import Observations
from pyrotensor.errors import UnsupportedError, require_count
from pyrotensor.models.base import FACTORS, Decomposition


@dataclass(frozen=True)
class Joint(Decomposition, abstract=True):
    """It has no predictor, so none of the keywords that go with one. A subclass defines the pair."""

    factors: ClassVar[Any] = FACTORS  # type: ignore[misc]
    bias: ClassVar[Any] = False  # type: ignore[misc]
    series: ClassVar[Any] = None  # type: ignore[misc]
    time_bins: ClassVar[Any] = None  # type: ignore[misc]
    likelihood: ClassVar[Any] = likelihoods.Likelihood()  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(f"{type(self).__name__}'s rank", self.rank)

    def _prepared(self, data: Any) -> Observations:
        data = super()._prepared(data)
        if data._covariates is not None or data._features:
            raise UnsupportedError(f"{self!r} has no predictor, and so takes no covariates or features")
        return data

    def _reads_times(self, data: Observations) -> bool:
        self.model(data)
        return False

    def _require_shards(self) -> None:
        raise UnsupportedError(f"{self!r} is fitted in one process")
