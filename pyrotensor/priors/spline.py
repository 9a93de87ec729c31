"""A cubic spline over time."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time import timing
from pyrotensor.engine.tracing.reader import MAX_BLOCK, check_size
from pyrotensor.engine.tracing.varying import Varying
from pyrotensor.errors import require_count, require_positive
from pyrotensor.priors.base import OverTime, mode_of
from pyrotensor.priors.gaussian import Gaussian


@dataclass(frozen=True)
class Spline(OverTime):
    """Each number is a cubic spline in time, whose B-spline coefficients are N(0, std^2).

    It has `pieces` of equal length over the fitted times, and is constant outside them.
    """

    pieces: int = 7
    std: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("pieces", self.pieces, MAX_BLOCK - 3)
        require_positive("std", self.std)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        mode, basis = mode_of(name, data), self._basis(data)
        index, rows = (None, ()) if mode is None else (data.index[mode], shape[:1])
        block = (basis.shape[1], *shape[len(rows) :])
        check_size(name, math.prod(rows), math.prod(block))
        return Varying(name, Gaussian(std=self.std).sample(name, (*rows, *block), data), index, index, basis)

    def _basis(self, data: Observations) -> Tensor:
        centres = torch.arange(-1, self.pieces + 2).to(data.values)
        distance = (self.pieces * timing.progress(data, self)[:, None] - centres).abs()
        return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6

    def moments_at(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        mode, basis = mode_of(name, data), self._basis(data)
        count, shape = basis.shape[1], belief.mean.shape[1 + (mode is not None) :]
        mean = belief.mean.reshape(-1, count, shape.numel())
        if belief.covariance.shape[-1] == 1:  # a network's weights are independent
            covariance = belief.variance.reshape(mean.shape).mT.diag_embed(dim1=1, dim2=2)
        else:
            covariance = belief.covariance.reshape(*mean.shape, *mean.shape[1:]).diagonal(dim1=2, dim2=4)
        rows = slice(None) if mode is None else data.index[mode]
        mean = torch.einsum("nb,nbx->nx", basis, mean[rows])
        variance = torch.einsum("nb,nbcx,nc->nx", basis, covariance[rows], basis)
        return mean.reshape(-1, *shape), variance.reshape(-1, *shape)
