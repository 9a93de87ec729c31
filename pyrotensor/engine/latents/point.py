"""A latent of which only the most probable value is learned, such as a lengthscale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.engine.latents.base import Coordinates, Latent, Parameter
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index


@dataclass(frozen=True, eq=False)
class PointBelief(Belief):
    """One value: the posterior's mode, or for a positive one, that of its log."""

    family = "point"

    mean: Tensor

    @property
    def variance(self) -> Tensor:
        return torch.zeros_like(self.mean)

    def block(self, index: Index | None, block_dims: int) -> Block:
        return Block(self.mean.reshape(1, -1), None, index)

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Delta(self.mean.to(dtype, copy=True))

    def guide_parameters(self) -> dict[str, Tensor]:
        return {"loc": self.mean.clone()}

    def drawn(self, value: Tensor) -> Belief:
        return PointBelief(value)


class Point(Latent):
    """A sweep leaves it as it is. Between sweeps, it climbs the evidence of its chain. A sampler holds it."""

    def prior(self, beliefs: Known) -> Belief:
        fn = self.site.base
        return PointBelief(fn.icdf(fn.mean.new_tensor(0.5)).detach().double().expand(self.shape))

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        return PointBelief(draws[0])

    def coordinates(self, beliefs: Known) -> Coordinates:
        value = beliefs[self.name].mean
        return Coordinates((0,), lambda noise: (value, noise.sum()))

    def log_prior(self, value: Tensor) -> Tensor:
        """The density of the value's log."""
        return (self.site.base.log_prob(value) + value.log()).sum()

    def divergence(self, beliefs: Known) -> Tensor:
        return -self.log_prior(beliefs[self.name].mean)

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        if self.site.base.support is constraints.real:
            return dist.Delta(param("loc"))
        value = param("loc", constraints.positive)
        return dist.Delta(value, -value.log()).to_event(self.site.fn.event_dim)
