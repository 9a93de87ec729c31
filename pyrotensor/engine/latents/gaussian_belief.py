"""Independent Gaussian blocks: the belief of most latents, and the guide that goes with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor import settings
from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.distributions.row_normal import RowNormal
from pyrotensor.engine.latents.base import Blocks, Parameter, Role
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import replay
from pyrotensor.ops.fixed_point import FEWEST, rounded_gaussians
from pyrotensor.ops.gaussian import Message, log_det, matvec
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index


@dataclass(frozen=True, eq=False)
class GaussianBelief(Belief):
    """`mean` has the site's shape. `covariance` has its leading axes, and (d, d) for each flattened block."""

    family = "gaussian"

    mean: Tensor
    covariance: Tensor

    @staticmethod
    def from_message(
        message: Message, shape: torch.Size, block_dims: int, prior: Message | None = None
    ) -> "GaussianBelief":
        mean, covariance, known = message.solved(prior)
        batch = shape[: len(shape) - block_dims]
        belief = GaussianBelief(mean.reshape(shape), covariance.reshape(*batch, *covariance.shape[1:]))
        if known is not None:
            vars(belief)["_log_det"] = known
        return belief

    @staticmethod
    def independent(mean: Tensor, variance: Tensor, block_dims: int) -> "GaussianBelief":
        split = mean.dim() - block_dims
        flat = variance.reshape(*mean.shape[:split], mean.shape[split:].numel())
        return GaussianBelief(mean, flat.diag_embed())

    @staticmethod
    def like(belief: Belief, block_dims: int) -> "GaussianBelief":
        """With the moments of any belief, in blocks of so many axes."""
        if isinstance(belief, GaussianBelief) and belief.block_dims == block_dims:
            return GaussianBelief(belief.mean, belief.covariance)
        return GaussianBelief.independent(belief.mean, belief.variance.clamp(min=1e-12), block_dims)

    def shifted(self, steps: Tensor) -> "GaussianBelief":
        """With its means moved by `steps`, as far as the site's range allows."""
        return replace(self, mean=self.mean + steps.reshape(self.mean.shape))

    @staticmethod
    def of_draws(draws: Tensor, site: Site) -> "GaussianBelief":
        """Few draws show little of a block's correlations, which are shrunk to keep it positive definite."""
        mean, d = draws.mean(0), site.blocks[1]
        deviations = (draws - mean).reshape(len(draws), *site.blocks).transpose(0, 1)
        covariance = deviations.mT @ deviations / len(draws)
        diagonal = (covariance.diagonal(dim1=1, dim2=2) + 1e-12).diag_embed()
        batch = site.shape[: len(site.shape) - site.block_dims]
        return GaussianBelief(mean, covariance.lerp(diagonal, d / (d + len(draws))).reshape(*batch, d, d))

    @property
    def variance(self) -> Tensor:
        return self.covariance.diagonal(dim1=-2, dim2=-1).reshape(self.mean.shape)

    @property
    def block_dims(self) -> int:
        return self.mean.dim() - self.covariance.dim() + 2

    def block(self, index: Index | None = None, block_dims: int | None = None) -> Block:
        d = self.covariance.shape[-1]
        return Block(self.mean.reshape(-1, d), self.covariance.reshape(-1, d, d), index)

    def rounded(self) -> Belief:
        """Only a table's, and not in a family whose other fields must agree with its moments."""
        if self.family != GaussianBelief.family or self.covariance.numel() < FEWEST:
            return self
        d = self.covariance.shape[-1]
        mean, covariance = rounded_gaussians(self.mean.reshape(-1, d), self.covariance.reshape(-1, d, d))
        return replace(
            self, mean=mean.reshape(self.mean.shape), covariance=covariance.reshape_as(self.covariance)
        )

    def entropy(self) -> Tensor:
        return (self._log_det + self.mean.numel() * math.log(2 * math.pi * math.e)) / 2

    @cached_property
    def _log_det(self) -> Tensor:
        return log_det(self.covariance).sum()

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        batch, mean = self.covariance.shape[:-2], self.mean.to(dtype, copy=True)
        if not self.block_dims:
            return dist.Normal(mean, self.variance.sqrt().to(dtype))
        scale_tril = torch.linalg.cholesky(self.covariance).to(dtype)
        flat = dist.MultivariateNormal(mean.reshape(*batch, -1), scale_tril=scale_tril)
        return flat if self.block_dims == 1 else BlockNormal(flat, mean.shape[len(batch) :])

    def guide_parameters(self) -> dict[str, Tensor]:
        root = torch.linalg.cholesky(self.covariance)
        scale = root.diagonal(dim1=-2, dim2=-1)
        mixing = (root / scale[..., None]).tril(-1) * root.shape[-1] ** 0.5
        return {"loc": self.mean.clone(), "scale": scale.clone(), "mixing": mixing}

    def drawn(self, value: Tensor) -> Belief:
        return GaussianDraw(value, value.new_zeros(()).expand(self.covariance.shape))

    def noise(self, count: int, shared: bool, paired: bool = False) -> Tensor:
        rows, *block = self.covariance.shape[:-1]
        noise = torch.randn(count, 1 if shared else rows, *block).to(self.mean)
        return torch.stack([noise, -noise], 1).flatten(0, 1)[:count] if paired else noise

    def from_noise(self, noise: Tensor) -> Tensor:
        steps = matvec(torch.linalg.cholesky(self.covariance), noise)
        return self.mean + steps.reshape(*noise.shape[: 1 - self.covariance.dim()], *self.mean.shape)

    def mirrored(self, value: Tensor) -> Tensor:
        return 2 * self.mean - value

    def narrowed(self, role: Role) -> "GaussianBelief":
        """Where a guide starts, if this is the prior. A function's shared vectors stay near zero."""
        std = self.variance.sqrt().clamp(max=1)
        if role.curved:
            step = torch.randn_like(std) * (settings.GUIDE_WIDTH if std.dim() == 1 else 1)
        else:
            step = torch.rand_like(std) * role.multiplied
        mean = self.mean + std * step if role.warmed is None else role.warmed.mean
        return GaussianBelief.independent(mean, (settings.GUIDE_WIDTH * std).square(), self.block_dims)


class GaussianDraw(GaussianBelief):
    """A sampler's present value."""

    def block(self, index: Index | None = None, block_dims: int | None = None) -> Block:
        d = self.covariance.shape[-1]
        return Block(self.mean.reshape(-1, d), self.covariance.reshape(-1, d, d), index, is_certain=True)

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Delta(self.mean.to(dtype, copy=True))


def prior_moments(site: Site, beliefs: Known) -> GaussianBelief:
    """The Gaussian with the moments of a prior on all real numbers. A missing moment is 0 or 1."""
    fn, values = site.base, typical_values(beliefs, site.parents)
    try:
        mean, variance = (each.detach().expand(site.shape) for each in replay((fn.mean, fn.variance), values))
    except NotImplementedError:
        mean = variance = site.like + torch.nan
    if isinstance(fn, torch.distributions.MultivariateNormal) and fn.event_shape[0] == (d := site.blocks[1]):
        batch = site.shape[: len(site.shape) - site.block_dims]
        return GaussianBelief(mean, replay(fn.covariance_matrix, values).detach().expand(*batch, d, d))
    return GaussianBelief.independent(mean.nan_to_num(0.0), variance.nan_to_num(1.0, 1.0), site.block_dims)


def guide_root(param: Parameter) -> Tensor:
    """A triangular root for each block. A step in `mixing` means the same at any scale or size."""
    scale = param("scale", constraints.positive)
    d = scale.shape[-1]
    below = scale.new_full((d, d), d**-0.5).tril(-1)
    return scale[..., None] * torch.addcmul(torch.eye(d).to(scale), param("mixing"), below)


def gaussian_guide(param: Parameter, block_dims: int) -> Any:
    loc = param("loc")
    if not block_dims:
        return dist.Normal(loc, param("scale", constraints.positive)[..., 0])
    root = guide_root(param)
    flat = RowNormal(loc.reshape(root.shape[:-1]), scale_tril=root)
    return flat if block_dims == 1 else BlockNormal(flat, loc.shape[-block_dims:])


class RealBlocks(Blocks):
    """Blocks under a prior on all real numbers that ties them together."""

    lacks: Mapping[str, str] = {"messages": "its prior is neither Gaussian nor of one number at a time"}

    def prior(self, beliefs: Known) -> GaussianBelief:
        return prior_moments(self.site, beliefs)

    def matching(self, belief: Belief, beliefs: Known) -> Belief:
        return GaussianBelief.like(belief, self.block_dims)

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        return GaussianBelief.of_draws(draws, self.site)

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        return gaussian_guide(param, self.block_dims)

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        return prior_moments(self.site, beliefs).narrowed(role)
