"""A multivariate normal that is quick to build."""

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.ops.operands import broadcast_shapes


class PrecisionNormal(dist.MultivariateNormal):
    """N(loc, precision^-1). torch's own constructor imports SymPy, which would hold up a first prediction."""

    def __init__(self, loc: Tensor, precision: Tensor) -> None:
        batch, self._precision = broadcast_shapes(loc.shape[:-1], precision.shape[:-2]), precision
        self.loc, self.precision_matrix = loc.expand(*batch, -1), precision.expand(*batch, -1, -1)
        root = torch.linalg.cholesky(precision.flip(-1, -2)).flip(-1, -2).mT
        identity = torch.eye(loc.shape[-1], dtype=loc.dtype, device=loc.device)
        self._unbroadcasted_scale_tril = torch.linalg.solve_triangular(root, identity, upper=False)
        torch.distributions.Distribution.__init__(self, batch, loc.shape[-1:], validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "PrecisionNormal":
        return PrecisionNormal(self.loc.expand(*batch_shape, -1), self._precision)
