"""The arguments of `pt.fit`, beside the model and the data."""

import json
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from pyrotensor.errors import DataError
from pyrotensor.fitting.starts import Start
from pyrotensor.infer import Method
from pyrotensor.models.model import Model

if TYPE_CHECKING:
    from pyrotensor.fitting.checkpoint import Checkpoint


@dataclass(frozen=True)
class Call:
    method: Method | None
    seed: int = 0
    init: Start = field(default_factory=Start)
    progress: bool | None = False
    validation: Any = None
    checkpoint: "Checkpoint | None" = None
    distributed: bool = False
    search: float = 1.0  # the share of its usual work that the race for a start may take
    is_trial: bool = False  # whether it only has to predict, so that it is neither checked nor examined
    began: float = field(default_factory=time.perf_counter)

    def described(self, model: Model, method: Method | None) -> str:
        """All that a fit by `method` depends on but its data."""
        given = vars(method or Method()).items()
        options = {name: x if isinstance(x, int | float) else type(x).__name__ for name, x in given}
        return json.dumps([model.to_dict(), type(method).__name__, options, self.seed, self.init.digest()])


def on_device(data: Any, device: Any) -> Any:
    if device is None:
        return data
    try:
        float(torch.ones((), dtype=torch.float64, device=device))
        return data._to(device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise DataError(
            f"cannot use the device {device!r}, which must hold numbers in float64: "
            f"{str(error).splitlines()[0]}"
        ) from None
