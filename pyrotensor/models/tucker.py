"""The Tucker decomposition."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from pyrotensor import priors
from pyrotensor.data import Observations
from pyrotensor.engine.tracing.effects import contract
from pyrotensor.engine.tracing.reader import check_size
from pyrotensor.errors import DataError
from pyrotensor.models.base import Decomposition
from pyrotensor.priors.base import require_prior

CORE = priors.Gaussian()


@dataclass(frozen=True)
class Tucker(Decomposition):
    """f = sum W[a, b, ...] u_1[i_1, a] u_2[i_2, b] ...

    `rank` is an int, or one for each mode. `core` is the prior of W.
    """

    _form = "tucker"

    _: KW_ONLY
    core: priors.Prior = CORE

    def __post_init__(self) -> None:
        super().__post_init__()
        require_prior("core", self.core)

    def predictor(self, data: Observations) -> Tensor:
        ranks = self._ranks(data)
        check_size("core", 1, math.prod(ranks))
        rows = [
            (self.sample_factor(data, m, (r,)), data.index[m]) for m, r in zip(data.modes, ranks, strict=True)
        ]
        core = self.core.sample("core", ranks, data)
        axes = "abcdefghijklmopqrstuvwxyz"[: len(ranks)]
        return contract(f"{axes},{','.join('n' + axis for axis in axes)}->n", core, *rows)

    def _ranks(self, data: Observations) -> tuple[int, ...]:
        if isinstance(self.rank, int):
            return (self.rank,) * len(data.modes)
        by_name = isinstance(self.rank, Mapping)
        if len(self.rank) != len(data.modes) or (by_name and set(self.rank) != set(data.modes)):
            raise DataError(
                f"rank={self.rank!r} does not give one rank for each of the modes {list(data.modes)}"
            )
        return tuple(self.rank[mode] for mode in data.modes) if by_name else self.rank
