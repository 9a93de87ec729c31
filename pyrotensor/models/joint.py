"""The base of decompositions that are themselves a distribution over all the columns."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pyrotensor import likelihoods
from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.engine.tracing.inference_tensors import differentiable
from pyrotensor.errors import DataError, UnsupportedError, require_count
from pyrotensor.models.base import FACTORS, Decomposition, require_observations
from pyrotensor.models.model import Model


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
        require_observations(data)
        if data._covariates is not None or data._features:
            raise UnsupportedError(f"{self!r} has no predictor, and so takes no covariates or features")
        return differentiable(data)

    def _reads_times(self, data: Entries) -> bool:
        self.model(data)
        return False

    def _require_shards(self) -> None:
        Model._require_shards(self)


def require_predictor(what: str, model: object) -> None:
    if not isinstance(model, Decomposition) or isinstance(model, Joint):
        raise DataError(f"{what} must be a decomposition with a predictor, such as pt.CP(5), not {model!r}")
