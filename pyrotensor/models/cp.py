"""The CP decomposition. With two modes it is matrix factorisation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.effects import contract
from pyrotensor.errors import require_count
from pyrotensor.models.base import Decomposition, Estimate
from pyrotensor.priors.ard import ARD
from pyrotensor.priors.base import Prior, require_prior


@dataclass(frozen=True)
class CP(Decomposition):
    """f = sum_r w[r] prod_k u_k[i_k, r]. `core` is the prior of the weights w; with None they are all 1."""

    _form = "cp"

    _: KW_ONLY
    core: Prior | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("CP's rank", self.rank)
        if self.core is not None:
            require_prior("core", self.core)

    def predictor(self, data: Observations) -> Tensor:
        rows = [(self.sample_factor(data, mode, (self.rank,)), data.index[mode]) for mode in data.modes]
        subscripts = ",".join(["nr"] * len(rows))
        if self.core is None:
            return contract(f"{subscripts}->n", *rows)
        return contract(f"{subscripts},r->n", *rows, self.core.sample("core", (self.rank,), data))

    def _weighted(self) -> "CP":
        return replace(self, core=ARD()) if self.core is None else self

    def _arrange(
        self, factors: list[Estimate], core: Estimate | None, order: Sequence[int] | None, seen: Sequence[Any]
    ) -> tuple[list[Estimate], Estimate | None]:
        """Columns of unit norm, by falling weight. A column's largest element is positive, but for the
        last mode's, which takes the sign that makes the weight positive."""
        ones = torch.ones_like(factors[0].mean[:1, 0])
        weight, std, on = core or Estimate(ones, torch.zeros_like(ones))
        square, arranged = weight**2 + std**2, []
        for k, ((mean, std, probability), rows) in enumerate(zip(factors, seen, strict=True)):
            largest = mean[:, rows].abs().amax(1, keepdim=True)
            unit = torch.where(largest > 0, mean / largest, 1.0)  # a dead column can underflow
            unit = unit / unit[:, rows].norm(dim=1, keepdim=True)
            first = unit[0, rows]
            leading = weight[0] if k == len(factors) - 1 else first.gather(0, first.abs().argmax(0)[None])[0]
            unit = torch.where(leading < 0, -unit, unit)
            length = (unit * mean)[:, rows].sum(1)
            weight, square = weight * length, square * (length**2 + (unit * std)[:, rows].square().sum(1))
            # An element of a unit vector cannot be less certain than 1.
            arranged.append(Estimate(unit, (std / length[:, None].abs()).clamp(max=1), probability))
        chosen = weight[0].argsort(descending=True, stable=True) if order is None else list(order)
        std = (square - weight**2).clamp(min=0).sqrt()
        arranged.append(Estimate(weight, std, on))
        *arranged, core = (moments.map(lambda part: part[..., chosen]) for moments in arranged)
        return arranged, core
