"""The state-space Gaussian process."""

from collections.abc import Callable
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions.utils import broadcast_all

from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace import kalman
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.ops.statespace.matern import transitions
from pyrotensor.ops.statespace.scan import affine, scan

NUGGET = 1e-12  # of the variance. Without it, values at nearly equal times have no density in float64


class MaternChain(dist.TorchDistribution):
    """A block of `shape` at each of `knots`. On a trajectory, each number is a Matern process of its own.

    That is a Markov chain whose states hold the values and their derivatives. A draw is the values,
    (knots, *shape), and `log_prob` integrates the derivatives out. Both take time linear in the knots.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "lengthscale": constraints.positive,
        "std": constraints.positive,
    }
    has_rsample = True

    def __init__(
        self, knots: Knots, shape: tuple[int, ...], nu: float, lengthscale: Tensor, std: Tensor
    ) -> None:
        self.lengthscale, self.std = broadcast_all(lengthscale, std)
        self.knots, self.nu, self.d = knots, nu, torch.Size(shape).numel()
        super().__init__(self.std.shape, torch.Size([len(knots), *shape]))

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.knots.times.new_zeros(self.shape())

    @property
    def variance(self) -> Tensor:
        return self.mean + self.std.square().reshape(self.batch_shape + (1,) * self.event_dim)

    def on(self, knots: Knots) -> "MaternChain":
        return MaternChain(knots, self.event_shape[1:], self.nu, self.lengthscale, self.std)

    def transitions(self) -> tuple[Tensor, Tensor]:
        return transitions(self.knots.gaps, self.nu, self.lengthscale, self.std)

    def steps(self, sites: Message) -> kalman.Steps:
        """The message rule: this chain times a Gaussian site on each knot, for the filter to run."""
        return kalman.steps(*self.transitions(), sites.precision, sites.shift[..., None])

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self._by_kernel(MaternChain._draw, self.mean.expand(self.shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._by_kernel(MaternChain._log_prob, value)

    def _draw(self, like: Tensor) -> Tensor:
        transition, noise = self.transitions()
        innovations = torch.randn(
            *noise.shape[:2], len(like) * self.d, dtype=noise.dtype, device=noise.device
        )
        states = scan(affine, (transition, torch.linalg.cholesky(noise) @ innovations))[1]
        return states[:, 0].reshape(len(states), len(like), -1).transpose(0, 1).reshape(like.shape)

    def _log_prob(self, values: Tensor) -> Tensor:
        """Each value given the earlier ones. All the numbers of a knot are columns of one filter."""
        columns = values.transpose(0, 1).reshape(len(self.knots), 1, -1)
        precision = (NUGGET * self.std**2).reciprocal().expand(len(columns), 1, 1)
        filtered = kalman.kalman_filter(kalman.steps(*self.transitions(), precision, precision * columns))
        each = (filtered.beta / (2 * torch.pi)).log() - filtered.beta * (columns - filtered.predicted) ** 2
        return each.sum(0).reshape(len(values), -1).sum(1) / 2

    def _by_kernel(self, function: Callable[["MaternChain", Tensor], Tensor], value: Tensor) -> Tensor:
        """`function` of a flat batch of values, for each lengthscale and std."""
        batch = torch.broadcast_shapes(value.shape[: -self.event_dim], self.batch_shape)
        values = value.expand(batch + self.event_shape).reshape(-1, *self.event_shape)
        if not self.batch_shape:
            result = function(self, values)
        else:
            kernels = zip(
                self.lengthscale.expand(batch).flatten(), self.std.expand(batch).flatten(), strict=True
            )
            chains = (MaternChain(self.knots, self.event_shape[1:], self.nu, *kernel) for kernel in kernels)
            result = torch.cat(list(map(function, chains, values.split(1))))
        return result.reshape(batch + result.shape[1:])
