"""What `pt.fit` and `pt.compare` ask of anything that they are given to fit."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pyrotensor.data.time.clock import Clock
from pyrotensor.declarative import Declarative
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.evaluation.splits import Pair


@dataclass(frozen=True)
class Model(Declarative, abstract=True):
    """A decomposition, or several that are coupled or mixed."""

    _room = "models"
    _form: ClassVar[str | None] = None  # "cp" or "tucker", where its factors and its core are one of those
    _takes_frames: ClassVar[bool] = False  # its data are columns of numbers, and not `Observations`
    _method: ClassVar[str | None] = None  # a published system's own

    @property
    def _programs(self) -> Mapping[str, Callable[..., None]]:
        """Its Pyro models, by a prefix that would keep their sites apart."""
        return {"": self.model}  # type: ignore[attr-defined]

    def _prepared(self, data: Any) -> Any:
        """What `pt.fit` was given, as the programs take it."""
        raise NotImplementedError

    def _folds(self, data: Any, folds: int, seed: int) -> list[Pair]:
        """For `pt.compare`."""
        raise NotImplementedError

    def _baselines(self) -> Mapping[str, "Model"]:
        """What it has to beat, under the names "mean" and "biases"."""
        raise NotImplementedError

    def _covering(self, train: Any, test: Any) -> "Model":
        """This model, such that its fit to `train` can score `test`."""
        return self

    def _periods(self, clock: Clock) -> list[float]:
        """Those of its seasons in time, in the clock's units."""
        return []

    @property
    def _nll_of(self) -> Hashable:
        """Two models' `nll` can be compared only if this is the same."""
        raise NotImplementedError

    def _require_shards(self) -> None:
        """Refuse to be fitted across processes."""
        raise UnsupportedError(f"a {type(self).__name__} is fitted in one process")


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise DataError(f"model must be a decomposition, such as pt.CP(5), not {model!r}")
